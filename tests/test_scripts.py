"""The five scripts are copies of one another, and each stands alone."""

import re
import shutil
import subprocess
import sys

import pytest
import sync_scripts
from training import BATCH, ROOT, SCRIPTS, TINY, VARIANTS, logged, train

from control import write_control

NAMES = {"ppo_pvp": "PvP", "ppo_simsiam": "SimSiam", "ppo_spr": "SPR", "ppo_vae": "VAE"}


def added(folder, script):
    base, variant = (sync_scripts.split((folder / f"{name}.py").read_text("utf-8"))[1] for name in ("ppo", script))
    return sync_scripts.blocks(base, variant)


@pytest.mark.parametrize("script", VARIANTS)
def test_a_variant_is_ppo_and_blocks_that_name_its_method(script):
    blocks = added(ROOT, script)
    assert blocks, "it has drifted from ppo.py: run python dev/sync_scripts.py"
    assert all("".join(block).lstrip().startswith(f"# {NAMES[script]}: ") for block in blocks.values())
    assert sum(bool(line.strip()) for block in blocks.values() for line in block) <= 90


@pytest.mark.parametrize("commit_first", [False, True])
def test_one_command_carries_an_edit_to_all_four(tmp_path, commit_first):
    def commit():
        for args in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test@test", "commit", "-m."]):
            subprocess.run(["git", *args], cwd=tmp_path, check=True, capture_output=True)

    def edit(source):  # a line that blocks follow, a new line, and a deleted one
        source = source.replace("= compute_loss(agent, mb, args)", "= compute_loss(agent, dict(mb), args)")
        return source.replace("    bar.close()\n", "").replace("\nFORMAT = 1", "\nEXTRA = 2\nFORMAT = 1")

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
            assert (tmp_path / f"{script}.py").read_text("utf-8") == edit((ROOT / f"{script}.py").read_text("utf-8"))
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
    imports = re.findall(r"^\s*(?:from|import) ((?:oli|ppo)\S*)", (ROOT / f"{script}.py").read_text("utf-8"), re.M)
    assert imports == ["oli_envs"]


@pytest.mark.parametrize("script", SCRIPTS)
def test_help_does_not_wait_for_torch(script):
    result = subprocess.run([sys.executable, "-X", "importtime", ROOT / f"{script}.py", "--help"], capture_output=True)
    assert b"--num-envs" in result.stdout and b"tyro" in result.stderr and b"torch" not in result.stderr


def test_the_page_on_adding_a_method_works(tmp_path, monkeypatch):
    write_control(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    sizes = "--num-envs 32 --num-steps 16 --encoder 64 32 --threads 1 --device cpu --total-timesteps 5000"
    losses = logged(train("ppo_regress", tmp_path / "run", sizes=sizes).folder, "srl/loss")
    assert losses[-1] < 0.7 * max(losses)
