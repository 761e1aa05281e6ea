import os
from pathlib import Path

import numpy as np
import pytest
from training import train

from oli import robot
from oli.sim import is_installed
from oli_tools import cli


@pytest.fixture(scope="session")
def reference_data():
    """The folder of third-party files that some tests compare with (see docs/contributing.md)."""
    if "OLI_REFERENCE_DATA" not in os.environ:
        pytest.skip(
            "OLI_REFERENCE_DATA does not name a folder of LimX's files and sample recordings"
        )
    return Path(os.environ["OLI_REFERENCE_DATA"])


@pytest.fixture(scope="session")
def sim_name():
    """The simulator of this virtual environment."""
    return "isaac" if is_installed("isaac") else "mujoco"


@pytest.fixture(scope="session")
def head_clips(tmp_path_factory):
    """Two CSV files of 31 and 16 frames, in which the robot stands, and nods or shakes its head."""
    folder = tmp_path_factory.mktemp("clips")
    for name, joint, frames in (("nod", "head_pitch", 31), ("shake", "head_yaw", 16)):
        rows = np.tile([0, 0, robot.STANDING_HEIGHT, 0, 0, 0, 1, *robot.HOME], (frames, 1))
        rows[:, 7 + robot.JOINTS.index(joint)] = np.linspace(0, 0.3, frames)
        np.savetxt(folder / f"{name}.csv", rows, delimiter=",")
    return folder


@pytest.fixture(scope="session")
def tiny_runs(tmp_path_factory, head_clips, sim_name):
    """A run of two tiny iterations for each task. Copy one before changing it."""
    runs = {}
    for task, clips in (("velocity", ""), ("mimic", f"--motions {head_clips} --motion-fps 50")):
        sizes = f"--sim {sim_name} --num-envs 4 --num-steps 4 --total-timesteps 32 --encoder 16"
        sizes += " --num-minibatches 2"
        folder = tmp_path_factory.mktemp(task)
        runs[task] = train("ppo", folder, f"--task {task} {clips}", sizes=sizes).folder
    return runs


@pytest.fixture
def task_flags(head_clips):
    return {"velocity": "", "mimic": f"--task mimic --motions {head_clips} --motion-fps 50"}


@pytest.fixture
def oli(capsys):
    """Runs the `oli` command, and returns what it printed."""

    def run(*args):
        capsys.readouterr()
        cli.main([str(arg) for arg in args])
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(oli):
    """Runs an `oli` command that must fail with one line, and returns the line."""

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            oli(*args)
        assert stop.value.code.startswith("error: ") and "\n" not in stop.value.code
        return stop.value.code

    return run
