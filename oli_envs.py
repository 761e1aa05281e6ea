"""The PvP paper's two tasks for the LimX Oli humanoid: observations, rewards and resets.

A step's reward is  dt · max(0, Σ weight · term) - fall_cost · fell.  This file has the paper's
terms and weights, and `--preset paper` adds a few (oli/presets.py). The default, quick, has others,
some of which grow by a curriculum. Its walker earns mostly by reward shaping (oli/shaping.py,
oli/gait.py): for stepping, for standing when told to, and for tracking the command on average over
0.1 s, which takes the place of `planar_velocity` and `yaw_rate`. oli/env.py does the stepping.

A script needs only this of an environment; examples/gym_envs.py is another one.

    obs = env.observe()   "actor", "critic" and "privileged", each [envs, width]
    obs, reward, terminated, truncated, final = env.step(action)
                          `final` is the critic's observation before the automatic resets
    env.num_actions
    env.proprioceptive    for PvP: a mask of the critic's entries that the robot has too
    env.mirror(name, x)   optional: x with left and right swapped
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oli import features, observations, presets, privileged, robot, shaping
from oli.devices import mean_over_ranks
from oli.env import Env, choose
from oli.flags import RunArgs, one_line_errors, parse_args
from oli.limits import Fraction, NonNegative, Positive
from oli.motions import Clip, print_faults, read_clips, reference_rows
from oli.muon import Muon
from oli.observations import AXIAL, PER_JOINT, PLANAR, SCALAR, VECTOR, Observation
from oli.reference import Reference
from oli.rewards import Terms, excess, kernel, squared
from oli.run import Run
from oli.settings import Settings
from oli.sim import make_sim

__all__ = ["EnvArgs", "make_env", "Run", "RunArgs", "parse_args", "Muon", "mean_over_ranks"]
__all__ += ["Fraction", "NonNegative", "Positive", "one_line_errors"]

# Each has its mirror image, and LimX's scale and sensor noise. Vectors are in the base's frame.
OBSERVATIONS = {
    # Proprioceptive: the robot's controller has these
    "angular_velocity": Observation(lambda env: env.state.angular_velocity, AXIAL, 0.25, 0.15),
    "gravity": Observation(lambda env: -env.state.up, VECTOR, 1.0, 0.03),
    "command": Observation(lambda env: env.command, PLANAR),
    "joint_position": Observation(lambda env: env.state.q - env.motors.home, PER_JOINT, 1.0, 0.075),
    "joint_velocity": Observation(lambda env: env.state.qd, PER_JOINT, 0.05, 0.25),
    "last_action": Observation(lambda env: env.last_action, PER_JOINT),
    # Only a simulator has these. --critic and --privileged choose among them
    "velocity": Observation(lambda env: env.state.velocity, VECTOR, 2.0),
    "world_velocity": Observation(lambda env: env.state.qvel[:, :3], VECTOR, 2.0),
    "height": Observation(lambda env: env.state.height[:, None], SCALAR),
    "orientation": Observation(
        lambda env: env.state.rotation[:, :, :2].flatten(1), observations.ORIENTATION
    ),
    "joint_acceleration": Observation(lambda env: env.acceleration, PER_JOINT, 0.0025),
    "torque": Observation(lambda env: env.torque, PER_JOINT, 0.025),
    "earlier_action": Observation(lambda env: env.earlier_action, PER_JOINT),
    "padded_masses": Observation(  # the paper's critic has 40
        lambda env: nn.functional.pad(env.dynamics.mass, (0, 8)), observations.PADDED_LINKS, 0.1
    ),
}
REFERENCE = {  # the pose that a step of imitation should reach
    "reference_position": Observation(lambda env: env.goal.q, PER_JOINT),
    "reference_velocity": Observation(lambda env: env.goal.qd, PER_JOINT),
    "reference_base": Observation(lambda env: env.goal.base, observations.BASE_POSE),
}


def position_limits(env: Env) -> Tensor:
    q = env.state.q
    return (q - q.clamp(env.motors.lower, env.motors.upper)).abs().sum(1)


def torque_limits(env: Env) -> Tensor:
    asked = env.motors.torque(env.motors.target(env.action), env.previous)
    return excess(asked, env.motors.max_torque)


PENALTIES: Terms = {
    "action_rate": lambda env: squared(env.action_rate),  # aₜ - aₜ₋₁
    "action_smoothness": lambda env: squared(env.action_acceleration),  # aₜ - 2 aₜ₋₁ + aₜ₋₂
    "joint_velocity": lambda env: squared(env.state.qd),
    "joint_acceleration": lambda env: squared(env.acceleration),
    "torque": lambda env: squared(env.torque),
    "power": lambda env: (env.torque * env.state.qd).abs().sum(1),
    "position_limits": position_limits,
    "velocity_limits": lambda env: excess(env.state.qd, env.motors.max_speed),
    "torque_limits": torque_limits,
}
JOINT_STATE = ("joint_position", "joint_velocity", "last_action")
COMMAND_RANGE = np.array([(-0.5, -0.3, -1.0), (1.0, 0.3, 1.0)])  # vx, vy and yaw rate: least, most


class Velocity(Env):
    """Walk at a commanded forward speed, sideways speed and yaw rate."""

    observations = OBSERVATIONS | privileged.VELOCITY_OBSERVATIONS
    features = features.FEATURES
    frame_names = ("angular_velocity", "gravity", "command", *JOINT_STATE)  # fixed by LimX
    num_frames = 5
    rewards: Terms = {
        "planar_velocity": lambda env: kernel(env.velocity_error[:, :2], 0.5),
        "yaw_rate": lambda env: kernel(env.velocity_error[:, 2], 0.5),
        "base_height": lambda env: kernel(env.state.height - robot.STANDING_HEIGHT, 0.1),
        "vertical_velocity": lambda env: squared(env.state.velocity[:, 2]),
        "roll_pitch_rate": lambda env: squared(env.state.angular_velocity[:, :2]),
        "default_pose": lambda env: (env.state.q - env.motors.home).abs().sum(1),
        **PENALTIES,
        **shaping.VELOCITY_REWARDS,
    }
    errors: Terms = {
        "planar_velocity": lambda env: env.velocity_error[:, :2].norm(dim=1),
        "yaw_rate": lambda env: env.velocity_error[:, 2].abs(),
    }
    paper: dict[str, Any] = {
        "rewards": {  # Table 1
            "planar_velocity": 1.0,
            "yaw_rate": 0.5,
            "base_height": 0.5,
            "vertical_velocity": -2e-3,
            "roll_pitch_rate": -0.15,
            "action_smoothness": -2.5e-3,
            "joint_velocity": -1e-3,
            "joint_acceleration": -5e-7,
            "default_pose": -0.1,
            "power": -2.5e-7,
            "torque": -4e-7,
            "position_limits": -0.2,
            "velocity_limits": -0.025,
        },
        "actor": frame_names,
        "history": (0, 1, 2, 3, 4),
        "critic": ("joint_acceleration", "torque"),
        "privileged": ("world_velocity",),
        "push": 0.75,
    }

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.command_range = self.tensor(COMMAND_RANGE)
        self.start()

    def draw_command(self) -> Tensor:
        least, most = self.command_range
        command = least.lerp(most, self.uniform(0, 1, 3))
        command = command * (self.uniform(0, 1, 3) >= self.args.zero_share)
        return command * (self.uniform(0, 1, 1) > self.args.standing_share)

    def update_command(self) -> None:
        due = self.steps % round(self.args.command_seconds * self.args.control_rate) == 0
        self.command = choose(due, self.draw_command(), self.command)

    def start_episodes(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Standing in the default pose, with any heading."""
        self.command = choose(mask, self.draw_command(), self.command)
        half_yaw = self.uniform(-np.pi / 2, np.pi / 2)
        qpos = torch.zeros_like(self.state.qpos)
        qpos[:, 2] = 0.91
        qpos[:, 3] = half_yaw.cos()
        qpos[:, 6] = half_yaw.sin()
        qpos[:, 7:] = self.motors.home
        qvel = torch.zeros_like(self.state.qvel)
        qvel[:, :6] = self.uniform(-0.1, 0.1, 6)
        return qpos, qvel

    def has_fallen(self) -> Tensor:
        too_low = self.state.height < self.args.min_height
        return too_low | (self.state.up[:, 2] < np.cos(self.args.max_tilt))


