"""The task's flags. `oli_envs.EnvArgs` gives them the defaults of a task and a preset."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from oli import InputError, robot
from oli.limits import Finite, Fraction, Limit, NonNegative, Positive, as_typed, check_names
from oli.motions import Clip, load_motions

Range = tuple[float, float]
Terrain = Literal["flat", "rough"]


def read_pairs(words: list[str]) -> dict[str, float]:
    if len(words) % 2:
        raise ValueError("give a number after each name")
    return {name: float(number) for name, number in zip(words[::2], words[1::2])}


# A flag such as `--rewards alive 0`. It changes the names that it lists, and keeps the others.
Table = Annotated[
    dict[str, float],
    tyro.constructors.PrimitiveConstructorSpec(
        nargs="*",
        metavar="NAME NUMBER ...",
        instance_from_str=read_pairs,
        is_instance=lambda value: isinstance(value, dict),
        str_from_instance=lambda table: [str(word) for pair in table.items() for word in pair],
    ),
]


@dataclass(frozen=True)
class Motions:
    """The clips to imitate."""

    motions: str | None = None
    """a clip, a folder of clips, or `cmu`; by default, a run's own, or 20 synthetic ones"""
    motion_fps: Positive[float | None] = None
    """the frame rate of clips whose files hold none"""
    joint_map: str | None = None
    """a file that names the joints of an unknown BVH skeleton"""
    motion_span: Annotated[Range | None, tyro.conf.arg(metavar="START END")] = None
    """the seconds to take of each recording"""
    skip_bad_motions: bool = False
    """leave out the files that are refused, and use the rest"""

    def load(self) -> list[Clip]:
        joint_map = Path(self.joint_map) if self.joint_map else None
        choice = self.motion_span, self.skip_bad_motions
        return load_motions(self.motions, self.motion_fps, joint_map, *choice)


@dataclass(frozen=True)
class Kind:
    task: Literal["velocity", "mimic"] = "velocity"
    """walk at a commanded velocity, or imitate motion clips"""
    preset: Literal["quick", "paper"] = "quick"
    """the other flags' defaults: learn in minutes on a laptop, or use the paper's tables"""
    sim: Literal["mujoco", "isaac"] = "mujoco"
    """the simulator"""
    terrain: Terrain = "flat"
    """walking: a plane, or bumps, slopes and low steps that the robot cannot see"""


@dataclass(frozen=True)
class Settings(Motions, Kind):
    control_rate: Annotated[int, Limit(10, 1000)] = 100
    """the policy's steps a second; it must divide the controller's 1000"""
    physics_dt: Annotated[float, Limit(1e-4, 0.02)] = 0.002
    """the longest physics step, in seconds"""
    episode_seconds: Positive[float] = 20.0
    """after which an episode times out"""
    command_seconds: Annotated[float, Limit(0.1, 3600)] = 10.0
    """walking: the time between two commands"""
    standing_share: Fraction[float] = 0.1
    """walking: the share of the commands that say to stand"""
    zero_share: Fraction[float] = 0.0
    """walking: the chance that each part of a command is 0, as on a joystick"""
    min_height: NonNegative[float] = 0.4
    """walking: a base that is lower, in m, has fallen"""
    max_tilt: Annotated[float, Limit(0.01, 3.14)] = 1.3
    """walking: a base that tilts further, in rad, has fallen"""

    noise: NonNegative[float] = 1.0
    """the sensors' noise, as a multiple of LimX's"""
    push: Annotated[float, Limit(0, 10)] = 0.0
    """the largest push along x and y, in m/s; one comes about every 6 s"""
    mass: Annotated[Range, Limit(0.1, 10)] = (0.92, 1.08)
    """the range of the factor on each link's mass"""
    payload: Annotated[Range, Limit(-10, 100)] = (-2.0, 5.0)
    """the range of the mass that is added to the torso, in kg"""
    gain: Annotated[Range, Limit(0.1, 10)] = (0.9, 1.1)
    """the range of the factor on each motor's kp and kd"""
    friction: Annotated[Range, Limit(0.01, 10)] = (0.4, 1.2)
    """the range of the friction between sole and ground"""
    delay: NonNegative[Range] = (0.0, 0.0)
    """the range of the action delay, in seconds; one control step at most"""

    rewards: Finite[Table] = field(default_factory=dict)
    """the weights of reward terms; 0 switches one off"""
    curriculum: NonNegative[Table] = field(default_factory=dict)
    """the simulated seconds in which a term grows, quadratically, to its weight; 0 is at once"""
    fall_cost: NonNegative[float] = 0.0
    """taken from the reward of the step in which the robot falls"""
    adaptive_sampling: bool = False
    """mimic: start more episodes shortly before recent failures"""
    from_rest: bool = False
    """mimic: also learn the way from standing into each clip and back, as an export plays it"""

    actor: tuple[str, ...] = ()
    """what the actor observes of each of the controller's frames"""
    history: NonNegative[tuple[int, ...]] = (0,)
    """which of those frames it observes, by their age in steps"""
    critic: tuple[str, ...] = ()
    """what the critic observes besides the root's velocity and the newest frame, without noise"""
    privileged: tuple[str, ...] = ()
    """the privileged state, which PvP contrasts"""

    action_gain: NonNegative[Table] = field(default_factory=lambda: dict.fromkeys(robot.PARTS, 1.0))
    """multiplies the actions; the networks neither move nor see a joint whose gain is 0"""
    residual: bool = False
    """mimic: the action corrects the reference's pose, and not the default pose"""
    clock: bool = False
    """walking: give the policy a gait clock, hidden in the wrists' last action"""
    legs_only: bool = False
    """walking: the default of --action-gain is 0 for all but the legs"""

    def check(self) -> None:
        """What no single flag's limit says."""

        def refuse(name: str, reason: str) -> None:
            raise InputError(f"{as_typed(name, getattr(self, name))}: {reason}")

        for name in ("mass", "payload", "gain", "friction", "delay"):
            least, most = getattr(self, name)
            if least > most:
                refuse(name, "give the lower end of the range first")
        for name in (*vars(Motions()), "residual", "adaptive_sampling", "from_rest"):
            if self.task != "mimic" and getattr(self, name) != getattr(Settings, name):
                refuse(name, "this is for imitation; add --task mimic")
        walking = "clock", "legs_only", "command_seconds", "standing_share", "zero_share"
        for name in (*walking, "min_height", "max_tilt", "terrain"):
            if self.task != "velocity" and getattr(self, name) != getattr(Settings, name):
                refuse(name, "this is for walking; leave out --task mimic")
        for name in ("critic", "privileged"):
            if self.terrain == "flat" and "ground" in getattr(self, name):
                refuse(name, "flat ground has no heights; add --terrain rough")
        if robot.CONTROLLER_RATE % self.control_rate:
            refuse("control_rate", f"must divide the controller's {robot.CONTROLLER_RATE} Hz")
        if self.delay[1] > 1 / self.control_rate:
            refuse("delay", f"must be one control step at most, {1 / self.control_rate:g} s")
        if robot.TORSO_MASS * self.mass[0] + self.payload[0] <= 0:
            refuse("payload", "this would leave the lightest torso without mass")
        for name in ("actor", "privileged"):
            if not getattr(self, name):
                refuse(name, "needs one name or more")
        check_names("--action-gain", self.action_gain, robot.PARTS)
        if not any(self.action_gain.values()):
            refuse("action_gain", "some joint must move")
