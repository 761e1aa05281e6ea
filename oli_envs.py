"""The paper's two tasks for the LimX Oli, in torch, on either simulator: inputs, rewards and resets.

This is all that a script needs of an environment, so anything that has it can take Oli's place:

    env = make_env(...)      draws from torch's global generator, and resets its worlds by itself
    env.num_actions
    obs = env.observe()      "actor", "critic" and "privileged", each [worlds, width]. "critic" starts with the
                             root's velocity; env.proprioceptive marks its entries that the actor sees too
    obs, step = env.step(action)
                             step has "reward", "terminated" and "truncated" [worlds], and "final", the critic's
                             input before any reset
    env.mirror(name, x)      an input or "action" as it would be with left and right swapped
    env.metrics()            scalars to log, since the last call
    env.state_dict(), env.load_state_dict(state)
    env.describe()           what a policy depends on, for args.json
    env.export(policy, file) the policy as ONNX, as the robot's controller calls it
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn

from oli import InputError, robot
from oli.kinematics import Kinematics, level, quaternion_from_tilt
from oli.motions import Clip, load_motions, read_clips, reference_rows, save_clips
from oli.sim import Sim, Worlds, make_sim

__all__ = ["InputError", "make_env"]


@dataclass(frozen=True)
class Settings:
    rate: int  # control steps a second
    physics_dt: float
    aids: bool  # reward shaping, more inputs for the critic, and inputs and actions that are easier to learn with
    noise: float  # multiplies the sensor noise of INPUTS
    push: float  # m/s along x and y at most, about every PUSH_SECONDS
    # Each world draws these once, uniformly.
    mass: tuple[float, float] = (0.92, 1.08)  # factor on each link
    gain: tuple[float, float] = (0.9, 1.1)  # factor on each kp and kd
    payload: tuple[float, float] = (-2.0, 4.0)  # kg on the torso
    friction: tuple[float, float] = (0.4, 1.2)
    delay: tuple[float, float] = (0.0, 0.0)  # seconds, less than one control step


PRESETS = {
    "quick": Settings(rate=50, physics_dt=0.01, aids=True, noise=0.2, push=0.4, delay=(0.0, 0.01)),
    "paper": Settings(rate=100, physics_dt=0.002, aids=False, noise=1.0, push=0.75),
}
EPISODE_SECONDS, COMMAND_SECONDS, PUSH_SECONDS = 20, 10, 6
MAX_ACTION, MAX_SPEED = 100.0, 200.0  # the controller's clip; and rad/s or m/s, beyond which a world has diverged

# fmt: off
VELOCITY_WEIGHTS = {  #    paper    quick
    "planar_velocity":    (1.0,     0.0),
    "yaw_rate":           (0.5,     0.0),
    "base_height":        (0.5,     0.5),
    "vertical_velocity":  (-2e-3,   -3e-3),
    "roll_pitch_rate":    (-0.15,   -0.2),
    "action_smoothness":  (-2.5e-3, -5e-4),
    "joint_velocity":     (-1e-3,   -1.5e-3),
    "joint_acceleration": (-5e-7,   -7e-7),
    "default_pose":       (-0.1,    -0.15),
    "power":              (-2.5e-7, -4e-7),
    "torque":             (-4e-7,   -6e-7),
    "position_limits":    (-0.2,    -0.3),
    "velocity_limits":    (-0.025,  -0.04),
    # Not in the paper.
    "mean_velocity":      (0.0,     2.0),  # exploration noise swamps the instantaneous velocities
    "mean_yaw_rate":      (0.0,     0.7),
    "alive":              (0.0,     0.3),
    "single_stance":      (0.0,     1.5),
    "foot_lift":          (0.0,     1.0),  # without it a short run never takes a step
    "foot_slide":         (0.0,     -0.3),
    "feet_too_close":     (0.0,     -10.0),  # the simulated legs pass through each other, and the real ones do not
    "tilt":               (0.0,     -3.0),
}
MIMIC_WEIGHTS = {  #       paper    quick
    "joint_position":     (2.0,     2.0),
    "feet_distance":      (0.5,     0.2),
    "waist_pitch":        (0.5,     0.0),
    "action_rate":        (-1e-3,   -1e-3),
    "joint_velocity":     (-5e-4,   0.0),
    "joint_acceleration": (-1e-7,   -1e-7),
    "torque":             (-1e-5,   -2e-6),
    "position_limits":    (-1.0,    -1.0),
    "torque_limits":      (-0.01,   -0.002),
    "velocity_limits":    (-0.2,    -0.2),
    # Not in the paper, whose terms do not ask the robot to go anywhere.
    "feet_position":      (0.0,     1.0),
    "feet_clearance":     (0.0,     1.0),
    "tilt":               (0.0,     1.0),
    "base_height":        (0.0,     0.5),
    "mean_velocity":      (0.0,     1.5),
    "mean_yaw_rate":      (0.0,     0.7),
    "foot_slide":         (0.0,     -0.2),
    "feet_too_close":     (0.0,     -10.0),
}
# fmt: on
FALL_COST = 0.4  # with aids; about a fifth of a second of good tracking

BIN, HARD_STARTS = 25, 0.5  # rows per bin of a clip; the share of episodes that start before a recent failure

# A mirror image is a signed permutation, written as +-(1 + the index that each entry is taken from).
VECTOR, SPIN, COMMAND, FEET = [1, -2, 3], [-1, 2, -3], [1, -2, -3], [4, -5, 6, 1, -2, 3]
JOINT = ((robot.MIRROR_JOINT + 1) * robot.MIRROR_SIGN).astype(int).tolist()
# fmt: off
INPUTS: dict[str, tuple[float, float, list[int]]] = {  # scale and noise (standard deviation) are LimX's
    "angular_velocity":   (0.25,   0.15,  SPIN),
    "gravity":            (1.0,    0.03,  VECTOR),
    "command":            (1.0,    0.0,   COMMAND),
    "joint_position":     (1.0,    0.075, JOINT),
    "joint_velocity":     (0.05,   0.25,  JOINT),
    "last_action":        (1.0,    0.0,   JOINT),
    "reference_position": (1.0,    0.0,   JOINT),
    "reference_velocity": (1.0,    0.0,   JOINT),
    "reference_base":     (1.0,    0.0,   [1, -2, 3, 4, -5, 6, -7]),  # height, roll, pitch, velocity, yaw rate
    "velocity":           (2.0,    0.0,   VECTOR),
    "world_velocity":     (2.0,    0.0,   VECTOR),
    "joint_acceleration": (0.0025, 0.0,   JOINT),
    "torque":             (0.025,  0.0,   JOINT),
    "height":             (1.0,    0.0,   [1]),
    "masses":             (0.1,    0.0,   [1, *(robot.MIRROR_JOINT + 2), *range(33, 41)]),
    "orientation":        (1.0,    0.0,   [1, -2, -3, 4, 5, -6]),  # two columns of the rotation matrix, row by row
    "earlier_action":     (1.0,    0.0,   JOINT),
    "mean_error":         (1.0,    0.0,   COMMAND),
    "joint_error":        (1.0,    0.0,   JOINT),
    "feet":               (1.0,    0.0,   FEET),
    "feet_error":         (1.0,    0.0,   FEET),
    "clearance":          (1.0,    0.0,   [2, 1]),
    "clearance_error":    (1.0,    0.0,   [2, 1]),
    "stance_time":        (1.0,    0.0,   [1]),
}
# fmt: on


def kernel(error: Tensor, width: float) -> Tensor:
    """exp(-|error|² / σ²) for each world, with σ = width."""
    return torch.exp(squared(error) / -(width**2))


def squared(x: Tensor) -> Tensor:
    return x.square().sum(1) if x.ndim == 2 else x.square()


def choose(mask: Tensor, new: Tensor | float, old: Tensor) -> Tensor:
    """`new` in the worlds of `mask`. Masks, unlike lists of indices, never make a GPU wait for the host."""
    return torch.where(mask.view(-1, *[1] * (old.ndim - 1)), new, old)


class Task:
    """What the tasks share: the robot's controller, sensors, randomisation, pushes and the book-keeping.

    Every tensor attribute is state, and is saved in checkpoints.
    """

    weights: dict[str, tuple[float, float]]
    history: int  # frames that the actor sees, newest first
    actor_inputs: list[str]
    critic_inputs: list[str]  # besides the root's velocity and the actor's frame
    aid_inputs: list[str]  # for the critic
    privileged_inputs: list[str]  # besides the root's velocity
    action_gain: dict[str, float]  # with aids, by part of a joint's name

    def __init__(self, settings: Settings, num_envs: int, make_sim: Callable[..., Sim], device: torch.device) -> None:
        self.settings, self.num_envs, self.learner_device, self.dt = settings, num_envs, device, 1 / settings.rate

        def draw(limits: tuple[float, float], *shape: int) -> Tensor:
            return torch.empty(num_envs, *shape).uniform_(*limits)

        mass = torch.tensor(robot.MASS).float() * draw(settings.mass, 32)
        mass[:, 1 + robot.JOINTS.index("waist_pitch")] += draw(settings.payload)
        kp, kd = (torch.tensor(gain).float() * draw(settings.gain, 31) for gain in (robot.KP, robot.KD))
        worlds = Worlds(mass, kp, kd, draw(settings.friction))
        self.sim = make_sim(worlds, settings.physics_dt, round(self.dt / settings.physics_dt), device)
        self.device = self.sim.device
        self.kinematics = Kinematics().to(self.device)
        self.masses = nn.functional.pad(mass, (0, 8)).to(self.device)  # the paper's critic has 40
        self.lateness = draw(settings.delay, 1).to(self.device) / self.dt

        self.home, self.scale, self.kp, self.kd = map(self.tensor, (robot.HOME, robot.ACTION_SCALE, robot.KP, robot.KD))
        self.lower, self.upper = self.tensor(robot.LOWER), self.tensor(robot.UPPER)
        self.max_torque, self.max_speed = self.tensor(robot.TORQUE_LIMIT), self.tensor(robot.SPEED_LIMIT)
        gain = robot.per_joint(self.action_gain if settings.aids else {}, default=1.0)
        moved = np.flatnonzero(gain)
        self.gain, self.num_actions = self.tensor(np.diag(gain)[moved]), len(moved)
        self.terms = [name for name, (paper, _) in self.weights.items() if paper or settings.aids]
        self.term_weights = self.tensor([self.weights[name] for name in self.terms]).T

        self.layout = {
            "actor": self.actor_inputs * self.history,
            "critic": ["velocity", *self.actor_inputs, *self.critic_inputs, *(self.aid_inputs * settings.aids)],
            "privileged": ["velocity" if settings.aids else "world_velocity", *self.privileged_inputs],
        }
        self.scales, self.mirrors = {}, {}
        for group, names in self.layout.items():
            scales, index, sign = [], [], []
            for scale, _, image in map(INPUTS.__getitem__, names):
                index += [len(scales) + abs(i) - 1 for i in image]
                sign += [np.sign(i) for i in image]
                scales += [scale] * len(image)
            self.scales[group] = self.tensor(scales)
            self.mirrors[group] = torch.tensor(index, device=device), self.tensor(sign).to(device)
        self.mirrors["action"] = (
            torch.tensor(np.searchsorted(moved, robot.MIRROR_JOINT[moved]), device=device),
            self.tensor(robot.MIRROR_SIGN[moved]).to(device),
        )
        noise = [scale * noise for scale, noise, image in map(INPUTS.__getitem__, self.actor_inputs) for _ in image]
        self.noise, self.frame = self.tensor(noise) * settings.noise, slice(3, 3 + len(noise))
        self.proprioceptive = torch.zeros_like(self.scales["critic"], device=device)
        self.proprioceptive[self.frame] = 1

        self.qpos, self.qvel, self.frames = self.zeros(38), self.zeros(37), self.zeros(self.history * len(noise))
        self.action, self.earlier_action = self.zeros(31), self.zeros(31)  # as asked for, in the controller's units
        self.last_action, self.torque, self.acceleration = self.zeros(31), self.zeros(31), self.zeros(31)
        self.command, self.mean_error = self.zeros(3), self.zeros(3)
        self.steps, self.episode_return, self.stance_time = self.zeros(), self.zeros(), self.zeros()
        self.totals: dict[str, Any] = {}
        self.prepare()
        self.restart(torch.ones(num_envs, dtype=torch.bool, device=self.device))

    # ---- What each task fills in

    def prepare(self) -> None:
        """Make the task's own tables and state."""

    def save(self, run_dir: Path) -> None:
        """Keep what the task was made from."""

    def start(self, done: Tensor) -> tuple[Tensor, Tensor]:
        """Begin new episodes where `done`. Returns a first qpos and qvel for every world."""
        raise NotImplementedError

    def advance(self) -> None:
        """Move the command or the reference on by one step."""
        raise NotImplementedError

    def task_inputs(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def judge(self) -> tuple[dict[str, Tensor], dict[str, Tensor], Tensor, Tensor]:
        """The task's reward terms, its indicators, which worlds have failed, and which have nothing left to do."""
        raise NotImplementedError

    def features(self, frames: Tensor) -> Tensor:
        """The network's input, from the controller's."""
        return frames

    def controller_action(self, frames: Tensor, action: Tensor) -> Tensor:
        """The controller's action, from the network's: the joints' targets are home + scale * this."""
        return action @ self.gain

    # ---- One step

    def step(self, action: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        action = self.controller_action(self.frames, action.to(self.device)).nan_to_num().clamp(-MAX_ACTION, MAX_ACTION)
        applied = self.limit(action)
        # To first order, a target that comes late is a blend of the new one and the old one.
        target = self.home + self.scale * applied.lerp(self.last_action, self.lateness)
        asked_torque = self.kp * (self.home + self.scale * action - self.q) - self.kd * self.qd
        old_qd, old_feet = self.qd, self.world_feet
        qpos, qvel = self.sim.step(target)
        diverged = ~(qvel.abs().amax(1) + 0 * qpos.sum(1) < MAX_SPEED)  # NaN fails every comparison
        self.qpos, self.qvel = choose(diverged, self.qpos, qpos), choose(diverged, self.qvel, qvel)
        self.sense()
        self.steps = self.steps + 1
        self.last_action = self.limit(applied)
        self.acceleration = (self.qd - old_qd) / self.dt
        self.torque = (self.kp * (target - self.q) - self.kd * self.qd).clamp(-self.max_torque, self.max_torque)
        self.mean_error = self.mean_error.lerp(self.twist - self.command, self.dt / 0.1)

        terms, indicators, failed, finished = self.judge()
        change = action - self.action
        terms |= {
            "action_rate": squared(change),
            "action_smoothness": squared(change - self.action + self.earlier_action),
            "joint_velocity": squared(self.qd),
            "joint_acceleration": squared(self.acceleration),
            "torque": squared(self.torque),
            "power": (self.torque * self.qd).abs().sum(1),
            "position_limits": (self.q - self.q.clamp(self.lower, self.upper)).abs().sum(1),
            "velocity_limits": (self.qd.abs() - self.max_speed).relu().sum(1),
            "torque_limits": (asked_torque.abs() - self.max_torque).relu().sum(1),
            "foot_slide": ((self.world_feet - old_feet)[..., :2].norm(dim=2) * self.contact).sum(1) / self.dt,
            "feet_too_close": (0.16 - (self.feet[:, 0] - self.feet[:, 1]).norm(dim=1)).relu(),
        }
        self.action, self.earlier_action = action, self.action
        terminated = failed | diverged
        truncated = finished | (self.steps >= EPISODE_SECONDS * self.settings.rate)
        values = torch.stack([terms[name] for name in self.terms], dim=1)
        # Never negative, as in LimX's training, or falling at once would be the best policy.
        reward = (values @ self.term_weights[int(self.settings.aids)]).relu() * self.dt
        reward = reward - FALL_COST * self.settings.aids * terminated
        self.episode_return = self.episode_return + reward
        done = terminated | truncated
        self.record(values, indicators, done, terminated, diverged)

        self.advance()
        step = {"final": self.gather(self.inputs(), "critic"), "reward": reward}
        step |= {"terminated": terminated.float(), "truncated": truncated.float()}
        self.restart(done)
        obs = self.observe(send=False)
        sent = self.send(obs | step)
        return {name: sent[name] for name in obs}, {name: sent[name] for name in step}

    def limit(self, action: Tensor) -> Tensor:
        """The controller keeps the PD torque within 95 % of its limit, and feeds back the action so limited."""
        neutral, reach = self.q - self.home + self.kd / self.kp * self.qd, 0.95 * self.max_torque / self.kp
        return action.clamp((neutral - reach) / self.scale, (neutral + reach) / self.scale)

    def restart(self, done: Tensor) -> None:
        """Reset the worlds that are done, push a few, and read the sensors."""
        qpos, qvel = self.start(done)
        pushed = (self.uniform(0, PUSH_SECONDS) < self.dt) & ~done
        self.qpos, self.qvel = choose(done, qpos, self.qpos), choose(done, qvel, self.qvel)
        self.qvel[:, :2] += self.uniform(-self.settings.push, self.settings.push, 2) * pushed[:, None]
        self.sim.set_state(done | pushed, self.qpos, self.qvel)
        for name in ("action", "earlier_action", "last_action", "torque", "acceleration", "mean_error"):
            setattr(self, name, choose(done, 0.0, getattr(self, name)))
        for name in ("steps", "episode_return", "stance_time"):
            setattr(self, name, choose(done, 0.0, getattr(self, name)))
        self.sense()
        inputs = self.inputs()
        self.critic, self.privileged = self.gather(inputs, "critic"), self.gather(inputs, "privileged")
        frame = self.critic[:, self.frame]
        frame = frame + self.noise * torch.randn_like(frame)
        older = choose(done, frame[:, None], self.frames.view(self.num_envs, self.history, -1)[:, :-1])
        self.frames = torch.cat([frame, older.flatten(1)], dim=1)  # the controller starts with copies of one frame

    def sense(self) -> None:
        """Everything that follows from qpos and qvel. Vectors are in the base's frame."""
        self.q, self.qd, self.height, self.spin = self.qpos[:, 7:], self.qvel[:, 6:], self.qpos[:, 2], self.qvel[:, 3:6]
        self.rotation = self.kinematics.rotation(self.qpos[:, 3:7])
        self.up = self.rotation[:, 2]
        self.velocity = (self.qvel[:, None, :3] @ self.rotation)[:, 0]
        self.twist = torch.cat([self.velocity[:, :2], self.spin[:, 2:]], dim=1)  # what a command asks for
        feet = self.kinematics.feet(self.q)
        self.feet, self.clearance = feet[:, :, :3, 3], self.kinematics.clearance(feet, self.up, self.height)
        self.world_feet = self.qpos[:, None, :3] + self.feet @ self.rotation.mT
        self.contact = self.clearance < 0.002

    def inputs(self) -> dict[str, Tensor]:
        return self.task_inputs() | {
            "angular_velocity": self.spin,
            "gravity": -self.up,
            "command": self.command,
            "joint_position": self.q - self.home,
            "joint_velocity": self.qd,
            "last_action": self.last_action,
            "velocity": self.velocity,
            "world_velocity": self.qvel[:, :3],
            "height": self.qpos[:, 2:3],
            "mean_error": self.mean_error,
            "feet": self.feet.flatten(1),
            "clearance": self.clearance,
        }

    def gather(self, inputs: dict[str, Tensor], group: str) -> Tensor:
        return torch.cat([inputs[name] for name in self.layout[group]], dim=1) * self.scales[group]

    def observe(self, send: bool = True) -> dict[str, Tensor]:
        obs = {"actor": self.features(self.frames), "critic": self.critic, "privileged": self.privileged}
        return self.send(obs) if send else obs

    def send(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """To the learner's device, in one transfer."""
        if self.device.type == self.learner_device.type:
            return tensors
        flat = torch.cat([x.flatten() for x in tensors.values()]).pin_memory().to(self.learner_device, non_blocking=True)
        parts = flat.split([x.numel() for x in tensors.values()])
        return {name: part.view(x.shape) for (name, x), part in zip(tensors.items(), parts)}

    def mirror(self, name: str, x: Tensor) -> Tensor:
        index, sign = self.mirrors[name]
        return x.gather(-1, index.expand_as(x)) * sign

    # ---- Logging and saving

    def record(self, terms: Tensor, indicators: dict[str, Tensor], done: Tensor, fell: Tensor, diverged: Tensor) -> None:
        episode = torch.stack([done, self.episode_return, self.steps, ~fell]) * done
        for name, x in (indicators | {"terms": terms.T, "episode": episode, "diverged": diverged}).items():
            self.totals[name] = self.totals.get(name, 0) + x.sum(-1)
        self.totals["steps"] = self.totals.get("steps", 0) + self.num_envs

    def metrics(self) -> dict[str, Tensor]:
        """Rewards are per second, before clipping. Those of episodes are NaN if no episode has ended."""
        totals, self.totals = self.totals, {}
        steps, episode, diverged = totals.pop("steps"), totals.pop("episode"), totals.pop("diverged")
        rewards = self.term_weights * totals.pop("terms") / steps
        metrics = {name: total / steps for name, total in totals.items()}
        metrics |= {f"rewards/{name}": x for name, x in zip(self.terms, rewards[int(self.settings.aids)])}
        metrics |= zip(("charts/episodic_return", "charts/episodic_length", "charts/completed"), episode[1:] / episode[0])
        return metrics | {"charts/paper_reward": rewards[0].sum(), "charts/diverged_worlds": diverged}

    def state_dict(self) -> dict[str, Tensor]:
        return {name: x for name, x in vars(self).items() if isinstance(x, Tensor)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, x in state.items():
            setattr(self, name, x.to(getattr(self, name).device))
        self.sim.set_state(torch.ones_like(self.steps, dtype=torch.bool), self.qpos, self.qvel)

    def describe(self) -> dict[str, Any]:
        frame = {name: len(INPUTS[name][2]) for name in self.actor_inputs}
        return {"control_rate": self.settings.rate, "layout": {"frame": frame, "history": self.history}}

    def export(self, policy: nn.Module, file: IO[bytes] | Path) -> None:
        """`policy` maps obs["actor"] to an action."""
        task = self

        class Deployed(nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.policy = policy

            def forward(self, frames: Tensor) -> Tensor:
                action = self.policy(task.features(frames).to(task.learner_device))
                return task.controller_action(frames, action.to(task.device))

        with warnings.catch_warnings(action="ignore"):  # deprecated, but the newer exporter takes seconds a call
            names = {"input_names": ["obs"], "output_names": ["actions"]}
            batched = {"obs": {0: "batch"}, "actions": {0: "batch"}}
            torch.onnx.export(
                Deployed(), (self.frames[:1],), file, dynamo=False, opset_version=13, dynamic_axes=batched, **names
            )

    def tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(self.num_envs, *shape, device=self.device)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(self.num_envs, *shape, device=self.device).uniform_(low, high)


class Velocity(Task):
    """Walk at a commanded forward speed, sideways speed and yaw rate."""

    weights, history = VELOCITY_WEIGHTS, 5
    actor_inputs = ["angular_velocity", "gravity", "command", "joint_position", "joint_velocity", "last_action"]
    critic_inputs = ["joint_acceleration", "torque"]
    aid_inputs = ["height", "mean_error", "feet", "clearance", "stance_time"]
    privileged_inputs: list[str] = []
    action_gain = {"hip": 3.0, "knee": 3.0, "ankle": 3.0}

    def draw_command(self) -> Tensor:
        command = self.uniform(-1, 1, 3)
        command[:, 0] = 0.25 + 0.75 * command[:, 0]
        command[:, 1] *= 0.3
        return command * (self.uniform(0, 1, 1) > 0.1)  # one in ten says to stand

    def start(self, done: Tensor) -> tuple[Tensor, Tensor]:
        self.command = choose(done, self.draw_command(), self.command)
        qpos, qvel, half_yaw = self.zeros(38), self.zeros(37), self.uniform(-np.pi / 2, np.pi / 2)
        qpos[:, 2], qpos[:, 3], qpos[:, 6], qpos[:, 7:] = 0.91, half_yaw.cos(), half_yaw.sin(), self.home
        qvel[:, :6] = self.uniform(-0.1, 0.1, 6)
        return qpos, qvel

    def advance(self) -> None:
        due = self.steps % (COMMAND_SECONDS * self.settings.rate) == 0
        self.command = choose(due, self.draw_command(), self.command)

    def task_inputs(self) -> dict[str, Tensor]:
        return {"joint_acceleration": self.acceleration, "torque": self.torque, "stance_time": self.stance_time[:, None]}

    def judge(self) -> tuple[dict[str, Tensor], dict[str, Tensor], Tensor, Tensor]:
        error = self.twist - self.command
        self.stance_time = (self.stance_time + self.dt) * (self.contact[:, 0] ^ self.contact[:, 1])
        moving = self.command.norm(dim=1) > 0.1
        terms = {
            "planar_velocity": kernel(error[:, :2], 0.5),
            "yaw_rate": kernel(error[:, 2], 0.5),
            "base_height": kernel(self.height - robot.STANDING_HEIGHT, 0.1),
            "vertical_velocity": squared(self.velocity[:, 2]),
            "roll_pitch_rate": squared(self.spin[:, :2]),
            "default_pose": (self.q - self.home).abs().sum(1),
            "mean_velocity": kernel(self.mean_error[:, :2], 0.5),
            "mean_yaw_rate": kernel(self.mean_error[:, 2], 0.5),
            "alive": torch.ones_like(self.steps),
            "single_stance": self.stance_time.clamp(max=0.35) * moving,
            "foot_lift": ((self.clearance[:, 0] - self.clearance[:, 1]).abs() / 0.06).clamp(max=1) * moving,
            "tilt": squared(self.up[:, :2]),
        }
        indicators = {"errors/planar_velocity": error[:, :2].norm(dim=1), "errors/yaw_rate": error[:, 2].abs()}
        lowest, steepest = (0.65, 0.7) if self.settings.aids else (0.4, 1.3)
        fell = (self.height < lowest) | (self.up[:, 2] < np.cos(steepest))
        return terms, indicators, fell, torch.zeros_like(fell)


class Mimic(Task):
    """Follow motion clips. A row of the reference is 31 angles, 31 rates, height, roll, pitch, velocity and yaw rate."""

    weights, history = MIMIC_WEIGHTS, 1
    actor_inputs = ["angular_velocity", "gravity", "joint_position", "joint_velocity", "last_action"]
    actor_inputs += ["reference_position", "reference_velocity", "reference_base"]
    critic_inputs = ["height", "masses", "orientation", "command", "earlier_action"]
    aid_inputs = ["mean_error", "joint_error", "feet", "feet_error", "clearance", "clearance_error"]
    privileged_inputs = ["orientation"]
    action_gain = {"hip": 2.0, "knee": 2.0, "ankle": 3.0, "waist": 2.0, "head": 0.0, "wrist": 0.0}

    def __init__(self, settings: Settings, *args: Any, clips: list[Clip]) -> None:
        self.clips = clips
        super().__init__(settings, *args)

    def references(self) -> list[np.ndarray]:
        return [reference_rows(clip, self.settings.rate) for clip in self.clips]

    def prepare(self) -> None:
        """All clips go into one table, cut into bins that remember how often the robot fails in them."""
        tables = [self.tensor(rows) for rows in self.references()]
        rows, lengths = torch.cat(tables), torch.tensor([len(table) for table in tables], device=self.device)
        roll, pitch = rows[:, 63], rows[:, 64]
        up = self.kinematics.rotation(quaternion_from_tilt(roll, pitch, 0 * roll))[:, 2]
        feet = self.kinematics.feet(rows[:, :31])
        last = (lengths.cumsum(0) - 1).repeat_interleave(lengths)
        length = lengths.repeat_interleave(lengths)
        self.table = {"row": rows, "up": up, "feet": level(feet[:, :, :3, 3], up), "last": last, "first": last - length + 1}
        self.table["clearance"] = self.kinematics.clearance(feet, up, rows[:, 62])
        share = (length * 1.0) ** -0.5  # a short clip gets more starts than its length would earn it
        self.prior = nn.functional.pad(share, (0, -len(rows) % BIN)).view(-1, BIN).sum(1) / share.sum()
        self.failures, self.index = torch.zeros_like(self.prior), self.zeros().long()

    def draw_index(self) -> Tensor:
        """A row a little before a bin, which is drawn from the recent failures or from everywhere."""
        chance = (1 - HARD_STARTS) * self.prior + HARD_STARTS * self.failures / (self.failures.sum() + 1e-9)
        total = chance.cumsum(0)
        index = torch.searchsorted(total, self.uniform(0, 1) * total[-1]) * BIN + self.uniform(0, BIN).long()
        index = index.clamp(max=len(self.table["row"]) - 1)
        return (index - (self.uniform(0.2, 1.6) / self.dt).long()).maximum(self.table["first"][index])

    def start(self, done: Tensor) -> tuple[Tensor, Tensor]:
        self.index = choose(done, self.draw_index(), self.index)
        row = self.table["row"][self.index]
        quaternion = quaternion_from_tilt(row[:, 63], row[:, 64], self.uniform(-np.pi, np.pi))
        velocity = (self.kinematics.rotation(quaternion) @ row[:, 65:68, None])[..., 0]
        qpos = torch.cat([self.zeros(2), row[:, 62:63] + 0.005, quaternion, row[:, :31]], dim=1)
        return qpos, torch.cat([velocity, self.zeros(2), row[:, 68:], row[:, 31:62]], dim=1)

    def advance(self) -> None:
        self.index = self.next_index()

    def next_index(self) -> Tensor:
        return (self.index + 1).minimum(self.table["last"][self.index])

    def task_inputs(self) -> dict[str, Tensor]:
        index = self.next_index()  # the policy sees the row that its step should reach
        row, feet, clearance = (self.table[name][index] for name in ("row", "feet", "clearance"))
        self.command = torch.cat([row[:, 65:67], row[:, 68:]], dim=1)
        return {
            "reference_position": row[:, :31],
            "reference_velocity": row[:, 31:62],
            "reference_base": row[:, 62:],
            "masses": self.masses,
            "orientation": self.rotation[:, :, :2].flatten(1),
            "earlier_action": self.earlier_action,
            "joint_error": self.q - row[:, :31],
            "feet_error": (level(self.feet, self.up) - feet).flatten(1),
            "clearance_error": self.clearance - clearance,
        }

    def judge(self) -> tuple[dict[str, Tensor], dict[str, Tensor], Tensor, Tensor]:
        index = self.next_index()
        row, up, feet, clearance, last = (self.table[name][index] for name in ("row", "up", "feet", "clearance", "last"))
        joint_error, height_error, own_feet = self.q - row[:, :31], self.height - row[:, 62], level(self.feet, self.up)
        distance_error = (own_feet[:, 0] - own_feet[:, 1]).norm(dim=1) - (feet[:, 0] - feet[:, 1]).norm(dim=1)
        terms = {
            "joint_position": kernel(joint_error, 0.7),
            "feet_distance": kernel(distance_error, 0.1),
            "waist_pitch": kernel(joint_error[:, 12:15], 3),
            "feet_position": kernel((own_feet - feet).flatten(1), 0.15),
            "feet_clearance": kernel(self.clearance - clearance, 0.06),
            "tilt": kernel(self.up - up, 0.2),
            "base_height": kernel(height_error, 0.06),
            "mean_velocity": kernel(self.mean_error[:, :2], 0.35),
            "mean_yaw_rate": kernel(self.mean_error[:, 2], 0.6),
        }
        indicators = {
            "errors/joint_position": joint_error.abs().mean(1),
            "errors/feet_distance": distance_error.abs(),
            "errors/waist_pitch": joint_error[:, 14].abs(),
        }
        lost = (height_error.abs() > 0.25) | ((self.up * up).sum(1) < np.cos(0.8))
        lost |= (self.clearance - clearance).abs().amax(1) > 0.25
        self.failures = (0.999 * self.failures).index_add(0, index // BIN, lost.float())
        return terms, indicators, lost, index == last

    def feedforward(self, frames: Tensor) -> Tensor:
        """The action under which a weightless joint would follow the reference."""
        return (frames[:, 99:130] + self.kd / self.kp * frames[:, 130:161] - self.home) / self.scale

    def features(self, frames: Tensor) -> Tensor:
        """With aids, the joints and the last action are measured from the reference: errors are small, poses large."""
        if not self.settings.aids:
            return frames
        reference = [frames[:, 99:130] - self.home, 0.05 * frames[:, 130:161], self.feedforward(frames)]
        return torch.cat([frames[:, :6], frames[:, 6:99] - torch.cat(reference, dim=1), frames[:, 99:]], dim=1)

    def controller_action(self, frames: Tensor, action: Tensor) -> Tensor:
        return action @ self.gain + self.feedforward(frames) if self.settings.aids else action

    def save(self, run_dir: Path) -> None:
        save_clips(self.clips, run_dir / "clips.npz")


def make_env(
    task: str, preset: str, sim: str, num_envs: int, device: torch.device, resume: Path | None = None, **motions: Any
) -> Task:
    """`motions` are the arguments of oli.motions.load_motions. A resumed run takes the clips that it saved."""
    arguments = PRESETS[preset], num_envs, partial(make_sim, sim), device
    if task == "mimic":
        return Mimic(*arguments, clips=read_clips(resume / "clips.npz") if resume else load_motions(**motions))
    if any(value is not None for value in motions.values()):
        raise InputError("--motions, --motion-fps and --joint-map are for imitation; add --task mimic")
    return Velocity(*arguments)
