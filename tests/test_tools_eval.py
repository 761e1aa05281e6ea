"""`oli eval`, the trials that it runs, and the simulator with linkages."""

import json
import shutil
from functools import partial
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

from oli import robot, sim_linkage
from oli.sim import Dynamics, make_sim
from oli_tools import evaluate
from oli_tools.export import contents, write
from oli_tools.play import PRETRAINED
from oli_tools.policy import open_policy
from oli_tools.trials import CPU, Delayed, Imitating, Walking

AIRBORNE = torch.tensor(np.array([[0, 0, 3, 1, 0, 0, 0, *robot.HOME]])).float()
ONE = torch.ones(1, dtype=torch.bool)
NOMINAL = Dynamics(
    *(torch.tensor(np.array([x])).float() for x in (robot.MASS, robot.KP, robot.KD, 1.0))
)


@pytest.fixture
def make(sim_name):
    return partial(make_sim, sim_name)


@pytest.fixture
def mjcf(reference_data):
    return reference_data / "limx/xml/HU_D04_01.xml"


def test_a_fall_ends_a_trial_and_has_no_errors(tiny_runs, oli, sim_name):
    flags = f"--sim {sim_name} --commands 0.5 0 0 --payload 100".split()
    report = json.loads(oli("eval", tiny_runs["velocity"], *flags, "--json"))
    (row,) = report["trials"]
    assert row["fell"] and row["seconds"] < 2 and "velocity_error" not in row
    assert (report["falls"], report["mean"], report["conditions"]["payload"]) == (1, {}, 100)
    *_, trial, last = oli("eval", tiny_runs["velocity"], *flags).splitlines()
    assert trial.endswith(f"{row['seconds']:.1f}  fell")
    assert last == report["verdict"] == "FAIL: 0 of 1 trials followed the task, and 1 fell"


def test_a_kept_policy_is_measured(tiny_runs, sim_name):
    kept = evaluate.measure(tiny_runs["mimic"] / "policies/0.onnx", sim=sim_name)
    last = evaluate.measure(tiny_runs["mimic"], sim=sim_name)
    assert kept["passed"] == kept["verdict"].startswith("PASS") and kept["mean"] != last["mean"]


def test_a_run_and_its_export_score_alike(tiny_runs, tmp_path, oli, sim_name):
    printed = oli("export", tiny_runs["mimic"], tmp_path)
    run, export = (evaluate.measure(x, sim=sim_name) for x in (tiny_runs["mimic"], tmp_path))
    assert run["trials"] == export["trials"]
    assert {row["name"]: row["seconds"] for row in run["trials"]} == {"nod": 0.6, "shake": 0.3}
    assert set(evaluate.COLUMNS) - set(run["mean"]) == {"steps_at_rest"}
    assert 0 < run["mean"]["joint_position_error"] < 0.1
    assert printed.endswith(evaluate.table(export) + "\n")


def test_an_exports_limits_are_applied(tmp_path, sim_name):
    write(tmp_path, contents(open_policy(PRETRAINED["velocity"]), "walk", has_clip=False))
    file = tmp_path / "walk_param.yaml"
    flags = {"sim": sim_name, "commands": [(1, 0, 0)], "seconds": 4}
    file.write_text(file.read_text().replace("max_vx: 0.5", "max_vx: 0.25"))
    report = evaluate.measure(tmp_path, **flags)
    assert report["passed"] and report["trials"][0]["command"] == [0.25, 0, 0]
    assert "1 0 0, limited to 0.25 0 0" in evaluate.table(report)
    file.write_text(file.read_text().replace("clip_actions: 100.0", "clip_actions: 0.01"))
    assert not evaluate.measure(tmp_path, **flags)["passed"]


@pytest.mark.parametrize("flag", [("--payload", 10), ("--friction", 0.01), ("--delay-ms", 30)])
def test_each_condition_reaches_the_physics(flag, tiny_runs, oli, sim_name):
    flags = ["eval", tiny_runs["mimic"], "--sim", sim_name, "--json", "--seconds", 0.2]
    assert json.loads(oli(*flags))["mean"] != json.loads(oli(*flags, *flag))["mean"]


def test_pushes_come_from_each_side_in_turn(tiny_runs, make, monkeypatch):
    trial = Walking(open_policy(tiny_runs["velocity"]), np.zeros((1, 3)), make=make)
    trial.kick(0, 2)
    assert trial.act()["error"][0, 1] == pytest.approx(2, abs=0.6)
    pushes = []
    monkeypatch.setattr(trial, "kick", lambda *velocity: pushes.append(velocity))
    monkeypatch.setattr(trial, "act", lambda: {"done": np.zeros(1, bool)})
    evaluate.first_episodes(trial, 500, push=0.5)
    assert pushes == [(0, 0.5), (0.5, 0), (0, -0.5)]


def test_a_trial_ends_with_its_clip(tiny_runs, make):
    trial = Imitating(open_policy(tiny_runs["mimic"]), make=make)
    episodes = evaluate.first_episodes(trial, 99, push=0)
    assert [len(x["done"]) for x in episodes] == [30, 15]


