"""The PvP paper's two tasks for the LimX Oli, in torch, on either simulator: inputs, rewards and resets.

The paper preset follows the paper as far as we know it; docs/methods.md lists our readings. The quick preset adds
"aids", so as to learn in minutes: shaped rewards, and inputs and actions that are easier to learn with. Read
Task.step first, and then Velocity.

This is all that a script needs of an environment, so anything that has it can take Oli's place:

    env = make_env(...)       draws from torch's global generator, and resets its worlds by itself
    env.num_actions
    obs = env.observe()       "actor", "critic" and "privileged", each [worlds, width]. "critic" starts with the
                              root's velocity, and env.proprioceptive marks its entries that the controller has too
    obs, step = env.step(a)   step has "reward", "terminated" and "truncated" [worlds], and "final", the critic's
                              input before any reset
    env.mirror(name, x)       an input or "action" as it would be with left and right swapped
    env.metrics()             figures to log, since the last call
    env.state_dict(), env.load_state_dict(state)
    env.describe()            what a policy depends on, for args.json; env.save(folder) keeps the rest
    env.export(policy, file)  the policy as ONNX, as the robot's controller calls it
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn

from oli import InputError, robot
from oli.deploy import write_onnx
from oli.inputs import Layout
from oli.kinematics import Kinematics, level, quaternion_from_tilt
from oli.motions import Clip, load_motions, read_clips, reference_rows, save_clips
from oli.reference import ANGLES, BASE, HEIGHT, PITCH, RATES, ROLL, VELOCITY, YAW_RATE, Reference
from oli.sim import Sim, Worlds, make_sim

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Settings:
    rate: int  # control steps a second
    physics_dt: float
    aids: bool
    noise: float  # multiplies LimX's sensor noise
    push: float  # m/s along x and y at most, about every PUSH_SECONDS
    # Each world draws these once, uniformly.
    mass: tuple[float, float] = (0.92, 1.08)  # factor on each link
    gain: tuple[float, float] = (0.9, 1.1)  # factor on each kp and kd
    payload: tuple[float, float] = (-2.0, 5.0)  # kg on the torso
    friction: tuple[float, float] = (0.4, 1.2)
    delay: tuple[float, float] = (0.0, 0.0)  # seconds, less than one control step


PRESETS = {
    ("quick", "velocity"): Settings(rate=50, physics_dt=0.01, aids=True, noise=0.25, push=0.5, delay=(0.0, 0.015)),
    ("quick", "mimic"): Settings(rate=50, physics_dt=0.01, aids=True, noise=0.2, push=0.2, delay=(0.0, 0.008)),
    ("paper", "velocity"): Settings(rate=100, physics_dt=0.002, aids=False, noise=1.0, push=0.75),
    ("paper", "mimic"): Settings(rate=100, physics_dt=0.002, aids=False, noise=1.0, push=0.5),
}
EPISODE_SECONDS, COMMAND_SECONDS, PUSH_SECONDS, STRIDE_SECONDS = 20, 10, 6, 0.64
COMMAND_RANGE = np.array([(-0.5, -0.3, -1.0), (1.0, 0.3, 1.0)])  # vx, vy and yaw rate: least, most
MAX_ACTION = 100.0  # the controller's clip
MAX_SPEED = 200.0  # rad/s or m/s, beyond which a world has diverged
JOINTS, WAIST = len(robot.JOINTS), slice(12, 15)  # the waist's are yaw, roll and pitch
QPOS, QVEL = 7 + JOINTS, 6 + JOINTS  # as in MuJoCo: the base's position and quaternion, or velocities; then the joints

# A step's reward is its duration times the weighted sum, or 0 if that is negative; with aids, a fall costs extra.
# A term is shaping if the paper gives it no weight.
# fmt: off
VELOCITY_WEIGHTS = {  #    paper    quick
    "planar_velocity":    (1.0,     0.0),
    "yaw_rate":           (0.5,     0.0),
    "base_height":        (0.5,     0.5),
    "vertical_velocity":  (-2e-3,   -3e-3),
    "roll_pitch_rate":    (-0.15,   -0.2),
    "action_smoothness":  (-2.5e-3, -0.28),
    "joint_velocity":     (-1e-3,   -1.5e-3),
    "joint_acceleration": (-5e-7,   -7e-7),
    "default_pose":       (-0.1,    -0.15),
    "power":              (-2.5e-7, -4e-7),
    "torque":             (-4e-7,   -6e-7),
    "position_limits":    (-0.2,    -0.3),
    "velocity_limits":    (-0.025,  -0.04),
    "mean_velocity":      (0.0,     4.5),  # over 0.1 s: exploration noise swamps the instantaneous velocities
    "mean_yaw_rate":      (0.0,     2.5),
    "drift":              (0.0,     -3.5),  # the same errors over 0.5 s, in which the gait's sway cancels
    "alive":              (0.0,     1.5),
    "gait":               (0.0,     6.0),  # without it a short run shuffles, and never takes a step
    "foot_slide":         (0.0,     -0.3),
    "narrow_stance":      (0.0,     -30.0),  # the simulated legs pass through each other, and the real ones do not
    "tilt":               (0.0,     -3.0),
}
MIMIC_WEIGHTS = {  #       paper    quick
    "joint_position":     (2.0,     2.0),
    "feet_distance":      (0.5,     0.2),
    "waist_pitch":        (0.5,     0.5),
    "action_rate":        (-1e-3,   -3e-3),
    "joint_velocity":     (-5e-4,   0.0),
    "joint_acceleration": (-1e-7,   -1e-7),
    "torque":             (-1e-5,   -2e-6),
    "position_limits":    (-1.0,    -1.0),
    "torque_limits":      (-0.01,   -0.002),
    "velocity_limits":    (-0.2,    -0.2),
    "feet_position":      (0.0,     1.0),
    "feet_clearance":     (0.0,     1.0),
    "footfall":           (0.0,     2.0),
    "tilt":               (0.0,     1.0),
    "base_height":        (0.0,     0.5),
    "mean_velocity":      (0.0,     2.0),  # the paper's terms do not ask the robot to go anywhere
    "mean_yaw_rate":      (0.0,     0.7),
    "foot_slide":         (0.0,     -0.2),
    "feet_too_close":     (0.0,     -10.0),
}
# fmt: on


def squared(x: Tensor) -> Tensor:
    return x.square().sum(1) if x.ndim == 2 else x.square()


def kernel(error: Tensor, sigma: float) -> Tensor:
    return torch.exp(squared(error) / -(sigma**2))


def choose(mask: Tensor, new: Tensor | float, old: Tensor) -> Tensor:
    """`new` in the worlds of `mask`. A mask, unlike a list of indices, never makes the host wait for a GPU."""
    return torch.where(mask.view(-1, *[1] * (old.ndim - 1)), new, old)


class Task:
    """What the tasks share: the robot's controller, sensors, randomisation, pushes and book-keeping."""

    weights: dict[str, tuple[float, float]]
    ramps: dict[str, float]  # with aids, these weights grow as the square of `age`, for this many seconds
    history: int  # frames that the controller keeps, newest first
    actor_inputs: list[str]  # one such frame
    critic_inputs: list[str]  # besides the root's velocity and the actor's frame
    privileged_inputs: list[str]  # besides the root's velocity
    # With aids, these take their place. The networks then move and see only the joints that have a gain.
    aided_actor_inputs: list[str]
    aided_critic_inputs: list[str]
    action_gain: dict[str, float]
    fall_cost: float
    per_episode = "action earlier_action last_action torque acceleration mean_error drift steps episode_return".split()
    state = [*per_episode, "qpos", "qvel", "command", "frames", "age"]  # what a checkpoint holds

    def __init__(self, settings: Settings, num_envs: int, make_sim: Callable[..., Sim], device: torch.device) -> None:
        self.settings, self.aids, self.num_envs, self.dt = settings, settings.aids, num_envs, 1 / settings.rate

        # Each world's own robot
        def draw(limits: tuple[float, float], *shape: int) -> Tensor:
            return torch.empty(num_envs, *shape).uniform_(*limits)

        mass = torch.tensor(robot.MASS).float() * draw(settings.mass, 1 + JOINTS)  # the base, then each joint's link
        mass[:, 1 + robot.JOINTS.index("waist_pitch")] += draw(settings.payload)
        kp, kd = (torch.tensor(gain).float() * draw(settings.gain, JOINTS) for gain in (robot.KP, robot.KD))
        worlds = Worlds(mass, kp, kd, draw(settings.friction))
        self.sim = make_sim(worlds, settings.physics_dt, round(self.dt / settings.physics_dt), device)
        self.device, self.learner_device = self.sim.device, device
        self.kinematics = Kinematics().to(self.device)
        self.masses = nn.functional.pad(mass, (0, 8)).to(self.device)  # the paper's critic has 40
        self.lateness = draw(settings.delay, 1).to(self.device) / self.dt

        # The robot's figures, and the rewards' weights
        self.home, self.scale, self.kp, self.kd = map(self.tensor, (robot.HOME, robot.ACTION_SCALE, robot.KP, robot.KD))
        self.lower, self.upper = self.tensor(robot.LOWER), self.tensor(robot.UPPER)
        self.max_torque, self.max_speed = self.tensor(robot.TORQUE_LIMIT), self.tensor(robot.SPEED_LIMIT)
        self.terms = [name for name, (paper, _) in self.weights.items() if paper or self.aids]
        self.paper_weights, self.quick_weights = self.tensor([self.weights[name] for name in self.terms]).T
        self.ramp_seconds = self.tensor([self.ramps.get(name, self.dt) for name in self.terms])
        self.age = self.tensor(0)  # the seconds that each world has simulated

        # What the networks move and see
        gain = robot.per_joint(self.action_gain) if self.aids else np.ones(JOINTS)
        self.action_map, self.num_actions = self.tensor(np.diag(gain)[gain > 0]), int(np.count_nonzero(gain))
        critic_inputs = self.aided_critic_inputs if self.aids else self.critic_inputs
        groups = {
            "actor": self.aided_actor_inputs if self.aids else self.actor_inputs * self.history,
            "critic": ["velocity", *self.actor_inputs, *critic_inputs],
            "privileged": ["velocity" if self.aids else "world_velocity", *self.privileged_inputs],
            "action": ["last_action"],
        }
        self.frame = Layout(self.actor_inputs, np.ones(JOINTS), self.device)
        self.layouts = {group: Layout(names, gain > 0, self.device) for group, names in groups.items()}
        self.mirrors = {group: torch.tensor(np.array(x.mirror), device=device) for group, x in self.layouts.items()}
        self.proprioceptive = torch.tensor(np.isin(self.layouts["critic"].entries, self.actor_inputs), device=device)

        # The state
        self.qpos, self.qvel, self.command = self.zeros(QPOS), self.zeros(QVEL), self.zeros(3)
        self.frames = self.zeros(self.history * sum(self.frame.widths))
        self.action, self.earlier_action = self.zeros(JOINTS), self.zeros(JOINTS)  # the last two that were asked for
        self.last_action = self.zeros(JOINTS)  # as the controller feeds it back: within the torque limits
        self.torque, self.acceleration = self.zeros(JOINTS), self.zeros(JOINTS)
        self.mean_error, self.drift = self.zeros(3), self.zeros(3)  # twist less command, averaged over 0.1 and 0.5 s
        self.steps, self.episode_return = self.zeros(), self.zeros()
        self.totals: dict[str, Any] = {}
        self.prepare()
        self.everywhere = torch.ones(num_envs, dtype=torch.bool, device=self.device)
        self.restart(self.everywhere)

    # ---- What each task fills in

    def prepare(self) -> None:
        """Make the task's own tables and state."""

    def start(self, done: Tensor) -> tuple[Tensor, Tensor]:
        """Begin new episodes where `done`. Returns a first qpos and qvel for every world."""
        raise NotImplementedError

    def advance(self) -> None:
        """Move the command or the reference on by one step."""

    def task_inputs(self) -> Tensors:
        """Those of oli.inputs.INPUTS that only this task has."""
        raise NotImplementedError

    def assess(self) -> tuple[Tensors, Tensors, Tensor, Tensor]:
        """The task's reward terms, its indicators, which worlds have failed, and which have nothing left to do."""
        raise NotImplementedError

    def aided_input(self, frames: Tensor) -> Tensor:
        """The network's input, from the controller's alone. This and the next are exported with the policy."""
        raise NotImplementedError

    def feedforward(self, frames: Tensor) -> Tensor:
        """What is added to the network's action."""
        raise NotImplementedError

    def save(self, run_dir: Path) -> None:
        """Keep the files that the task was made from."""

    # ---- One step

    def step(self, action: Tensor) -> tuple[Tensors, Tensors]:
        # The network's action -> the controller's -> within the torque limits -> joint targets -> physics
        action = self.controller_action(self.frames, action).nan_to_num().clamp(-MAX_ACTION, MAX_ACTION)
        applied = self.limit(action)
        target = self.home + self.scale * applied.lerp(self.last_action, self.lateness)  # a delay, to first order
        asked_torque = self.kp * (self.home + self.scale * action - self.q) - self.kd * self.qd
        old_qd, old_feet = self.qd, self.world_feet
        qpos, qvel = self.sim.step(target)
        diverged = ~((qvel.abs().amax(1) < MAX_SPEED) & qpos.sum(1).isfinite())
        self.qpos, self.qvel = choose(diverged, self.qpos, qpos), choose(diverged, self.qvel, qvel)
        self.sense()
        self.steps, self.age = self.steps + 1, self.age + self.dt
        self.last_action = self.limit(applied)  # the controller goes on limiting it as the joints move
        self.acceleration = (self.qd - old_qd) / self.dt
        self.torque = (self.kp * (target - self.q) - self.kd * self.qd).clamp(-self.max_torque, self.max_torque)
        self.mean_error = self.mean_error.lerp(self.twist - self.command, self.dt / 0.1)
        self.drift = self.drift.lerp(self.mean_error, self.dt / 0.5)

        # The reward
        terms, indicators, failed, finished = self.assess()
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
        }
        self.action, self.earlier_action = action, self.action
        terminated, truncated = failed | diverged, finished | (self.steps >= EPISODE_SECONDS * self.settings.rate)
        values = torch.stack([terms[name] for name in self.terms], dim=1)
        # The sum is never negative, as in LimX's training, or falling at once would be the best policy.
        reward = (values @ self.term_weights()).relu() * self.dt - self.fall_cost * self.aids * terminated
        self.episode_return = self.episode_return + reward
        self.record(values, indicators, terminated | truncated, terminated, diverged)

        # The next inputs
        self.advance()
        step = {"reward": reward, "terminated": terminated.float(), "truncated": truncated.float()}
        step["final"] = self.layouts["critic"].join(self.inputs())
        self.restart(terminated | truncated)
        sent = self.send(self.obs | step)
        return {name: sent[name] for name in self.obs}, {name: sent[name] for name in step}

    def network_input(self, frames: Tensor) -> Tensor:
        return self.aided_input(frames) if self.aids else frames

    def controller_action(self, frames: Tensor, action: Tensor) -> Tensor:
        """From the network's action. The joints' targets are home + scale * this."""
        action = action.to(self.device)
        return action @ self.action_map + self.feedforward(frames) if self.aids else action

    def limit(self, action: Tensor) -> Tensor:
        """The controller keeps the PD torque within 95 % of its limit, and feeds back the action so limited."""
        neutral, reach = self.q - self.home + self.kd / self.kp * self.qd, 0.95 * self.max_torque / self.kp
        return action.clamp((neutral - reach) / self.scale, (neutral + reach) / self.scale)

    def term_weights(self) -> Tensor:
        if not self.aids:
            return self.paper_weights
        return self.quick_weights * (self.age / self.ramp_seconds).clamp(max=1) ** 2

    def restart(self, done: Tensor) -> None:
        """The end of every step: reset the worlds that are done, push a few, and read the sensors of all."""
        qpos, qvel = self.start(done)
        pushed = (self.uniform(0, PUSH_SECONDS) < self.dt) & ~done
        self.qpos, self.qvel = choose(done, qpos, self.qpos), choose(done, qvel, self.qvel)
        self.qvel[:, :2] += self.uniform(-self.settings.push, self.settings.push, 2) * pushed[:, None]
        self.sim.set_state(done | pushed, self.qpos, self.qvel)
        for name in self.per_episode:
            setattr(self, name, choose(done, 0.0, getattr(self, name)))
        self.sense()
        inputs = self.inputs()
        frame = self.frame.join(inputs)
        frame = frame + self.settings.noise * self.frame.noise * torch.randn_like(frame)
        older = choose(done, frame[:, None], self.frames.view(self.num_envs, self.history, -1)[:, :-1])
        self.frames = torch.cat([frame, older.flatten(1)], dim=1)  # the controller starts with copies of one frame
        self.look(inputs)

    def sense(self) -> None:
        """Everything that follows from qpos and qvel. Vectors are in the base's frame."""
        self.q, self.qd = self.qpos[:, 7:], self.qvel[:, 6:]  # the joints' angles and rates
        self.height, self.spin = self.qpos[:, 2], self.qvel[:, 3:6]  # spin is the angular velocity
        self.rotation = self.kinematics.rotation(self.qpos[:, 3:7])
        self.up = self.rotation[:, 2]  # the opposite of gravity's direction
        self.velocity = (self.qvel[:, None, :3] @ self.rotation)[:, 0]
        self.twist = torch.cat([self.velocity[:, :2], self.spin[:, 2:]], dim=1)  # vx, vy and yaw rate, as in a command
        self.foot_poses = self.kinematics.feet(self.q)  # [worlds, 2, 4, 4], the left first
        self.feet = self.foot_poses[:, :, :3, 3]
        self.clearance = self.kinematics.clearance(self.foot_poses, self.up, self.height)  # of each sole over the floor
        self.world_feet, self.contact = self.qpos[:, None, :3] + self.feet @ self.rotation.mT, self.clearance < 0.002

    def inputs(self) -> Tensors:
        return self.task_inputs() | {
            "angular_velocity": self.spin,
            "gravity": -self.up,
            "command": self.command,
            "joint_position": self.q - self.home,
            "joint_velocity": self.qd,
            "last_action": self.last_action,
            "earlier_action": self.earlier_action,
            "velocity": self.velocity,
            "world_velocity": self.qvel[:, :3],
            "height": self.qpos[:, 2:3],
            "mean_error": self.mean_error,
            "feet": self.feet.flatten(1),
            "clearance": self.clearance,
        }

    def look(self, inputs: Tensors) -> None:
        """Only the actor's input comes through the noisy frames."""
        self.obs = {group: self.layouts[group].join(inputs) for group in ("critic", "privileged")}
        self.obs["actor"] = self.network_input(self.frames)

    def observe(self) -> Tensors:
        return self.send(self.obs)

    def send(self, tensors: Tensors) -> Tensors:
        """To the learner's device, in one transfer."""
        if self.device.type == self.learner_device.type:
            return tensors
        flat = torch.cat([x.flatten() for x in tensors.values()]).pin_memory()
        parts = flat.to(self.learner_device, non_blocking=True).split([x.numel() for x in tensors.values()])
        return {name: part.view(x.shape) for (name, x), part in zip(tensors.items(), parts)}

    def mirror(self, name: str, x: Tensor) -> Tensor:
        index, sign = self.mirrors[name]
        return x.gather(-1, index.expand_as(x)) * sign.float()

    # ---- Logging and saving

    def record(self, terms: Tensor, indicators: Tensors, done: Tensor, fell: Tensor, diverged: Tensor) -> None:
        episode = torch.stack([done, self.episode_return, self.steps, ~fell]) * done
        for name, x in (indicators | {"terms": terms.T, "episode": episode, "diverged": diverged}).items():
            self.totals[name] = self.totals.get(name, 0) + x.sum(-1)
        self.totals["steps"] = self.totals.get("steps", 0) + self.num_envs

    def metrics(self) -> dict[str, float]:
        """Rewards are per second, before clipping."""
        totals, self.totals = self.totals, {}
        steps, (episodes, *episode) = totals.pop("steps"), totals.pop("episode").tolist()
        terms, metrics = totals.pop("terms") / steps, {"charts/diverged_worlds": totals.pop("diverged").item()}
        metrics |= {name: total.item() / steps for name, total in totals.items()}
        metrics |= {f"rewards/{name}": x for name, x in zip(self.terms, (terms * self.term_weights()).tolist())}
        metrics["charts/paper_reward"] = (terms @ self.paper_weights).item()
        if episodes:
            names = ("episodic_return", "episodic_length", "completed")
            metrics |= {f"charts/{name}": total / episodes for name, total in zip(names, episode)}
        return metrics

    def state_dict(self) -> Tensors:
        return {name: getattr(self, name) for name in self.state}

    def load_state_dict(self, state: Tensors) -> None:
        for name in self.state:
            setattr(self, name, state[name].to(self.device))
        self.sense()
        self.sim.set_state(self.everywhere, self.qpos, self.qvel)
        self.look(self.inputs())

    def describe(self) -> dict[str, Any]:
        layout = {"frame": dict(zip(self.frame.names, self.frame.widths)), "history": self.history}
        networks = {group: f"{len(x.keep)} of {', '.join(x.names)}" for group, x in self.layouts.items()}
        return {"control_rate": self.settings.rate, "layout": layout, "networks": networks}

    def export(self, policy: nn.Module, file: IO[bytes]) -> None:
        """`policy` maps obs["actor"] to an action."""

        def control(frames: Tensor) -> Tensor:
            return self.controller_action(frames, policy(self.network_input(frames).to(self.learner_device)))

        write_onnx(control, policy, self.frames[:1].clone(), file)

    def tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(self.num_envs, *shape, device=self.device)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(self.num_envs, *shape, device=self.device).uniform_(low, high)


