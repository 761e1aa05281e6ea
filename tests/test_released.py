"""Run folders that earlier releases wrote, kept as they were under released/."""

import json
import shutil
from pathlib import Path

import pytest
from training import checkpoint, logged, parse, train

from oli.flags import MAY_CHANGE, flatten
from oli.folder import read_run
from oli_tools import score

RUNS = sorted(file.parent for file in Path(__file__).with_name("released").rglob("args.json"))


@pytest.fixture(params=RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def run(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "run")


def test_it_resumes_with_its_own_flags(run):
    saved = json.loads((run / "args.json").read_bytes())
    before = checkpoint(run)
    flags = f"--resume {run} --device cpu --threads 1 --total-timesteps 48"
    args = train(saved["method"], None, sizes=flags).args
    assert (args.update_epochs, args.value_clip, args.encoder) == (3, 0.2, (8, 4))
    assert checkpoint(run)["progress"][:2] == (3, 48) and len(logged(run, "charts/SPS")) == 3
    assert checkpoint(run)["env"]["age"] == pytest.approx(before["env"]["age"] + 4 / 50)
    states = checkpoint(run)["optimizer"]["state"].values()
    assert {int(state["step"]) for state in states if "exp_avg" in state} == {3 * 12}
    if saved["format"] == 1:  # which recorded none of these
        assert (args.optimizer, args.kl_decay, args.std_floor) == ("adam", 0, 0.01)
        assert args.env.clock == (args.env.task == "velocity") and not args.env.from_rest
        assert not {"stepping", "arms_too_close"} & args.env.rewards.keys()


def test_it_has_a_value_for_every_flag_that_makes_a_run(run):
    saved = read_run(run)
    today = flatten(parse(saved["method"]))
    assert today.keys() - saved["args"].keys() <= {*MAY_CHANGE, "srl_frozen_gain"}


def test_the_tools_open_it(run, tmp_path, oli, monkeypatch):
    monkeypatch.setattr(score, "NUM_ENVS", 4)
    oli("export", run, tmp_path / "export")
    flags = ["--seconds", 3, "--json"]
    if read_run(run)["args"]["task"] == "velocity":
        flags += ["--commands", 0, 0, 0, 0.5, -0.2, 0.5]  # within an export's joystick limits
    reports = [json.loads(oli("eval", folder, *flags)) for folder in (run, tmp_path / "export")]
    own, exported = ([trial["seconds"] for trial in report["trials"]] for report in reports)
    assert own and own == exported
    assert "1 run(s)" in oli("plot", run, "--tag", "charts/SPS", "--out", tmp_path / "plot.png")
    assert "Final" in oli("compare", run, "--out", tmp_path / "plot.png")