@pytest.mark.parametrize("ticks", [0, 7, 30])
def test_a_delay_is_exact(ticks, make):
    target = AIRBORNE[:, 7:] + 0.1
    plain = make(NOMINAL, 0.001, 1, CPU)
    plain.set_state(ONE, AIRBORNE, torch.zeros(1, 37))
    expected = [plain.step(AIRBORNE[:, 7:] if tick < ticks else target) for tick in range(40)][-1]
    late = Delayed(make, ticks, NOMINAL, 0.001, 20, CPU)
    late.set_state(ONE, AIRBORNE, torch.zeros(1, 37))
    late.step(target)
    torch.testing.assert_close(late.step(target), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "flags",
    [
        "--push -1",
        "--payload -50",
        "--friction nan",
        "--delay-ms -1",
        "--seconds 2",
        "--commands inf 0 0",
    ],
)
def test_a_bad_value_is_named(flags, tiny_runs, refusal):
    assert " ".join(flags.split()[:2]) + ": must be from" in refusal(
        "eval", tiny_runs["velocity"], *flags.split()
    )


def test_flags_that_do_not_go_together(tiny_runs, refusal):
    assert "--commands is for walking" in refusal("eval", tiny_runs["mimic"], "--commands", 0, 0, 0)
    assert "leave out --sim isaac" in refusal(
        "eval", tiny_runs["mimic"], "--sim", "isaac", "--model", "oli.xml"
    )


def test_a_wrong_model(tiny_runs, tmp_path, refusal):
    file = tmp_path / "model.xml"
    assert "no such file; LimX's is in" in refusal("eval", tiny_runs["mimic"], "--model", file)
    for text, cause in {
        "<mujoco><worl": "MuJoCo cannot read it",
        "<mujoco/>": "lacks base_link",
    }.items():
        file.write_text(text)
        assert cause in refusal("eval", tiny_runs["mimic"], "--model", file)


def test_a_model_without_linkages_runs_too(tiny_runs, tmp_path, oli):
    spec = robot.build_spec()
    for motor in spec.actuators:
        motor.set_to_motor()
    (tmp_path / "serial.xml").write_text(spec.to_xml())
    report = json.loads(
        oli("eval", tiny_runs["mimic"], "--model", tmp_path / "serial.xml", "--json")
    )
    assert report["falls"] == 0 and 0 < report["mean"]["joint_position_error"] < 0.1


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_set_state_closes_the_loops_within_the_motors_stops(share, mjcf):
    sim = sim_linkage.Simulator(mjcf, NOMINAL, 0.001, 1, CPU)
    rng = np.random.default_rng(0)
    model, data, *_ = sim.envs[0]
    for _ in range(20):
        qpos = AIRBORNE.clone()
        qvel = torch.tensor(rng.normal(size=(1, 37))).float()
        qpos[0, 7:] = torch.tensor(rng.uniform(robot.LOWER, robot.UPPER) * share)
        sim.set_state(ONE, qpos, qvel)
        mujoco.mj_forward(model, data)
        assert data.ne == 18 and np.abs([data.efc_pos[:18], data.efc_vel[:18]]).max() < 1e-5
        motors = data.qpos[sim.motor_angles]
        np.testing.assert_allclose(motors, motors.clip(*sim.stops), atol=1e-5)
        # The rods reach all small angles, but not the corners of the joints' ranges.
        np.testing.assert_allclose(
            data.qpos[sim.positions], qpos[0], atol=1e-6 if share < 1 else 0.5
        )


def test_the_linkages_follow_serial_targets_and_heal(mjcf):
    sim = sim_linkage.Simulator(mjcf, NOMINAL, 0.001, 500, CPU)
    sim.set_state(ONE, AIRBORNE, torch.full((1, 37), torch.nan))
    assert sim.step(AIRBORNE[:, 7:])[1].isnan().all()
    sim.set_state(ONE, AIRBORNE, torch.zeros(1, 37))
    offsets = {"ankle_pitch": -0.2, "ankle_roll": 0.15, "waist_roll": -0.1, "waist_pitch": 0.2}
    target = AIRBORNE[:, 7:] + torch.tensor(robot.per_joint(offsets)).float()
    torch.testing.assert_close(sim.step(target)[0][:, 7:], target, atol=0.02, rtol=0)


@pytest.mark.parametrize("has_meshes", [False, True])
def test_a_hand_collides_with_a_thigh(has_meshes, mjcf, tmp_path):
    (tmp_path / "xml").mkdir()
    file = Path(shutil.copy(mjcf, tmp_path / "xml"))
    if has_meshes:
        (tmp_path / "meshes").symlink_to(mjcf.parents[1] / "meshes")
    sim = sim_linkage.Simulator(file, NOMINAL, 0.001, 1, CPU)
    model, data, *_ = sim.envs[0]
    assert model.nmesh == 2 * has_meshes
    qpos = AIRBORNE.clone()
    sim.set_state(ONE, qpos, torch.zeros(1, 37))
    assert not sim.self_contact()
    qpos[0, 7 + robot.JOINTS.index("left_wrist_roll")] = -0.8
    sim.set_state(ONE, qpos, torch.zeros(1, 37))
    links = {model.body(i).name for i in model.geom_bodyid[data.contact.geom].ravel()}
    assert sim.self_contact() and "left_wrist_roll_link" in links
