"""Two processes under torchrun, on loopback."""

import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from training import BATCH, ROOT, TINY, checkpoint, logged

# ppo_pvp.py, with each rank leaving behind its process number, its inputs and its last state.
PROGRAM = """
import os, sys, torch, ppo_pvp as script
out, kept, inputs = f"{sys.argv[1]}/rank{os.environ['RANK']}", [], []
open(out + ".pid", "w").write(str(os.getpid()))
for name in ("make_env", "Agent", "PvP", "Muon"):
    setattr(script, name, lambda *a, make=getattr(script, name): kept.append(make(*a)) or kept[-1])
update = script.Normalizer.update
script.Normalizer.update = lambda self, x: (x.shape[1] == 3 and inputs.append(x)) or update(self, x)
script.main(script.parse_args(script.Args, script.PRESETS, sys.argv[2:]))
agent, optimizer, heads = (x.state_dict() for x in kept[1:])
rates = [group["lr"] for group in optimizer["param_groups"]]
torch.save(((agent, heads, optimizer["state"], rates, kept[0].ground), inputs), out + ".pt")
"""


@pytest.fixture
def launch(tmp_path):
    def start(flags):
        (tmp_path / "program.py").write_text(PROGRAM)
        torchrun = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr",
            "127.0.0.1",
        ]
        command = [
            *torchrun,
            "--nproc-per-node",
            "2",
            tmp_path / "program.py",
            tmp_path,
            *TINY.split(),
            *flags.split(),
        ]
        return subprocess.Popen(
            [*command, "--device", "cpu"], cwd=ROOT, stdout=subprocess.PIPE, text=True
        )

    return start


def test_ranks_share_everything_and_survive_the_loss_of_one(tmp_path, launch):
    run = tmp_path / "run"
    job = launch(f"--terrain rough --run-dir {run} --total-timesteps {5 * 2 * BATCH}")
    assert job.communicate(timeout=120)[0].count("steps are saved") == 1 and job.returncode == 0
    (state, inputs), (other_state, other_inputs) = (
        torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2)
    )
    torch.testing.assert_close(state, other_state, rtol=0, atol=0)
    assert len(inputs) == 5 and not torch.equal(inputs[0], other_inputs[0])
    pooled = torch.cat(inputs + other_inputs)
    torch.testing.assert_close(state[0]["normalize.privileged.mean"], pooled.mean(0))
    torch.testing.assert_close(
        state[0]["normalize.privileged.std"], pooled.std(0, correction=0) + 0.15
    )

    job = launch(f"--resume {run} --max-minutes 2 --save-seconds 0.01")
    while job.poll() is None and len(logged(run, "charts/SPS")) < 8:
        time.sleep(0.1)
    os.kill(int((tmp_path / "rank1.pid").read_text()), signal.SIGKILL)
    job.communicate(timeout=60)
    assert job.returncode != 0 and checkpoint(run)["progress"][0] >= 7
