"""The tasks, the scripts and a trained policy in Isaac Lab.

`.ci/isaac` builds the environment and runs these.
"""

import json
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from plain_mujoco import PlainMujoco
from torch.testing import assert_close
from training import settings

import oli_envs
from oli import robot
from oli.sim import is_installed

pytestmark = pytest.mark.skipif(
    not is_installed("isaac"), reason="needs Isaac Lab (see docs/simulators.md)"
)

ROOT = Path(__file__).parents[1]
WALKER = ROOT / "oli_tools/pretrained/walk"
CPU = torch.device("cpu")
TASKS = ["velocity", "mimic"]
THREE_ITERATIONS = [
    "--sim=isaac",
    "--device=cpu",
    "--num-envs=4",
    "--num-steps=8",
    "--total-timesteps=96",
]


def assert_trained(run_dir, steps):
    assert json.loads((run_dir / "args.json").read_text())["args"]["sim"] == "isaac"
    assert torch.load(run_dir / "checkpoint.pt")["progress"][1] == steps
    policy = onnxruntime.InferenceSession(run_dir / "policy.onnx")
    (action,) = policy.run(
        None, {"obs": np.zeros((1, policy.get_inputs()[0].shape[1]), np.float32)}
    )
    assert action.shape == (1, 31) and np.isfinite(action).all()


@pytest.fixture
def run_script(monkeypatch):
    """Runs a script in this process, which has already paid for Isaac Lab's start."""

    def run(script, *flags):
        monkeypatch.setattr(sys, "argv", [script, *map(str, flags)])
        runpy.run_path(str(ROOT / script), run_name="__main__")

    monkeypatch.setattr(signal, "signal", lambda *handler: None)  # leave Ctrl-C to pytest
    return run


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("script", sorted(path.name for path in ROOT.glob("ppo*.py")))
def test_each_script_trains_each_task(run_script, tmp_path, script, task):
    run_script(script, *THREE_ITERATIONS, "--task", task, "--run-dir", tmp_path)
    assert_trained(tmp_path, 96)


def test_the_paper_preset_trains_and_resumes(run_script, tmp_path):
    run_script("ppo.py", *THREE_ITERATIONS, "--preset", "paper", "--run-dir", tmp_path)
    run_script("ppo.py", "--resume", tmp_path, "--device", "cpu", "--total-timesteps", 128)
    assert_trained(tmp_path, 128)


def test_a_run_is_quiet_and_leaves_only_its_folder(tmp_path):
    command = [sys.executable, ROOT / "ppo.py", *THREE_ITERATIONS, "--run-dir", "run"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert len(result.stdout.splitlines()) == 2  # where the run is, at its start and its end
    assert [
        line
        for line in result.stderr.splitlines()
        if line and "%|" not in line and "CUDA" not in line
    ] == []


@pytest.mark.parametrize("preset", ["quick", "paper"])
@pytest.mark.parametrize("task", TASKS)
def test_both_simulators_give_the_same_inputs_and_rewards(monkeypatch, task, preset):
    # They are known to differ while a motor is at its limit (see docs/simulators.md). test_sim.py
    # checks the limits.
    monkeypatch.setattr(robot, "TORQUE_LIMIT", 100 * robot.TORQUE_LIMIT)

    def make_env():
        torch.manual_seed(0)  # the same masses, gains and frictions
        return oli_envs.make_env(settings(task, preset, "--sim isaac"), 8, CPU)

    isaac = make_env()
    monkeypatch.setattr(oli_envs, "make_sim", lambda name, *arguments: PlainMujoco(*arguments))
    mujoco = make_env()
    assert_close(isaac.observe(), mujoco.observe(), atol=0, rtol=0)

    agree = []
    for seed in range(40):
        isaac.load_state_dict({name: x.clone() for name, x in mujoco.state_dict().items()})
        action = torch.randn(8, mujoco.num_actions)
        results = []
        for env in (isaac, mujoco):
            torch.manual_seed(seed)  # the same noise, pushes and resets
            obs, *step = env.step(action)
            results.append(
                torch.column_stack([*obs.values(), *step, env.state.qpos, env.state.qvel])
            )
        agree += torch.isclose(*results, atol=1e-3, rtol=1e-3).all(dim=1).tolist()
    assert (
        np.mean(agree) > 0.99
    )  # rounding decides whether a corner within nanometres of the floor touches it


def test_a_policy_trained_in_mujoco_walks(oli):
    assert json.loads((WALKER / "args.json").read_text())["args"]["sim"] == "mujoco"
    report = json.loads(oli("eval", WALKER, "--sim", "isaac", "--json"))
    assert report["falls"] == 0
    assert report["mean"]["velocity_error"] < 0.2  # standing still would score 0.40 m/s
    assert report["mean"]["yaw_rate_error"] < 0.1  # and 0.19 rad/s


def test_the_simulator_reads_no_tensor_back_to_the_host():
    """These operators would make a GPU wait. Warp's own kernels are beyond this test."""
    env = oli_envs.make_env(settings(flags="--sim isaac"), 2, CPU)
    env.sim.step(env.state.q)  # the first step applies the masses and gains
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        env.sim.set_state(torch.tensor([True, False]), env.state.qpos, env.state.qvel)
        env.sim.step(env.state.q)
    operators = {event.name for event in profile.events()}
    assert "aten::cat" in operators and not operators & {"aten::item", "aten::nonzero"}


def test_a_simulator_that_was_replaced_refuses_to_step():
    old, _ = (oli_envs.make_env(settings(flags="--sim isaac"), 2, CPU) for _ in range(2))
    with pytest.raises(RuntimeError, match="closed"):
        old.sim.step(old.state.q)
