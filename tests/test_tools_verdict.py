"""A trial's metrics, and the verdict on policies that follow their task or ignore it."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper

from oli import robot
from oli.motions import Clip, reference_rows
from oli.motions.blend import STANDING
from oli_tools import controller, verdict
from oli_tools.evaluate import measure
from oli_tools.play import PRETRAINED
from oli_tools.policy import open_policy

RATE = 50
TIME = np.arange(5 * RATE)[:, None] / RATE


def episode(rate=RATE, **values):
    """Five seconds of a robot that is told to stand and does, but for `values`."""
    steps = 5 * rate
    still = {"fell": False, "qpos": STANDING, "action": np.zeros(31), "clearance": np.zeros(2)}
    still |= {"command": np.zeros(3), "error": np.zeros(3)}
    shapes = {name: (steps, *np.shape(x)) for name, x in still.items()}
    return {name: np.broadcast_to(x, shapes[name]) for name, x in (still | values).items()}


def blind(run, folder, seen, rest):
    """A copy of the run, whose policy gets `rest` in place of the columns that are not `seen`."""
    shutil.copytree(run, folder)
    constants = {"seen": seen[None], "rest": rest.astype(np.float32)}
    before = [helper.make_node("Where", ["seen", "obs", "rest"], [])]
    after = [helper.make_node("Identity", [], ["actions"])]
    shapes = ["batch", len(seen)], ["batch", 31]
    model = controller.wrap(onnx.load(run / "policy.onnx"), before, after, constants, shapes)
    onnx.save(model, folder / "policy.onnx")
    return folder


def failing_report(oli, capsys, *args):
    with pytest.raises(SystemExit) as stop:
        oli("eval", *args, "--check", "--json")
    assert stop.value.code == 1
    return json.loads(capsys.readouterr().out)


def test_sway_and_the_start_are_no_error():
    error = np.sin(2 * np.pi * TIME) + 9 * (TIME < 2) + [0.03, -0.04, -0.2]
    row = verdict.assess(episode(error=error), RATE)
    assert (row["velocity_error"], row["yaw_rate_error"]) == pytest.approx((0.05, 0.2))
    assert row["passed"]


@pytest.mark.parametrize("rate", [50, 100])
def test_smoothness_of_a_steady_acceleration(rate):
    time = np.arange(5 * rate)[:, None] / rate
    row = verdict.assess(episode(rate, action=0.5 * 7 * time**2 / robot.ACTION_SCALE), rate)
    assert row["target_acceleration"] == pytest.approx(7)
    assert row["action_smoothness"] == pytest.approx(
        np.sum((7 / rate**2 / robot.ACTION_SCALE) ** 2)
    )


@pytest.mark.parametrize(
    ("command", "velocity", "reasons"),
    [
        ((0.5, 0, 0.5), (0.4, 0, 0.4), []),
        ((0.1, 0, 0), (0, 0, 0), ["follows 0% of the velocity"]),
        ((0, 0, -1), (0, 0, -0.4), ["follows 40% of the yaw rate"]),
        ((0.3, 0, 0), (0.3, 0.3, 0), ["velocity off by over 0.25"]),
        ((0, 0, 0), (0, 0, 0.4), ["yaw rate off by over 0.35"]),
    ],
)
def test_a_trial_passes_only_if_it_follows_its_command(command, velocity, reasons):
    row = verdict.assess(episode(command=command, error=np.subtract(velocity, command)), RATE)
    assert (row["passed"], row["reasons"]) == (not reasons, reasons)


def test_trials_that_all_barely_pass_fail_on_their_mean():
    row = verdict.assess(episode(error=(0.2, 0, 0)), RATE)
    conclusion = verdict.conclude("velocity", [row], row)
    assert (conclusion["passes"], conclusion["passed"]) == (1, False)
    assert "mean error of the velocity is over 0.15" in conclusion["verdict"]


def test_steps_at_rest_are_counted_and_reported():
    clearance = 0.03 * np.sin(2 * np.pi * (TIME + [0.25, 0.75])).clip(0)
    row = verdict.assess(episode(clearance=clearance), RATE)
    assert row["steps_at_rest"] == pytest.approx(2)
    assert "2.0 steps a second at rest" in verdict.conclude("velocity", [row], row)["verdict"]
    walking = episode(clearance=clearance, command=(0.5, 0, 0))
    assert "steps_at_rest" not in verdict.assess(walking, RATE)


def test_self_contact_is_counted_and_reported():
    qpos = np.tile(STANDING, (len(TIME), 1))
    qpos[:RATE, 7 + robot.JOINTS.index("left_shoulder_roll")] = -0.2
    row = verdict.assess(episode(qpos=qpos), RATE)
    assert row["self_contact"] == pytest.approx(0.2)
    assert "touch for up to 20.0%" in verdict.conclude("velocity", [row], row)["verdict"]


def test_a_walker_that_is_blind_to_commands_fails(tmp_path, oli, capsys, sim_name):
    flags = "--sim", sim_name, "--seconds", 4, "--commands", 0, 0, 0, 0.5, 0, 0, 0, 0, -1
    assert oli("eval", PRETRAINED["velocity"], *flags, "--check").splitlines()[-1][:5] == "PASS:"
    seen = np.tile(~np.isin(np.arange(102), [6, 7, 8]), 5)
    run = blind(PRETRAINED["velocity"], tmp_path / "run", seen, np.zeros(510))
    report = failing_report(oli, capsys, run, *flags)
    assert [row["passed"] for row in report["trials"]] == [True, False, False]
    assert report["falls"] == 0 and report["verdict"].startswith("FAIL: 1 of 3")


def test_an_imitator_that_is_blind_to_its_clips_fails(tmp_path, oli, capsys, sim_name):
    standing = reference_rows(Clip("", RATE, np.tile(STANDING, (RATE, 1))), RATE)[0]
    seen = np.arange(168) < 99
    run = blind(PRETRAINED["mimic"], tmp_path / "run", seen, np.r_[np.zeros(99), standing])
    report = failing_report(oli, capsys, run, "--sim", sim_name)
    assert report["passes"] == 0 and report["falls"] < len(open_policy(run).clips) / 2


def test_limxs_own_policy_passes_on_their_model(reference_data):
    model = reference_data / "limx/xml/HU_D04_01.xml"
    folder = reference_data / "limx/walk_controller"
    report = measure(folder, model, commands=[(0.5, 0, 0.3)], seconds=4)
    assert report["passed"] and report["mean"]["self_contact"] == 0
    assert report["mean"]["velocity_error"] < 0.05 and report["mean"]["yaw_rate_error"] < 0.05
