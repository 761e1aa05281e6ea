"""The tasks as trials of a policy: the controller's observations and actions, and no chance."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oli import robot
from oli.env import Env, Step
from oli.metrics import Metrics
from oli.settings import Terrain
from oli.sim import Dynamics, Sim, make_sim
from oli_envs import TASKS, EnvArgs, Mimic, Velocity
from oli_tools.policy import Policy

MUJOCO = partial(make_sim, "mujoco")
CPU = torch.device("cpu")


class Delayed:
    """A Sim with an action delay of exactly `ticks` physics steps. Training approximates it."""

    def __init__(
        self,
        make: Callable[..., Sim],
        ticks: int,
        dynamics: Dynamics,
        dt: float,
        substeps: int,
        device: torch.device,
        ground: Tensor | None = None,
    ) -> None:
        stride = math.gcd(ticks, substeps)  # physics steps within which no target changes
        self.sim = make(dynamics, dt, stride, device, ground)
        self.strides = substeps // stride
        self.lag = ticks // stride
        self.device = self.sim.device
        self.under_way: deque[Tensor] = deque()

    def set_state(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        if not self.under_way:  # at first, the motors hold the pose
            self.under_way.extend([qpos[:, 7:].clone()] * self.lag)
        self.sim.set_state(mask, qpos, qvel)

    def step(self, target: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(self.strides):
            self.under_way.append(target)
            state = self.sim.step(self.under_way.popleft())
        return state


class Report(Metrics):
    """Keeps a step's own values, before the robots that are done start again."""

    def add(self, env: Any, terms: Tensor, done: Tensor, fell: Tensor) -> None:
        values = {f"errors/{name}": error(env) for name, error in env.errors.items()}
        values |= {"done": done, "fell": fell, "error": env.velocity_error, "action": env.action}
        self.totals = {name: x.cpu().numpy() for name, x in values.items()}


class TrialReport(Report):
    """Also what the verdict needs: what the robot did, and what it was asked to do."""

    def add(self, env: Any, terms: Tensor, done: Tensor, fell: Tensor) -> None:
        super().add(env, terms, done, fell)
        values = {"qpos": env.state.qpos, "clearance": env.state.clearance, "command": env.command}
        if isinstance(env, Mimic):
            values |= {"reference": env.goal.q, "reference_velocity": env.goal.qd}
        self.totals |= {name: x.cpu().numpy() for name, x in values.items()}
        sim = env.sim.sim if isinstance(env.sim, Delayed) else env.sim
        if hasattr(sim, "self_contact"):
            self.totals["self_contact"] = sim.self_contact()


def plain_settings(policy: Policy) -> EnvArgs:
    """The paper's tables at the policy's rate, with what the policy reads of its run's own."""
    own = ("critic", "privileged", "action_gain") if policy.hidden else ()
    paper = EnvArgs(task=policy.task, **TASKS[policy.task].paper)  # type: ignore[arg-type]
    return replace(paper, control_rate=policy.rate, **{name: policy.flags[name] for name in own})


def act(env: Env, policy: Policy) -> Step:
    """One step of the environment under the policy."""
    frames = env.frames.cpu().numpy()
    if policy.motion_frames:
        action = policy.play(frames[0], int(env.steps[0]))
    else:
        obs = env.observe() if policy.hidden else {}
        action = policy(frames, *(obs[name].cpu().numpy() for name in policy.hidden))
    return env.control(torch.from_numpy(action).to(env.device))


class Trial(Env):
    """What a trial changes in either task. Its physics steps at the controller's rate."""

    def __init__(
        self,
        policy: Policy,
        num_envs: int,
        make: Callable[..., Sim] = MUJOCO,
        device: torch.device = CPU,
        payload: float = 0.0,
        friction: float = 1.0,
        terrain: Terrain = "flat",
        **task: Any,
    ) -> None:
        self.policy = policy
        args = replace(
            plain_settings(policy),
            terrain=terrain,
            physics_dt=1 / robot.CONTROLLER_RATE,
            episode_seconds=math.inf,
            noise=0.0,
            push=0.0,
            mass=(1.0, 1.0),
            gain=(1.0, 1.0),
            payload=(payload, payload),
            friction=(friction, friction),
        )
        super().__init__(args, num_envs, make, device, **task)
        self.log = TrialReport()

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Every draw is the middle of its range, so the robot starts facing along x."""
        return self.zeros(*shape) + (low + high) / 2

    def draw_ground(self) -> Tensor:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return super().draw_ground()

    def draw_place(self) -> Tensor:
        """The middle, where the ground has just reached its full roughness."""
        return self.zeros(2)

    def act(self) -> dict[str, np.ndarray]:
        """One step under the policy. Returns its values, each [envs, ...]."""
        act(self, self.policy)
        return self.log.totals

    def kick(self, forward: float, left: float) -> None:
        """Add to every base's velocity, in m/s."""
        qvel = self.state.qvel.clone()
        qvel[:, :2] += self.state.rotation[:, :2, :2] @ self.tensor([forward, left])
        self.set_state(self.everywhere, self.state.qpos, qvel)


class Walking(Trial, Velocity):
    """One robot for each row of `commands`, which may be changed between steps."""

    def __init__(self, policy: Policy, commands: np.ndarray, **conditions: Any) -> None:
        self.commands = commands
        super().__init__(policy, len(commands), **conditions)

    def draw_command(self) -> Tensor:
        """As far as the joystick's limits allow."""
        return self.tensor(self.commands.clip(-self.policy.max_command, self.policy.max_command))

    def update_command(self) -> None:
        self.command = self.draw_command()


class Imitating(Trial, Mimic):
    """One robot for each of the policy's clips, from its first row."""

    def __init__(self, policy: Policy, **conditions: Any) -> None:
        lengths = [len(rows) for rows in policy.references.values()]
        self.first_rows = torch.tensor(np.cumsum([0, *lengths[:-1]]))
        super().__init__(policy, len(lengths), clips=[], **conditions)

    def reference_rows(self) -> list[np.ndarray]:
        return list(self.policy.references.values())

    def draw_index(self) -> Tensor:
        return self.first_rows.to(self.device)
