"""Reward shaping: the terms that are not the paper's. oli/presets.py gives them their weights."""

from typing import Any

import torch
from torch import Tensor

from oli import gait, limx, robot
from oli.rewards import Terms, kernel, squared

# What `remember` keeps, and its shape
MEMORY = gait.MEMORY | limx.MEMORY | {"mean_error": (3,), "drift": (3,)}


def remember(env: Any) -> None:
    """After each step. Exploration noise and the gait's sway swamp an instant's velocity error."""
    env.mean_error = env.mean_error.lerp(env.velocity_error, env.dt / 0.1)
    env.drift = env.drift.lerp(env.mean_error, env.dt / 0.5)
    if env.args.task == "velocity":
        gait.remember(env)
    if "air_time" in env.terms:
        limx.remember(env)


def foot_slide(env: Any) -> Tensor:
    moved = (env.state.world_feet - env.previous.world_feet)[..., :2].norm(dim=2)
    return (moved * env.state.contact).sum(1) / env.dt


def footfall(env: Any) -> Tensor:
    """1 if the same feet are on the ground as in the reference."""
    lifted = (env.state.clearance / 0.025).clamp(0, 1)
    wanted = (env.goal.clearance / 0.025).clamp(0, 1)
    return 1 - (lifted - wanted).abs().sum(1)


def feet_too_close(env: Any) -> Tensor:
    distance = (env.state.feet[:, 0] - env.state.feet[:, 1]).norm(dim=1)
    return (0.16 - distance).relu()


def arms_too_close(env: Any) -> Tensor:
    """A recording's hands often brush the hips, so the arms are to be 0.06 rad further out."""
    error = env.state.q - env.goal.q
    left = error[:, robot.JOINTS.index("left_shoulder_roll")]
    right = error[:, robot.JOINTS.index("right_shoulder_roll")]
    return (0.06 - left).relu() + (0.06 + right).relu()


REWARDS: Terms = {
    "alive": lambda env: torch.ones_like(env.steps),
    "foot_slide": foot_slide,
}
VELOCITY_REWARDS: Terms = REWARDS | {
    "mean_velocity": lambda env: kernel(env.mean_error[:, :2], 0.4),
    "mean_yaw_rate": lambda env: kernel(env.mean_error[:, 2], 0.5),
    "drift": lambda env: env.drift.abs().sum(1),
    **gait.REWARDS,
    **limx.REWARDS,
    # The simulated legs pass through each other, and the real ones do not
    "narrow_stance": lambda env: (0.08 - env.kinematics.gap(env.state.foot_poses)).relu(),
    "tilt": lambda env: squared(env.state.up[:, :2]),
}
MIMIC_REWARDS: Terms = REWARDS | {
    "mean_velocity": lambda env: kernel(env.mean_error[:, :2], 0.35),
    "mean_yaw_rate": lambda env: kernel(env.mean_error[:, 2], 0.6),
    "feet_position": lambda env: kernel((env.state.level_feet - env.goal.feet).flatten(1), 0.25),
    "feet_clearance": lambda env: kernel(env.state.clearance - env.goal.clearance, 0.1),
    "footfall": footfall,
    "feet_too_close": feet_too_close,
    "arms_too_close": arms_too_close,
    "tilt": lambda env: kernel(env.state.up - env.goal.up, 0.2),
    "base_height": lambda env: kernel(env.state.height - env.goal.height, 0.06),
}
