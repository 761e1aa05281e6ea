"""From actions to torques, as LimX's controller and the robot's motors do it."""

import numpy as np
import torch
from torch import Tensor

from oli import robot
from oli.state import State

MAX_ACTION = 100.0  # the controller's clip


class Motors:
    """The robot's nominal figures as tensors [31]."""

    def __init__(self, device: torch.device) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        self.home = tensor(robot.HOME)  # the default pose
        self.scale = tensor(robot.ACTION_SCALE)
        self.kp = tensor(robot.KP)
        self.kd = tensor(robot.KD)
        self.lower = tensor(robot.LOWER)
        self.upper = tensor(robot.UPPER)
        self.max_torque = tensor(robot.TORQUE_LIMIT)
        self.max_speed = tensor(robot.SPEED_LIMIT)
        self.lead = self.kd / self.kp  # how far a target must run ahead of a joint, per rad/s
        self.reach = 0.95 * self.max_torque / self.kp

    def target(self, action: Tensor) -> Tensor:
        return self.home + self.scale * action

    def torque(self, target: Tensor, state: State) -> Tensor:
        """PD control, before the motor's limit."""
        return self.kp * (target - state.q) - self.kd * state.qd

    def limit(self, action: Tensor, state: State) -> Tensor:
        """The controller keeps the torque within 95 % of its limit, and feeds this action back."""
        neutral = state.q - self.home + self.lead * state.qd
        least = (neutral - self.reach) / self.scale
        most = (neutral + self.reach) / self.scale
        return action.clamp(least, most)
