"""What a task needs of a simulator: set state, step, report state."""

import importlib.util
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from oli import InputError

# The two need different versions of mujoco, so each has a virtual environment of its own.
SIMULATORS = {  # a module that it needs, and the command that sets it up
    "mujoco": (
        "mujoco.batch",
        "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
    ),
    "isaac": (
        "isaaclab",
        "python3.12 -m venv .venv-isaac"
        " && .venv-isaac/bin/pip install --no-deps -r requirements-isaac.txt",
    ),
}


class Dynamics(NamedTuple):
    """What differs between the environments. It is fixed for the simulator's life."""

    mass: Tensor  # [envs, 32] of each link, in the order of robot.LINKS. Inertias stay nominal
    kp: Tensor  # [envs, 31]
    kd: Tensor  # [envs, 31]
    friction: Tensor  # [envs] between sole and floor


class Sim(Protocol):
    """Copies of the robot, each alone on the ground. All tensors are float32, on `device`.

    qpos [envs, 38]: the base's position, its wxyz quaternion, and the angles of robot.JOINTS.
    qvel [envs, 37]: the velocity of the base's origin (world frame), its angular velocity (own
    frame), and the joints' velocities.
    """

    device: torch.device

    def set_state(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        """Overwrite the robots where `mask` [envs], and leave the others exactly as they are."""

    def step(self, target: Tensor) -> tuple[Tensor, Tensor]:
        """The qpos and qvel after one control step of PD control towards angles [envs, 31].

        A robot that diverges comes back non-finite or absurdly fast, harms no other, and is healed
        by set_state.
        """


def is_installed(name: str) -> bool:
    return importlib.util.find_spec(SIMULATORS[name][0]) is not None


def make_sim(
    name: str,
    dynamics: Dynamics,
    physics_dt: float,
    substeps: int,
    device: torch.device,
    ground: Tensor | None = None,
) -> Sim:
    """The simulator in oli/sim_NAME.py. `ground` is None for a plane, or oli.terrain's heights.

    They cannot all be installed together, so only that one is imported.
    """
    if not is_installed(name):
        raise InputError(
            f"--sim {name} runs in another virtual environment. To set it up: {SIMULATORS[name][1]}"
        )
    module = importlib.import_module(f"oli.sim_{name}")
    return module.Simulator(dynamics, physics_dt, substeps, device, ground)