def feet_distance_error(env: "Mimic") -> Tensor:
    feet = env.state.level_feet
    wanted = env.goal.feet
    return (feet[:, 0] - feet[:, 1]).norm(dim=1) - (wanted[:, 0] - wanted[:, 1]).norm(dim=1)


class Mimic(Env):
    """Follow motion clips. A robot is at row `index` of the reference, and `goal` is the next."""

    observations = OBSERVATIONS | REFERENCE | privileged.MIMIC_OBSERVATIONS
    features = features.MIMIC_FEATURES
    frame_names = ("angular_velocity", "gravity", *JOINT_STATE, *REFERENCE)
    num_frames = 1
    saved = ("index", "failures")
    rewards: Terms = {
        "joint_position": lambda env: kernel(env.state.q - env.goal.q, 1.0),
        "feet_distance": lambda env: kernel(feet_distance_error(env), 0.1),
        "waist_pitch": lambda env: kernel((env.state.q - env.goal.q)[:, robot.WAIST], 3),
        **PENALTIES,
        **shaping.MIMIC_REWARDS,
    }
    errors: Terms = {  # the paper's three indicators
        "joint_position": lambda env: (env.state.q - env.goal.q).abs().mean(1),
        "feet_distance": lambda env: feet_distance_error(env).abs(),
        "waist_pitch": lambda env: (env.state.q - env.goal.q)[:, robot.WAIST][:, 2].abs(),
    }
    paper: dict[str, Any] = {
        "rewards": {  # Table 3
            "joint_position": 2.0,
            "feet_distance": 0.5,
            "waist_pitch": 0.5,
            "action_rate": -1e-3,
            "joint_velocity": -5e-4,
            "joint_acceleration": -1e-7,
            "torque": -1e-5,
            "position_limits": -1.0,
            "torque_limits": -0.01,
            "velocity_limits": -0.2,
        },
        "actor": frame_names,
        "critic": ("height", "padded_masses", "orientation", "command", "earlier_action"),
        "privileged": ("world_velocity", "orientation"),
        "push": 0.5,
    }

    def __init__(self, *arguments: Any, clips: list[Clip]) -> None:
        super().__init__(*arguments)
        self.clips = clips
        self.reference = Reference(self.reference_rows(), self.args.control_rate, self.kinematics)
        self.failures = torch.zeros_like(self.reference.prior)  # for --adaptive-sampling
        self.index = self.zeros().long()
        self.start()

    def reference_rows(self) -> list[np.ndarray]:
        rate = self.args.control_rate
        clips = self.clips
        if self.args.from_rest:
            from oli.motions.blend import from_rest_to_rest  # whose solver is slow to import

            clips = [from_rest_to_rest(clip, rate) for clip in clips]
        return [reference_rows(clip, rate) for clip in clips]

    def go_to(self, index: Tensor) -> None:
        self.index = index
        self.goal_index = self.reference.following(index)
        self.goal = self.reference[self.goal_index]
        self.command = self.goal.base_velocity()

    def update_command(self) -> None:
        self.go_to(self.goal_index)

    def draw_index(self) -> Tensor:
        if self.args.adaptive_sampling:
            return self.reference.draw(self.failures, self.num_envs)
        return self.reference.draw_anywhere(self.num_envs)

    def start_episodes(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """In the reference's own state, with any heading."""
        self.go_to(choose(mask, self.draw_index(), self.index))
        return self.reference[self.index].state(self.uniform(-np.pi, np.pi), self.kinematics)

    def has_fallen(self) -> Tensor:
        lost = (self.state.height - self.goal.height).abs() > 0.25
        lost |= (self.state.up * self.goal.up).sum(1) < np.cos(0.8)
        lost |= (self.state.clearance - self.goal.clearance).abs().amax(1) > 0.25
        if self.args.adaptive_sampling:
            self.failures = self.reference.count(self.failures, self.goal_index, lost)
        return lost

    def is_out_of_time(self) -> Tensor:
        return super().is_out_of_time() | (self.goal_index == self.reference.last[self.index])

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        super().load_state_dict(saved)
        self.go_to(self.index)


TASKS: dict[str, type[Env]] = {"velocity": Velocity, "mimic": Mimic}


@dataclass(frozen=True)
class EnvArgs(Settings):
    """The task. Its defaults depend on --task, --terrain and --preset: give those before --help."""

    def defaults(self) -> "EnvArgs":
        paper = EnvArgs(task=self.task, preset=self.preset, **TASKS[self.task].paper)
        return replace(paper, **presets.changes(self, paper))


def make_env(args: EnvArgs, num_envs: int, device: torch.device, resume: str | None = None) -> Env:
    """It draws from torch's global generator. A resumed run takes the clips that it saved."""
    arguments = args, num_envs, partial(make_sim, args.sim), device
    if args.task == "velocity":
        return Velocity(*arguments)
    if not (resume and Path(resume, "checkpoint.pt").exists()):
        return Mimic(*arguments, clips=args.load())
    clips = read_clips(Path(resume, "clips.npz"))
    print_faults(clips)
    return Mimic(*arguments, clips=clips)
