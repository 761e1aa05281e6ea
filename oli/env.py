"""Stepping: from an action through the physics to rewards, resets and the next observations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oli import deploy, robot, shaping, terrain
from oli.devices import of_first_rank
from oli.features import Interface
from oli.kinematics import Kinematics
from oli.limits import check_names
from oli.metrics import Metrics
from oli.motors import MAX_ACTION, Motors
from oli.observations import Layout, Observation
from oli.randomization import draw_delay, draw_dynamics
from oli.rewards import Terms
from oli.settings import Settings
from oli.sim import Dynamics, Sim
from oli.state import State

Tensors = dict[str, Tensor]
Step = tuple[Tensors, Tensor, Tensor, Tensor, Tensor]

PUSH_SECONDS = 6  # between two pushes, on average
MAX_SPEED = 200.0  # rad/s or m/s, beyond which a simulation has diverged
JOINTS = len(robot.JOINTS)
PER_EPISODE = shaping.MEMORY | {  # what starts each episode at zero, and its shape
    "action": (JOINTS,),  # the last that was asked for
    "earlier_action": (JOINTS,),  # the one before
    "last_action": (JOINTS,),  # as the controller feeds it back: within the torque limits
    "torque": (JOINTS,),
    "acceleration": (JOINTS,),
    "steps": (),
}


def choose(mask: Tensor, new: Tensor | float, old: Tensor) -> Tensor:
    """`new` where `mask` [envs]. Unlike a list of indices, a mask never waits for a GPU."""
    return torch.where(mask.view(-1, *[1] * (old.ndim - 1)), new, old)


class Env:
    """Many robots side by side. A task of oli_envs.py adds these tables and four methods."""

    observations: dict[str, Observation]  # all that the flags can name
    features: dict[str, Observation]  # what the actor can compute from a frame
    rewards: Terms
    errors: Terms  # to log
    frame_names: tuple[str, ...]  # what the controller gives a policy in each step
    num_frames: int  # how many such frames it keeps
    paper: dict[str, Any]  # the paper's settings
    saved: tuple[str, ...] = ()  # the task's own attributes that a checkpoint holds

    action: Tensor
    last_action: Tensor
    earlier_action: Tensor
    steps: Tensor

    def start_episodes(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Set a first command where `mask`. Returns a first qpos and qvel for every robot."""
        raise NotImplementedError

    def update_command(self) -> None:
        """After each step's reward."""
        raise NotImplementedError

    def has_fallen(self) -> Tensor:
        raise NotImplementedError

    def is_out_of_time(self) -> Tensor:
        is_late = self.steps >= self.args.episode_seconds * self.args.control_rate
        return is_late if self.ground is None else is_late | terrain.is_at_the_edge(self.state.qpos)

    def draw_ground(self) -> Tensor:
        """All ranks share it, since on --resume each takes the first one's robots."""
        return of_first_rank(terrain.draw_heights(), self.learner_device)

    def draw_place(self) -> Tensor:
        return terrain.draw_place(self.uniform(0, 1, 2), self.age)

    def __init__(
        self, args: Settings, num_envs: int, make_sim: Callable[..., Sim], device: torch.device
    ) -> None:
        """`device` is the learner's. The task runs on the simulator's. Call `start` next."""
        check_names("--rewards", args.rewards, self.rewards)
        check_names("--curriculum", args.curriculum, self.rewards)
        check_names("--critic", args.critic, self.observations)
        check_names("--privileged", args.privileged, self.observations)
        self.args = args
        self.num_envs = num_envs
        self.dt = 1 / args.control_rate
        self.learner_device = device

        # The robots
        dynamics = draw_dynamics(args, num_envs)
        substeps = math.ceil(self.dt / args.physics_dt - 1e-6)
        ground = self.draw_ground() if args.terrain == "rough" else None
        self.sim = make_sim(dynamics, self.dt / substeps, substeps, device, ground)
        self.device = self.sim.device
        self.ground = None if ground is None else ground.to(self.device)
        self.dynamics = Dynamics(*(x.to(self.device) for x in dynamics))
        self.nominal_mass = self.tensor(robot.MASS)
        self.delay = draw_delay(args, num_envs).to(self.device) / self.dt
        self.kinematics = Kinematics().to(self.device)
        self.motors = Motors(self.device)

        # The rewards. The paper's terms are logged even where they have no weight
        paper = self.paper["rewards"]
        self.terms = [name for name in paper | args.rewards if name in paper or args.rewards[name]]
        self.weights = self.tensor([args.rewards.get(name, 0) for name in self.terms])
        self.paper_weights = self.tensor([paper.get(name, 0) for name in self.terms])
        self.curriculum = self.tensor([args.curriculum.get(x) or self.dt for x in self.terms])
        self.age = self.tensor(0)  # the seconds that each environment has simulated
        self.log = Metrics()

        # The observations
        self.frame = Layout(self.observations, self.frame_names, np.ones(JOINTS), self.device)
        self.interface = Interface(self)
        self.layouts = {"actor": self.interface.layout}
        groups = {
            "critic": ("velocity", *self.frame_names, *args.critic),
            "privileged": args.privileged,
            "action": ("last_action",),
        }
        for group, names in groups.items():
            layout = Layout(self.observations, names, self.interface.joints, self.device)
            self.layouts[group] = layout
        self.mirrors = {group: x.mirror.to(device) for group, x in self.layouts.items()}
        self.num_actions = len(self.layouts["action"].entries)
        proprioceptive = np.isin(self.layouts["critic"].entries, self.frame_names)
        self.proprioceptive = torch.tensor(proprioceptive, device=device)

        self.state = self.sense(self.zeros(7 + JOINTS), self.zeros(6 + JOINTS))
        self.command = self.zeros(3)
        self.frames = self.zeros(self.num_frames * sum(self.frame.widths))  # the newest is first
        self.everywhere = torch.ones(num_envs, dtype=torch.bool, device=self.device)
        for name, shape in PER_EPISODE.items():
            setattr(self, name, self.zeros(*shape))

    def step(self, action: Tensor) -> Step:
        return self.control(self.interface.action(self.frames, action))

    def control(self, action: Tensor) -> Step:
        """One step under the controller's action [envs, 31]."""
        if self.args.push:
            self.push()
        self.simulate(action.nan_to_num().clamp(-MAX_ACTION, MAX_ACTION))
        terminated = self.has_fallen() | self.diverged
        truncated = self.is_out_of_time()
        done = terminated | truncated

        # The sum is never negative, as in LimX's training, or it would pay to fall at once
        terms = torch.stack([self.rewards[name](self) for name in self.terms], dim=1)
        reward = (terms @ self.reward_weights()).relu() * self.dt - self.args.fall_cost * terminated
        self.log.add(self, terms, done, terminated)

        self.update_command()
        final = self.layouts["critic"].read(self)
        some_are_done = self.some_are(done)
        if some_are_done:
            self.reset(done)
        self.add_frame(done)
        outcome = torch.stack([reward, terminated, truncated]).to(self.learner_device)
        obs = self.observe(None if some_are_done else final)
        return obs, outcome[0], outcome[1], outcome[2], final.to(self.learner_device)

    def some_are(self, mask: Tensor) -> bool:
        """To ask would stall a GPU, so there the answer is always yes."""
        return self.device.type != "cpu" or bool(mask.any())

    def simulate(self, action: Tensor) -> None:
        """Step the physics, and keep what the rewards need of that step."""
        motors = self.motors
        previous = self.state
        self.previous = previous
        applied = motors.limit(action, previous)
        target = motors.target(applied.lerp(self.last_action, self.delay))  # late, to first order
        qpos, qvel = self.sim.step(target)
        self.diverged = ~((qvel.abs().amax(1) < MAX_SPEED) & qpos.sum(1).isfinite())
        qpos = choose(self.diverged, previous.qpos, qpos)
        qvel = choose(self.diverged, previous.qvel, qvel)
        self.state = self.sense(qpos, qvel)

        self.steps = self.steps + 1
        self.age = self.age + self.dt
        self.action_rate = action - self.action
        self.action_acceleration = self.action_rate - self.action + self.earlier_action
        self.earlier_action = self.action
        self.action = action
        self.last_action = motors.limit(applied, self.state)  # it is limited as the joints move
        self.acceleration = (self.state.qd - previous.qd) / self.dt
        self.torque = motors.torque(target, self.state).clamp(-motors.max_torque, motors.max_torque)
        self.velocity_error = self.state.base_velocity - self.command
        shaping.remember(self)

    def reward_weights(self) -> Tensor:
        return self.weights * (self.age / self.curriculum).clamp(max=1) ** 2

    def push(self) -> None:
        pushed = self.uniform(0, PUSH_SECONDS) < self.dt
        qvel = self.state.qvel.clone()
        qvel[:, :2] += self.uniform(-self.args.push, self.args.push, 2)
        self.sim.set_state(pushed, self.state.qpos, qvel)

    def start(self) -> None:
        self.reset(self.everywhere)
        self.add_frame(self.everywhere)

    def reset(self, mask: Tensor) -> None:
        """Start new episodes where `mask`."""
        qpos, qvel = self.start_episodes(mask)
        if self.ground is not None:  # move it there, with its lower sole 1 cm over the ground
            qpos[:, :2] = self.draw_place()
            qpos[:, 2] += 0.01 - self.sense(qpos, qvel).clearance.amin(1)
        qpos = choose(mask, qpos, self.state.qpos)
        qvel = choose(mask, qvel, self.state.qvel)
        self.set_state(mask, qpos, qvel)
        for name in PER_EPISODE:
            setattr(self, name, choose(mask, 0.0, getattr(self, name)))

    def set_state(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        """Outside `mask`, qpos and qvel must be the simulator's own."""
        self.sim.set_state(mask, qpos, qvel)
        self.state = self.sense(qpos, qvel)

    def sense(self, qpos: Tensor, qvel: Tensor) -> State:
        return State(qpos, qvel, self.kinematics, self.ground)

    def add_frame(self, is_first: Tensor) -> None:
        """The controller starts an episode with copies of its first frame."""
        frame = self.frame.read(self)
        frame = frame + self.args.noise * self.frame.noise * torch.randn_like(frame)
        older = self.frames.view(self.num_envs, self.num_frames, -1)[:, :-1]
        older = choose(is_first, frame[:, None], older)
        self.frames = torch.cat([frame, older.flatten(1)], dim=1)

    def observe(self, critic: Tensor | None = None) -> Tensors:
        """Only the actor's observation comes through the noisy frames."""
        obs = {"critic": self.layouts["critic"].read(self) if critic is None else critic}
        obs["privileged"] = self.layouts["privileged"].read(self)
        obs["actor"] = self.interface.observation(self.frames)
        return {group: x.to(self.learner_device) for group, x in obs.items()}

    def mirror(self, name: str, x: Tensor) -> Tensor:
        index, sign = self.mirrors[name]
        return x.gather(-1, index.expand_as(x)) * sign.to(x.dtype)

    def metrics(self) -> dict[str, float]:
        return self.log.collect(self)

    def state_dict(self) -> Tensors:
        names = [*PER_EPISODE, "command", "frames", "age", *self.saved]
        state = {"qpos": self.state.qpos, "qvel": self.state.qvel}
        return state | {name: getattr(self, name) for name in names}

    def load_state_dict(self, saved: Tensors) -> None:
        state = {name: x.to(self.device) for name, x in saved.items()}
        self.set_state(self.everywhere, state.pop("qpos"), state.pop("qvel"))
        for name, x in state.items():
            setattr(self, name, x)

    def describe(self) -> dict[str, Any]:
        return deploy.describe(self)

    def export(self, policy: nn.Module) -> bytes:
        return deploy.export(self, policy)

    def tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(self.num_envs, *shape, device=self.device)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(self.num_envs, *shape, device=self.device).uniform_(low, high)
