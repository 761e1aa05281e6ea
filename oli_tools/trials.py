"""The tasks as a trial of a trained policy: the controller's inputs and actions, and nothing left to chance."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oli.sim import Sim, Worlds, make_sim
from oli_envs import Mimic, Settings, Task, Velocity
from oli_tools.controller import TICKS
from oli_tools.policy import Policy

MUJOCO, CPU = partial(make_sim, "mujoco"), torch.device("cpu")


class Delayed:
    """A Sim whose motors get each target `ticks` physics steps late. Training only approximates this."""

    def __init__(
        self, make: Callable[..., Sim], ticks: int, worlds: Worlds, dt: float, substeps: int, device: torch.device
    ) -> None:
        stride = math.gcd(ticks, substeps)  # the longest run of physics steps within which no target changes
        self.sim, self.strides, self.lag = make(worlds, dt, stride, device), substeps // stride, ticks // stride
        self.device = self.sim.device
        self.under_way: deque[Tensor] = deque()

    def set_state(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        self.under_way = self.under_way or deque([qpos[:, 7:].clone()] * self.lag)  # at first, the motors hold the pose
        self.sim.set_state(mask, qpos, qvel)

    def step(self, target: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(self.strides):
            self.under_way.append(target)
            state = self.sim.step(self.under_way.popleft())
        return state


class Trial(Task):
    """What a trial changes in either task. Its physics steps at the controller's rate, finer than in training."""

    def __init__(
        self,
        policy: Policy,
        worlds: int,
        make: Callable[..., Sim] = MUJOCO,
        device: torch.device = CPU,
        payload: float = 0.0,
        friction: float = 1.0,
        **task: Any,
    ) -> None:
        self.policy = policy
        fixed = {"mass": 1.0, "gain": 1.0, "payload": payload, "friction": friction, "delay": 0.0}
        ranges: dict[str, Any] = {name: (value, value) for name, value in fixed.items()}
        settings = Settings(rate=policy.rate, physics_dt=1 / TICKS, aids=False, noise=0.0, push=0.0, **ranges)
        super().__init__(settings, worlds, make, device, **task)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Every draw is the middle of its range, so the robot starts facing along x."""
        return self.zeros(*shape) + (low + high) / 2

    def advance(self) -> None:
        self.steps = torch.zeros_like(self.steps)  # no episode times out, and a new command is always due
        super().advance()

    def record(self, terms: Tensor, indicators: dict[str, Tensor], done: Tensor, fell: Tensor, *rest: Tensor) -> None:
        """Keep the step's figures, before the worlds that are done start again."""
        self.report = indicators | {
            "done": done,
            "fell": fell,
            "error": self.twist - self.command,
            "action": self.action,
        }

    def act(self) -> dict[str, np.ndarray]:
        """One step under the policy. Returns its figures, each [worlds, ...]."""
        self.step(torch.from_numpy(self.policy(self.frames.cpu().numpy())))
        return {name: x.cpu().numpy() for name, x in self.report.items()}

    def push(self, forward: float, left: float) -> None:
        """Add to every base's velocity, in m/s."""
        self.qvel[:, :2] += self.rotation[:, :2, :2] @ self.tensor([forward, left])
        self.sim.set_state(torch.ones_like(self.steps, dtype=torch.bool), self.qpos, self.qvel)


class Walking(Trial, Velocity):
    """One world for each row of `commands`, which may be changed between steps."""

    def __init__(self, policy: Policy, commands: np.ndarray, **conditions: Any) -> None:
        self.commands = commands
        super().__init__(policy, len(commands), **conditions)

    def draw_command(self) -> Tensor:
        return self.tensor(self.commands)


class Imitating(Trial, Mimic):
    """One world for each of the policy's clips, from its first row."""

    def __init__(self, policy: Policy, **conditions: Any) -> None:
        super().__init__(policy, len(policy.references), clips=[], **conditions)

    def references(self) -> list[np.ndarray]:
        return list(self.policy.references.values())

    def prepare(self) -> None:
        super().prepare()
        self.first_rows = self.reference.first.unique()

    def draw_index(self) -> Tensor:
        return self.first_rows
