"""Between the robot's controller and the actor: what the actor observes, and what its action does.

All of this is exported with the policy, so it may use nothing but the controller's frames. In the
paper the actor takes those frames as they are, and its action is the controller's.
"""

from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor, nn

from oli import InputError, robot
from oli.limits import as_typed, check_names
from oli.observations import AXIAL, PER_FOOT, PER_JOINT, VECTOR_PER_FOOT, Layout, Observation

STRIDE_SECONDS = 0.64  # of the gait clock
CLOCK = Observation(lambda env: env.interface.clock(env.last_action), [-1, -2])


class Frame:
    """One of the controller's frames. `frame[name]` is an observation in SI units, with noise."""

    def __init__(self, env: Any, scaled: Tensor) -> None:
        self.env = env
        self.scaled = scaled

    @cached_property
    def unscaled(self) -> Tensor:
        return self.scaled / self.env.frame.scale

    def __getitem__(self, name: str) -> Tensor:
        return self.unscaled[:, self.env.frame.at[name]]

    @cached_property
    def q(self) -> Tensor:
        return self["joint_position"] + self.env.motors.home

    @cached_property
    def reference_action(self) -> Tensor:
        """The action under which a weightless joint would follow the reference."""
        motors = self.env.motors
        target = self["reference_position"] + motors.lead * self["reference_velocity"]
        return (target - motors.home) / motors.scale

    @cached_property
    def reference_stance(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.env.kinematics.stance(self["reference_position"], self["reference_base"])

    @cached_property
    def odometry(self) -> tuple[Tensor, Tensor]:
        expected = self["reference_base"][:, 3:6]
        senses = self["joint_velocity"], self["angular_velocity"], -self["gravity"]
        return self.env.kinematics.odometry(self.q, *senses, expected)


# What --actor can name besides the frame's own observations. Each is computed from a Frame.
FEATURES = {"gyro": Observation(lambda frame: frame["angular_velocity"], AXIAL)}
MIMIC_FEATURES = FEATURES | {
    "joint_error": Observation(lambda frame: frame.q - frame["reference_position"], PER_JOINT),
    "joint_velocity_error": Observation(
        lambda frame: frame["joint_velocity"] - frame["reference_velocity"], PER_JOINT
    ),
    "last_correction": Observation(
        lambda frame: frame["last_action"] - frame.reference_action, PER_JOINT
    ),
    "reference_feet": Observation(
        lambda frame: frame.reference_stance[1].flatten(1), VECTOR_PER_FOOT
    ),
    "feet_error": Observation(
        lambda frame: (frame.odometry[0] - frame.reference_stance[1]).flatten(1), VECTOR_PER_FOOT
    ),
    "reference_clearance": Observation(lambda frame: frame.reference_stance[2], PER_FOOT),
    "odometry": Observation(lambda frame: frame.odometry[1].flatten(1), VECTOR_PER_FOOT),
}


class Interface:
    """Turns the controller's frames into the actor's observation, and its action into theirs."""

    def __init__(self, env: Any) -> None:
        args = env.args
        self.env = env
        self.table = {name: env.observations[name] for name in env.frame.names} | env.features
        check_names("--actor", args.actor, self.table)
        if max(args.history) >= env.num_frames:
            flag = as_typed("history", args.history)
            raise InputError(f"{flag}: the controller's oldest frame has age {env.num_frames - 1}")

        gain = robot.per_joint(args.action_gain)
        self.joints = gain > 0  # those that the networks move and see
        self.gain = env.tensor(np.diag(gain)[self.joints])
        names = [*args.actor * len(args.history), *["clock"] * args.clock]
        self.layout = Layout(self.table | {"clock": CLOCK}, names, self.joints, env.device)
        in_order = args.history == tuple(range(env.num_frames))
        self.is_plain = in_order and self.joints.all() and names == env.frame.names * env.num_frames

        # The controller has no input for a clock, but it feeds back the last action. So the wrists'
        # targets go round a circle of one degree once a stride, and their last action is the time.
        angle = 2 * np.pi * env.dt / STRIDE_SECONDS
        self.tick = env.tensor([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        hands = [robot.per_joint({joint: 0.05}) for joint in ("wrist_yaw", "wrist_roll")]
        self.dial = env.tensor(np.array(hands))
        if args.clock:
            self.gain[:, self.dial.any(0)] = 0

    def clock(self, last_action: Tensor) -> Tensor:
        """The cosine and sine of the gait's phase. The 1e-8 starts it from a last action of 0."""
        return nn.functional.normalize(last_action @ self.dial.T + 1e-8)

    def observation(self, frames: Tensor) -> Tensor:
        """From the controller's input [envs, frames * width], whose newest frame is first."""
        if self.is_plain:
            return frames
        env = self.env
        by_age = frames.split(sum(env.frame.widths), dim=1)
        parts = []
        for age in env.args.history:
            frame = Frame(env, by_age[age])
            for name in env.args.actor:
                if name in env.features:
                    parts.append(env.features[name].read(frame) * env.features[name].scale)
                else:
                    parts.append(frame.scaled[:, env.frame.at[name]])
        if env.args.clock:
            parts.append(self.clock(frames[:, env.frame.at["last_action"]]))
        return self.layout.join(parts)

    def action(self, frames: Tensor, action: Tensor) -> Tensor:
        """The controller's action [envs, 31], from the actor's."""
        env = self.env
        action = action.to(env.device) @ self.gain
        if env.args.residual:
            return action + Frame(env, frames).reference_action
        if env.args.clock:
            clock = self.clock(frames[:, env.frame.at["last_action"]])
            return action + clock @ self.tick @ self.dial
        return action
