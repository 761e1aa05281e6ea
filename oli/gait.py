"""Reward shaping for a gait: step when told to move, stand when told to stop, swing the arms."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oli import robot
from oli.rewards import Terms

MEMORY = {"swing_side": (), "swing_time": ()}  # the leg that is up (left is 1), and for how long
SWING_SECONDS = 0.42
KNEE_LIFT = 0.08  # m per rad. A bent knee counts as lift, so a foot on the floor has a gradient
LEAST_COMMAND = 0.1  # a smaller one means to stand
LEGS = slice(0, 12)
KNEES = slice(3, 12, 6)
POSE = robot.HOME + robot.per_joint({"left_shoulder_roll": 0.25, "right_shoulder_roll": -0.25})
POSE_WEIGHT = robot.per_joint(
    {"hip_pitch": 0, "knee": 0, "ankle": 0, "waist": 4, "shoulder_roll": 3}, default=1.0
)
ARM_SWING = robot.per_joint({"left_shoulder_pitch": -0.4, "right_shoulder_pitch": 0.4})


def is_moving(env: Any) -> Tensor:
    return env.command.norm(dim=1) > LEAST_COMMAND


def remember(env: Any) -> None:
    """After each step. A swing lasts until the other leg is lifted 1 cm higher."""
    env.moving = is_moving(env)
    legs = env.state.clearance + KNEE_LIFT * env.state.q[:, KNEES]
    env.lift = legs[:, 0] - legs[:, 1]  # how much more the left is lifted than the right
    side = torch.where(env.lift.abs() > 0.01, env.lift.sign(), env.swing_side) * env.moving
    env.swing_time = (env.swing_time + env.dt) * (side * env.swing_side > 0)
    env.swing_side = side


def swing(env: Any) -> Tensor:
    """What the critic needs to foresee these rewards."""
    time = env.swing_time.clamp(max=0.7)
    return torch.stack([env.swing_side, time, env.swing_side * time, is_moving(env)], dim=1)


def stepping(env: Any) -> Tensor:
    """8 cm earn the whole reward, but only towards mid-swing, so a jerk gains nothing over a step.

    A foot that stays up earns nothing, so the feet take turns.
    """
    phase = ((env.swing_time + env.dt) / SWING_SECONDS).clamp(max=1)
    due = (1.5 * torch.sin(torch.pi * phase)).clamp(0, 1)
    return (env.lift.abs() / 0.08).minimum(due) * env.moving


def on_beat(env: Any, lift: Tensor) -> Tensor:
    """With --clock, whose sine says which leg should be up. A `lift` of 1 earns all."""
    beat = env.interface.clock(env.last_action)[:, 1]
    return (lift * beat.sign()).minimum(1.5 * beat.abs()).clamp(-1, 1)


def gait(env: Any) -> Tensor:
    """By the soles' heights alone, and under any command but 0."""
    left_sole = env.state.clearance[:, 0] - env.state.clearance[:, 1]
    return on_beat(env, left_sole / 0.03) * env.command.any(1)


@cache
def pose_tables(device: torch.device) -> Tensor:
    return torch.tensor(np.array([POSE, POSE_WEIGHT, ARM_SWING]), device=device).float()


def pose(env: Any) -> Tensor:
    """The trunk is straight. Each arm is clear of its thigh, and swings against it."""
    rest, weight, arm_swing = pose_tables(env.device)
    q = env.state.q
    stride = q[:, :1] - q[:, 6:7]  # the left hip's pitch, less the right's
    return (q - rest - arm_swing * stride).square() @ weight


def trunk_tilt(env: Any) -> Tensor:
    """To first order, the waist's angles add to the base's."""
    _, roll, pitch = env.state.q[:, robot.WAIST].T
    return (env.state.up[:, 0] - pitch).square() + (env.state.up[:, 1] + roll).square()


def legs_at_rest(env: Any, x: Tensor) -> Tensor:
    return x[:, LEGS].abs().sum(1) * ~env.moving


REWARDS: Terms = {
    "stepping": stepping,
    "beat": lambda env: on_beat(env, env.lift / 0.08) * env.moving,
    "gait": gait,
    "high_feet": lambda env: (env.state.clearance - 0.08).relu().sum(1),
    "pose": pose,
    "trunk_tilt": trunk_tilt,
    # When told to stand. The first is a bonus, since a sum of penalties would be clipped at 0
    "standing": lambda env: (1 - env.lift.abs() / 0.15) * ~env.moving,
    "standing_velocity": lambda env: legs_at_rest(env, env.state.qd),
    "standing_pose": lambda env: legs_at_rest(env, env.state.q - env.motors.home),
}
