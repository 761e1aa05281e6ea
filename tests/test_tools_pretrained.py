"""The policies that come with the package."""

import json

import pytest
import yaml

from oli_tools import screens
from oli_tools.play import PRETRAINED

HEAD_ORDERS = ["head_pitch_joint", "head_yaw_joint"], ["head_yaw_joint", "head_pitch_joint"]


@pytest.mark.parametrize("head", HEAD_ORDERS)
def test_an_export_walks_under_either_order_of_the_head(head, tmp_path, oli, sim_name):
    oli("export", PRETRAINED["velocity"], tmp_path)
    params = yaml.safe_load((tmp_path / "walk_param.yaml").read_text())
    params["HumanoidRobotCfg"]["joint_names"][15:17] = (
        head  # the graph stays: it is the robot that is wired so
    )
    (tmp_path / "walk_param.yaml").write_text(yaml.safe_dump(params))
    commands = ["--commands", 0.5, 0, 0, 0, 0, 0.6]
    report = json.loads(
        oli("eval", tmp_path, "--sim", sim_name, *commands, "--seconds", 5, "--json")
    )
    assert report["falls"] == 0
    assert report["mean"]["velocity_error"] < 0.15 and report["mean"]["yaw_rate_error"] < 0.2


@pytest.mark.parametrize(("flags", "has_ghost"), [([], False), (["--task", "mimic"], True)])
def test_play_needs_no_run(flags, has_ghost, oli, monkeypatch):
    shown = []
    monkeypatch.setattr(screens, "open_window", lambda model, shots, *rest: shown.extend(shots))
    oli("play", *flags, "--seconds", 2)
    assert (shown[-1].ghost is not None) == has_ghost
    assert min(shot.qpos[2] for shot in shown) > 0.55
