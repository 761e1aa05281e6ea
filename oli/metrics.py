"""The environment's curves. Sums stay on the simulator's device until they are asked for."""

from typing import Any

import torch
from torch import Tensor


class Metrics:
    def __init__(self) -> None:
        self.totals: dict[str, Any] = {}

    def add(self, env: Any, terms: Tensor, done: Tensor, fell: Tensor) -> None:
        """After a step, and before its resets. `terms` are the rewards without weights."""
        values = {f"errors/{name}": error(env) for name, error in env.errors.items()}
        values |= {"terms": terms.T, "diverged": env.diverged}
        for name, x in values.items():
            self.totals[name] = self.totals.get(name, 0) + x.sum(-1)
        self.totals["steps"] = self.totals.get("steps", 0) + env.num_envs

    def collect(self, env: Any) -> dict[str, float]:
        """The means since the last call. Rewards are per second, before their sum is clipped."""
        totals = self.totals
        self.totals = {}
        steps = totals.pop("steps")
        terms = totals.pop("terms") / steps
        metrics = {"charts/diverged_worlds": totals.pop("diverged").item()}
        metrics |= {name: total.item() / steps for name, total in totals.items()}
        for name, reward in zip(env.terms, (terms * env.reward_weights()).tolist()):
            metrics[f"rewards/{name}"] = reward
        metrics["charts/paper_reward"] = (terms @ env.paper_weights).item()
        return metrics


def episode_totals(ongoing: Tensor, rewards: Tensor, fell: Tensor, dones: Tensor) -> Tensor:
    """The episodes that ended in a rollout [steps, envs]: count, return, length and completions.

    `ongoing` [2, envs] is each episode's return and length so far, and is brought up to date.
    """
    totals = torch.zeros(2, device=ongoing.device)
    for gained, done in zip(torch.stack([rewards, torch.ones_like(rewards)], dim=1), dones):
        ongoing += gained
        totals += ongoing @ done
        ongoing *= 1 - done
    return torch.stack([dones.sum(), *totals, (dones - fell).sum()])
