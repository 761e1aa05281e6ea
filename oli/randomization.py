"""Domain randomisation. Each environment keeps its robot for the whole run, so nothing piles up."""

import torch
from torch import Tensor

from oli import robot
from oli.settings import Range, Settings
from oli.sim import Dynamics


def draw_dynamics(args: Settings, num_envs: int) -> Dynamics:
    def uniform(limits: Range, *shape: int) -> Tensor:
        return torch.empty(num_envs, *shape).uniform_(*limits)

    mass = torch.tensor(robot.MASS).float() * uniform(args.mass, len(robot.MASS))
    mass[:, robot.TORSO] += uniform(args.payload)
    kp = torch.tensor(robot.KP).float() * uniform(args.gain, len(robot.JOINTS))
    kd = torch.tensor(robot.KD).float() * uniform(args.gain, len(robot.JOINTS))
    return Dynamics(mass, kp, kd, uniform(args.friction))


def draw_delay(args: Settings, num_envs: int) -> Tensor:
    """[envs, 1], in seconds."""
    return torch.empty(num_envs, 1).uniform_(*args.delay)
