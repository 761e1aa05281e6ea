"""What else a simulator knows, besides the paper's observations: for --critic and --privileged."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from oli import gait, terrain
from oli.features import CLOCK
from oli.observations import (
    PER_FOOT,
    PER_JOINT,
    PER_LINK,
    PER_MOTOR,
    PLANAR,
    SCALAR,
    VECTOR_PER_FOOT,
    Observation,
)

PER_GAIN = [*PER_MOTOR, *(31 + k for k in PER_MOTOR)]  # each kp, then each kd
AROUND_A_FOOT = [(0, 0), (0.2, 0), (0.4, 0), (-0.2, 0), (0, 0.15), (0, -0.15)]  # m ahead and left
PER_PLACE = [7, 8, 9, 10, 12, 11, 1, 2, 3, 4, 6, 5]


@cache
def around_a_foot(device: torch.device) -> Tensor:
    return torch.tensor(AROUND_A_FOOT, device=device)


def ground(env: Any) -> Tensor:
    """How far the ground around each foot is above that under the base."""
    if env.ground is None:
        return env.zeros(len(PER_PLACE))
    state = env.state
    offsets = around_a_foot(env.device) @ state.rotation[:, :2, :2].mT
    places = state.world_feet[:, :, None, :2] + offsets[:, None]
    under_base = state.qpos[:, 2] - state.height
    return terrain.height_at(env.ground, places).flatten(1) - under_base[:, None]


OBSERVATIONS = {
    "contact": Observation(lambda env: env.state.contact.float(), PER_FOOT),
    "clearance": Observation(lambda env: env.state.clearance, PER_FOOT),
    "feet": Observation(lambda env: env.state.feet.flatten(1), VECTOR_PER_FOOT),
    "mean_error": Observation(lambda env: env.mean_error, PLANAR),
    "drift": Observation(lambda env: env.drift, PLANAR),
    # The domain randomisation. Masses and gains are their shares above the nominal ones
    "friction": Observation(lambda env: env.dynamics.friction[:, None], SCALAR),
    "mass": Observation(lambda env: env.dynamics.mass / env.nominal_mass - 1, PER_LINK),
    "gain": Observation(
        lambda env: torch.cat(
            [env.dynamics.kp / env.motors.kp - 1, env.dynamics.kd / env.motors.kd - 1], dim=1
        ),
        PER_GAIN,
    ),
    "delay": Observation(lambda env: env.delay, SCALAR),  # in control steps
}
VELOCITY_OBSERVATIONS = OBSERVATIONS | {
    "clock": CLOCK,
    "ground": Observation(ground, PER_PLACE, 10.0),
    "swing": Observation(gait.swing, [-1, 2, -3, 4]),
}
MIMIC_OBSERVATIONS = OBSERVATIONS | {
    "joint_error": Observation(lambda env: env.state.q - env.goal.q, PER_JOINT),
    "feet_error": Observation(
        lambda env: (env.state.level_feet - env.goal.feet).flatten(1), VECTOR_PER_FOOT
    ),
    "clearance_error": Observation(lambda env: env.state.clearance - env.goal.clearance, PER_FOOT),
}