class Velocity(Task):
    """Walk at a commanded forward speed, sideways speed and yaw rate.

    With aids there is a gait clock. The controller has no input for one, but it feeds back the last action. So the
    wrists' targets go round a circle, one degree in radius, once a stride, and their last action tells the time.
    """

    weights, history = VELOCITY_WEIGHTS, 5
    # Learn to step, then to steer, then to be smooth. Asked for all at once, the robot stands and leans.
    ramps = {"mean_yaw_rate": 25, "mean_velocity": 35, "drift": 55, "action_smoothness": 520}
    actor_inputs = ["angular_velocity", "gravity", "command", "joint_position", "joint_velocity", "last_action"]
    critic_inputs = ["joint_acceleration", "torque"]
    privileged_inputs: list[str] = []
    aided_actor_inputs = [*actor_inputs, *actor_inputs, "clock"]  # the frames of now and of two steps ago
    aided_critic_inputs = ["height", "mean_error", "drift", "feet", "clearance", "clock", "earlier_action"]
    action_gain = {"hip": 3.0, "knee": 3.0, "ankle": 3.0}
    fall_cost = 1.0

    def prepare(self) -> None:
        angle = 2 * np.pi * self.dt / STRIDE_SECONDS
        self.tick = self.tensor([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        self.dial = self.tensor(np.array([robot.per_joint({"wrist_yaw": 0.05}), robot.per_joint({"wrist_roll": 0.05})]))
        self.least, self.most = self.tensor(COMMAND_RANGE)

    def clock(self, last_action: Tensor) -> Tensor:
        """The cosine and sine of the gait's phase. The 1e-8 starts it, when the last action is still zero."""
        return nn.functional.normalize(last_action @ self.dial.T + 1e-8)

    def aided_input(self, frames: Tensor) -> Tensor:
        newest, _, earlier, *_ = frames.split(sum(self.frame.widths), dim=1)
        return self.layouts["actor"].select([newest, earlier, self.clock(newest[:, self.frame.at["last_action"]])])

    def feedforward(self, frames: Tensor) -> Tensor:
        return self.clock(frames[:, self.frame.at["last_action"]]) @ self.tick @ self.dial

    def draw_command(self) -> Tensor:
        return self.least.lerp(self.most, self.uniform(0, 1, 3)) * (self.uniform(0, 1, 1) > 0.1)  # or stand still

    def start(self, done: Tensor) -> tuple[Tensor, Tensor]:
        self.command = choose(done, self.draw_command(), self.command)
        qpos, qvel, half_yaw = self.zeros(QPOS), self.zeros(QVEL), self.uniform(-np.pi / 2, np.pi / 2)
        qpos[:, 2], qpos[:, 3], qpos[:, 6], qpos[:, 7:] = 0.91, half_yaw.cos(), half_yaw.sin(), self.home
        qvel[:, :6] = self.uniform(-0.1, 0.1, 6)
        return qpos, qvel

    def advance(self) -> None:
        due = self.steps % (COMMAND_SECONDS * self.settings.rate) == 0
        self.command = choose(due, self.draw_command(), self.command)

    def task_inputs(self) -> Tensors:
        clock = self.clock(self.last_action)
        return {"joint_acceleration": self.acceleration, "torque": self.torque, "drift": self.drift, "clock": clock}

    def assess(self) -> tuple[Tensors, Tensors, Tensor, Tensor]:
        error = self.twist - self.command
        # The clock's sine says which foot should be up. 3 cm earn the whole reward, but only towards mid-swing, so
        # that a jerk gains nothing over a smooth step.
        beat, left_lift = self.clock(self.last_action)[:, 1], (self.clearance[:, 0] - self.clearance[:, 1]) / 0.03
        stepping = (left_lift * beat.sign()).minimum(1.5 * beat.abs()).clamp(-1, 1)
        terms = {
            "planar_velocity": kernel(error[:, :2], 0.5),
            "yaw_rate": kernel(error[:, 2], 0.5),
            "base_height": kernel(self.height - robot.STANDING_HEIGHT, 0.1),
            "vertical_velocity": squared(self.velocity[:, 2]),
            "roll_pitch_rate": squared(self.spin[:, :2]),
            "default_pose": (self.q - self.home).abs().sum(1),
            "mean_velocity": kernel(self.mean_error[:, :2], 0.4),
            "mean_yaw_rate": kernel(self.mean_error[:, 2], 0.5),
            "drift": self.drift.abs().sum(1),
            "alive": torch.ones_like(self.steps),
            "gait": stepping * self.command.any(1),
            "narrow_stance": (0.08 - self.kinematics.gap(self.foot_poses)).relu(),
            "tilt": squared(self.up[:, :2]),
        }
        indicators = {"errors/planar_velocity": error[:, :2].norm(dim=1), "errors/yaw_rate": error[:, 2].abs()}
        lowest, steepest = (0.65, 0.7) if self.aids else (0.4, 1.3)
        fell = (self.height < lowest) | (self.up[:, 2] < np.cos(steepest))
        return terms, indicators, fell, torch.zeros_like(fell)


class Mimic(Task):
    """Follow motion clips. Each world is at one row of the reference, and sees the row that its step should reach.

    With aids, the network corrects the reference's own targets, and sees errors rather than poses.
    """

    weights, history = MIMIC_WEIGHTS, 1
    ramps = {"action_rate": 300}
    actor_inputs = ["angular_velocity", "gravity", "joint_position", "joint_velocity", "last_action"]
    actor_inputs += ["reference_position", "reference_velocity", "reference_base"]
    critic_inputs = ["height", "masses", "orientation", "command", "earlier_action"]
    privileged_inputs = ["orientation"]
    state = [*Task.state, "index", "failures"]
    aided_actor_inputs = [*actor_inputs, "feet", "feet_error", "clearance", "odometry"]
    aided_critic_inputs = ["height", "mean_error", "joint_error", "feet", "feet_error", "clearance", "clearance_error"]
    action_gain = {"hip": 2.5, "knee": 2.5, "ankle": 3.0, "waist": 2.0, "shoulder": 1.0, "elbow": 1.0}
    fall_cost = 2.0

    def __init__(self, settings: Settings, *args: Any, clips: list[Clip]) -> None:
        self.clips = clips
        super().__init__(settings, *args)

    def references(self) -> list[np.ndarray]:
        return [reference_rows(clip, self.settings.rate) for clip in self.clips]

    def prepare(self) -> None:
        self.reference = Reference(self.references(), self.settings.rate, self.kinematics, self.device)
        self.failures, self.index = torch.zeros_like(self.reference.prior), self.zeros().long()

    def feedforward(self, frames: Tensor) -> Tensor:
        """The action under which a weightless joint would follow the reference."""
        q, qd = (frames[:, self.frame.at[name]] for name in ("reference_position", "reference_velocity"))
        return (q + self.kd / self.kp * qd - self.home) / self.scale

    def aided_input(self, frames: Tensor) -> Tensor:
        """In the order of aided_actor_inputs, with errors in the places of the joints' angles, rates and action."""
        spin, gravity, offset, qd, last_action, wanted_q, wanted_qd, base = self.frame.split(frames).values()
        _, wanted_feet, wanted_clearance = self.kinematics.stance(wanted_q, base)
        feet, velocity = self.kinematics.odometry(offset + self.home, qd, spin, -gravity, base[:, 3:6])
        errors = [offset + self.home - wanted_q, qd - wanted_qd, last_action - self.feedforward(frames)]
        legs = [wanted_feet.flatten(1), (feet - wanted_feet).flatten(1), wanted_clearance, velocity.flatten(1)]
        return self.layouts["actor"].select([spin, gravity, *errors, wanted_q, wanted_qd, base, *legs])

    def draw_index(self) -> Tensor:
        return self.reference.draw(self.failures, self.num_envs)

    def start(self, done: Tensor) -> tuple[Tensor, Tensor]:
        self.index = choose(done, self.draw_index(), self.index)
        row = self.reference.rows[self.index]
        quaternion = quaternion_from_tilt(row[:, ROLL], row[:, PITCH], self.uniform(-np.pi, np.pi))
        velocity = (self.kinematics.rotation(quaternion) @ row[:, VELOCITY, None])[..., 0]
        qpos = torch.cat([self.zeros(2), row[:, HEIGHT, None] + 0.005, quaternion, row[:, ANGLES]], dim=1)
        return qpos, torch.cat([velocity, self.zeros(2), row[:, YAW_RATE, None], row[:, RATES]], dim=1)

    def advance(self) -> None:
        self.index = self.reference.following(self.index)

    def task_inputs(self) -> Tensors:
        """This also sets the command, to the reference's velocities."""
        index = self.reference.following(self.index)
        row = self.reference.rows[index]
        self.command = torch.cat([row[:, VELOCITY][:, :2], row[:, YAW_RATE, None]], dim=1)
        return {
            "reference_position": row[:, ANGLES],
            "reference_velocity": row[:, RATES],
            "reference_base": row[:, BASE],
            "masses": self.masses,
            "orientation": self.rotation[:, :, :2].flatten(1),
            "joint_error": self.q - row[:, ANGLES],
            "feet_error": (level(self.feet, self.up) - self.reference.feet[index]).flatten(1),
            "clearance_error": self.clearance - self.reference.clearance[index],
        }

    def assess(self) -> tuple[Tensors, Tensors, Tensor, Tensor]:
        reference, index = self.reference, self.reference.following(self.index)
        row, up = reference.rows[index], reference.up[index]
        feet, clearance = reference.feet[index], reference.clearance[index]
        joint_error, height_error = self.q - row[:, ANGLES], self.height - row[:, HEIGHT]
        own_feet, waist_error = level(self.feet, self.up), joint_error[:, WAIST]
        distance_error = (own_feet[:, 0] - own_feet[:, 1]).norm(dim=1) - (feet[:, 0] - feet[:, 1]).norm(dim=1)
        lifted, wanted_lifted = ((x / 0.025).clamp(0, 1) for x in (self.clearance, clearance))
        terms = {
            "joint_position": kernel(joint_error, 1.0),
            "feet_distance": kernel(distance_error, 0.1),
            "waist_pitch": kernel(waist_error, 3),
            "feet_position": kernel((own_feet - feet).flatten(1), 0.25),
            "feet_clearance": kernel(self.clearance - clearance, 0.1),
            "feet_too_close": (0.16 - (self.feet[:, 0] - self.feet[:, 1]).norm(dim=1)).relu(),
            "footfall": 1 - (lifted - wanted_lifted).abs().sum(1),
            "tilt": kernel(self.up - up, 0.2),
            "base_height": kernel(height_error, 0.06),
            "mean_velocity": kernel(self.mean_error[:, :2], 0.35),
            "mean_yaw_rate": kernel(self.mean_error[:, 2], 0.6),
        }
        indicators = {
            "errors/joint_position": joint_error.abs().mean(1),
            "errors/feet_distance": distance_error.abs(),
            "errors/waist_pitch": waist_error[:, 2].abs(),
        }
        lost = (height_error.abs() > 0.25) | ((self.up * up).sum(1) < np.cos(0.8))
        lost |= (self.clearance - clearance).abs().amax(1) > 0.25
        if self.aids:  # episodes then start more often where the robot fails
            self.failures = reference.count(self.failures, index, lost)
        return terms, indicators, lost, index == reference.last[index]

    def save(self, run_dir: Path) -> None:
        save_clips(self.clips, run_dir / "clips.npz")


def make_env(
    task: str, preset: str, sim: str, num_envs: int, device: torch.device, resume: Path | None = None, **motions: Any
) -> Task:
    """`motions` are the arguments of oli.motions.load_motions. A resumed run takes the clips that it saved."""
    arguments = PRESETS[preset, task], num_envs, partial(make_sim, sim), device
    if task == "mimic":
        clips = read_clips(resume / "clips.npz") if resume else load_motions(**{"source": None} | motions)
        return Mimic(*arguments, clips=clips)
    if any(value is not None for value in motions.values()):
        raise InputError("--motions, --motion-fps and --joint-map are for imitation; add --task mimic")
    return Velocity(*arguments)
