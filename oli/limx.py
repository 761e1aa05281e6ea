"""What LimX's own walking task pays for besides the paper's Table 1, by LimX's definitions."""

from typing import Any

import torch
from torch import Tensor

from oli.rewards import Terms

MEMORY = {"single_support": ()}  # the seconds on one foot so far
STRIDE_SECONDS = 1.2


def remember(env: Any) -> None:
    """After each step."""
    contact = env.state.contact
    same_foot = (contact == env.previous.contact).all(1) & (contact.sum(1) == 1)
    env.single_support = (env.single_support + env.dt) * same_foot


def air_time(env: Any) -> Tensor:
    return env.single_support.clamp(max=0.5) * (env.command[:, :2].norm(dim=1) > 0.1)


def contact_schedule(env: Any) -> Tensor:
    """The feet that keep to a schedule, which starts with the episode and which no network sees."""
    left = env.steps * env.dt / STRIDE_SECONDS
    stance = torch.stack([left, left + 0.5], dim=1) % 1 < 0.55
    return (env.state.contact == stance).sum(1) * env.moving


def foot_clearance(env: Any) -> Tensor:
    """A foot that moves should have its sole 3.65 cm up, and so its ankle 10 cm."""
    speed = (env.state.world_feet - env.previous.world_feet)[..., :2].norm(dim=2) / env.dt
    cost = (env.state.clearance - 0.0365).square() * torch.tanh(2 * speed)
    return torch.exp(cost.sum(1) / -0.05)


REWARDS: Terms = {
    "air_time": air_time,
    "contact_schedule": lambda env: contact_schedule(env).float(),
    "foot_clearance": foot_clearance,
}
