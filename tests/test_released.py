"""Run folders that earlier releases wrote, kept as they were under released/."""

import json
import shutil
from pathlib import Path

import pytest
from training import checkpoint, logged, train

RUNS = sorted(file.parent for file in Path(__file__).with_name("released").rglob("args.json"))


@pytest.fixture(params=RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def run(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "run")


def test_it_resumes_with_its_own_flags(run):
    saved = json.loads((run / "args.json").read_bytes())
    before = checkpoint(run)
    resumed = train(
        saved["method"], None, sizes=f"--resume {run} --device cpu --threads 1 --total-timesteps 48"
    )
    assert (resumed.args.update_epochs, resumed.args.value_clip, resumed.args.encoder) == (
        3,
        0.2,
        (8, 4),
    )
    assert checkpoint(run)["progress"][:2] == (3, 48) and len(logged(run, "charts/SPS")) == 3
    assert checkpoint(run)["env"]["age"] == pytest.approx(before["env"]["age"] + 4 / 50)
    assert {int(state["step"]) for state in checkpoint(run)["optimizer"]["state"].values()} == {
        3 * 12
    }


def test_the_tools_open_it(run, tmp_path, oli):
    oli("export", run, tmp_path / "export")
    reports = [
        json.loads(oli("eval", folder, "--seconds", 3, "--json"))
        for folder in (run, tmp_path / "export")
    ]
    own, exported = ([trial["seconds"] for trial in report["trials"]] for report in reports)
    assert own and own == exported
    assert "1 run(s)" in oli("plot", run, "--tag", "charts/SPS", "--out", tmp_path / "plot.png")
    assert "Final" in oli("compare", run, "--out", tmp_path / "plot.png")
