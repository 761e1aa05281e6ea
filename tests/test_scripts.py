"""The five scripts are copies of one another, and each stands alone."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import sync_scripts
from training import BATCH, ROOT, SCRIPTS, TINY, VARIANTS, logged, train

EXAMPLES = sorted(f"examples/{file.stem}" for file in ROOT.glob("examples/ppo_*.py"))


def added(folder, script):
    base, variant = (
        sync_scripts.split((folder / f"{name}.py").read_text("utf-8"))[1]
        for name in ("ppo", script)
    )
    return sync_scripts.blocks(base, variant)


@pytest.mark.parametrize("script", VARIANTS + EXAMPLES)
def test_a_variant_is_ppo_and_blocks_that_name_its_method(script):
    blocks = added(ROOT, script)
    assert blocks, "it has drifted from ppo.py: run python dev/sync_scripts.py"
    assert len({re.match(r"\s*# (\w+): ", "".join(block))[1] for block in blocks.values()}) == 1
    assert sum(map(len, blocks.values())) <= 100


def test_ppo_stays_short():
    source = (ROOT / "ppo.py").read_text("utf-8")
    assert len(source.splitlines()) <= 330 and len(source) <= 16_000


@pytest.mark.parametrize("commit_first", [False, True])
def test_one_command_carries_an_edit_to_all_four(tmp_path, commit_first):
    def commit():
        for args in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@test", "commit", "-m."],
        ):
            subprocess.run(["git", *args], cwd=tmp_path, check=True, capture_output=True)

    def edit(source):  # a line that blocks follow, a new line, and a deleted one
        source = source.replace('logs.pop("loss")', 'logs.pop("loss") + 0')
        source = source.replace("        run.log_latents(agent, observations)\n", "")
        return source.replace("\nclass Agent", "\nEXTRA = 2\nclass Agent")

    for script in SCRIPTS:
        shutil.copy(ROOT / f"{script}.py", tmp_path)
    commit()
    (tmp_path / "ppo.py").write_text(edit((ROOT / "ppo.py").read_text("utf-8")), "utf-8")
    assert all(added(tmp_path, script) is None for script in VARIANTS)
    if commit_first:
        commit()
    for _ in range(2):
        sync_scripts.main(tmp_path)
        for script in VARIANTS:
            assert (tmp_path / f"{script}.py").read_text("utf-8") == edit(
                (ROOT / f"{script}.py").read_text("utf-8")
            )
    shutil.copy(ROOT / "ppo.py", tmp_path)  # a second edit, with no commit in between
    sync_scripts.main(tmp_path)
    assert all(added(tmp_path, script) for script in VARIANTS)


def test_a_script_copied_alone_runs(tmp_path):
    shutil.copy(ROOT / "ppo_pvp.py", tmp_path / "mine.py")
    command = [sys.executable, "mine.py", *TINY.split(), "--total-timesteps", str(BATCH)]
    result = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    (run,) = tmp_path.glob("runs/velocity_mine_1_*")
    assert result.stdout.splitlines()[-1].endswith(f"oli play {run.relative_to(tmp_path)}")
    assert {"args.json", "checkpoint.pt", "policy.onnx"} < {file.name for file in run.iterdir()}


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_imports_only_oli_envs_from_the_project(script):
    imports = re.findall(
        r"^\s*(?:from|import) ((?:oli|ppo)\S*)", (ROOT / f"{script}.py").read_text("utf-8"), re.M
    )
    assert imports == ["oli_envs"]


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Makes an edited copy of a script importable."""

    def write(script, name, old, new):
        source = (ROOT / f"{script}.py").read_text("utf-8")
        assert source.count(old) == 1
        (tmp_path / f"{name}.py").write_text(source.replace(old, new), "utf-8")
        monkeypatch.syspath_prepend(tmp_path)
        return name

    return write


def test_a_copy_of_pvp_learns_another_environment(tmp_path, copy, oli, refusal):
    pytest.importorskip("gymnasium", reason="needs the extra `gym`")
    assert len((ROOT / "examples/gym_envs.py").read_text("utf-8").splitlines()) <= 30
    script = copy("ppo_pvp", "pendulum", "from oli_envs import", "from gym_envs import")
    run = train(script, tmp_path / "run", sizes="--num-envs 16 --threads 1 --total-timesteps 12000")
    returns = logged(run.folder, "charts/episodic_return")
    assert max(returns[-5:]) > 4 * returns[0] > 0
    assert not list(run.folder.rglob("*.onnx"))
    assert "1 run(s)" in oli("plot", run.folder, "--out", tmp_path / "plot.png")
    assert "Training return" in oli("compare", run.folder, "--out", tmp_path / "plot.png")
    assert "exports no policy" in refusal("eval", run.folder)
    train(script, None, sizes=f"--resume {run.folder} --threads 1 --total-timesteps 13000")


MEMORY = """        x = obs["actor"]
        self.previous = x = (x + getattr(self, "previous", x)[:1].detach()) / 2
"""


def test_a_policy_with_memory_trains_and_is_not_exported(tmp_path, copy, refusal):
    script = copy("ppo", "remembers", '        x = obs["actor"]\n', MEMORY)
    run = train(script, tmp_path / "run").folder
    assert logged(run, "losses/value_loss") and not (run / "policy.onnx").exists()
    assert "has a memory" in refusal("export", run, tmp_path / "out")


def test_a_policy_that_reads_privileged_state_is_scored_and_not_exported(
    tmp_path, copy, oli, refusal
):
    line = '        x = obs["actor"]\n'
    script = copy("ppo", "peeks", line, line[:-1] + ' + obs["privileged"][:, :1]\n')
    run = train(script, tmp_path / "run", "--privileged friction torque").folder
    flags = ["--commands", 0, 0, 0, "--seconds", 3, "--json"]
    assert json.loads(oli("eval", run, *flags))["trials"]
    assert "reads privileged state" in refusal("export", run, tmp_path / "out")
