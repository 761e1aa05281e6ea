"""Twenty synthetic clips, generated here so that imitation works offline. No human performed them.

Each is a list of footsteps and a few poses of the body. The centre of mass follows from where the
feet press, so the clips can be carried out.
"""

from itertools import cycle

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial.transform import Rotation

from oli import robot
from oli.motions import ik
from oli.motions.balance import FLATTEN, Foot, centre_over
from oli.motions.human import ANKLE_HEIGHT
from oli.motions.signals import RATE, UP

HALF_STANCE = 0.1  # m, from the middle to each foot
REST = 0.8  # s, standing at each end
SWING = 0.5  # s, with a foot in the air
TRANSFER = 0.2  # s, shifting the weight
STEP_HEIGHT = 0.05  # m
# The legs follow the feet.
ANGLE_COSTS = robot.per_joint({"hip": 0.01, "knee": 0.01, "ankle": 0.01}, default=10.0)

# A pose departs from the default one. Its keys are parts of joint names, or the base's "drop" (m)
# and "lean" (rad). Angles are given as for the left side, and mirrored for the right.
Pose = dict[str, float]
FORWARD: Pose = {"shoulder_pitch": -1.4}
WALK: Pose = {"drop": 0.04, "shoulder_roll": 0.15}
WALK_LEFT: Pose = WALK | {"left_shoulder_pitch": 0.25, "right_shoulder_pitch": -0.3}
WALK_RIGHT: Pose = WALK | {"left_shoulder_pitch": -0.3, "right_shoulder_pitch": 0.25}


def wave(side: str) -> list[Pose]:
    """Raise the arm of this side ("left_", "right_" or "" for both), and swing its forearm."""
    raised = {f"{side}shoulder_pitch": -1.3, f"{side}shoulder_roll": 0.6, f"{side}elbow": -1.3}
    return [raised | {f"{side}shoulder_yaw": yaw} for yaw in (0.1, 0.8, 0.1, 0.8, 0.1)]


# fmt: off
ON_THE_SPOT: dict[str, tuple[float, list[Pose]]] = {  # seconds between poses, and the poses
    "squat_shallow": (1.0, [{"drop": 0.12, "lean": 0.2}, {}, {"drop": 0.12, "lean": 0.2}]),
    "squat_deep":    (1.5, [FORWARD | {"drop": 0.3, "lean": 0.5}] * 2),
    "squat_twist":   (1.2, [FORWARD | {"drop": 0.15, "lean": 0.2, "waist_yaw": yaw}
                            for yaw in (0, 0.6, -0.6)]),
    "reach_forward": (1.2, [{f"{side}_shoulder_pitch": -1.7, "lean": 0.15}
                            for side in ("left", "right", "left")]),
    "reach_up":      (1.6, [{"shoulder_pitch": -2.6, "shoulder_roll": 0.2,
                             "head_pitch": -0.4}] * 2),
    "reach_aside":   (1.4, [{"left_shoulder_roll": 1.5, "waist_roll": -0.2, "head_yaw": 0.5},
                            {"right_shoulder_roll": 1.5, "waist_roll": 0.2, "head_yaw": -0.5}]),
    "wave_left":     (0.8, wave("left_")),
    "wave_right":    (0.8, wave("right_")),
    "wave_both":     (0.8, wave("")),
    "bow_short":     (0.9, [{"lean": 0.2, "waist_pitch": 0.2, "head_pitch": 0.3}, {}] * 2),
    "bow_deep":      (1.5, [{"drop": 0.03, "lean": 0.6, "waist_pitch": 0.3,
                             "shoulder_pitch": -0.6}] * 2),
}
ON_THE_MOVE = {  # steps, and each one's way forward (m), to the left (m) and round (rad)
    "step_in_place": (8, 0.0,   0.0,   0.0),
    "step_left":     (8, 0.0,   0.06,  0.0),
    "step_right":    (8, 0.0,   -0.06, 0.0),
    "turn_left":     (8, 0.0,   0.0,   0.22),
    "turn_right":    (8, 0.0,   0.0,   -0.22),
    "walk_slowly":   (8, 0.12,  0.0,   0.0),
    "walk_forward":  (8, 0.24,  0.0,   0.0),
    "walk_backward": (8, -0.18, 0.0,   0.0),
    "walk_in_arc":   (8, 0.2,   0.0,   0.16),
}
# fmt: on


def synthetic_clips() -> dict[str, np.ndarray]:
    """The qpos of each of the twenty clips, at `RATE`. Each starts and ends standing."""
    qpos = {
        name: perform(beat, poses, 0, np.zeros(3)) for name, (beat, poses) in ON_THE_SPOT.items()
    }
    for name, (steps, *stride) in ON_THE_MOVE.items():
        poses = [WALK_LEFT, WALK_RIGHT] * (steps // 2)
        qpos[name] = perform(SWING + TRANSFER, poses, steps, np.array(stride))
    return {f"synthetic_{name}": frames for name, frames in qpos.items()}


def perform(beat: float, poses: list[Pose], steps: int, stride: np.ndarray) -> np.ndarray:
    """qpos [frames, 38]: take the poses, one each `beat`, and meanwhile the steps."""
    beats = REST / 2 + beat * np.arange(len(poses) + 2)
    time = np.arange(0, beats[-1] + REST, 1 / RATE)
    body = ease([(at, pose_row(pose)) for at, pose in zip(beats, [{}, *poses, {}])], time)
    feet, heading, pressure = footsteps(steps, stride, time)
    centre = centre_over(pressure)
    position = centre + (robot.STANDING_HEIGHT - 0.01 - body[:, :1]) * UP
    rotation = Rotation.from_euler("ZY", np.column_stack([heading, body[:, 1]]))
    return ik.solve({"base": (position, rotation)}, feet, centre, body[:, 2:], ANGLE_COSTS)


def pose_row(pose: Pose) -> np.ndarray:
    """[33]: drop, lean and the joints' angles."""
    mirror = np.where(robot.per_joint({"right": 1}), robot.MIRROR_SIGN, 1)
    angles = robot.HOME + mirror * robot.per_joint(pose)
    return np.r_[pose.get("drop", 0), pose.get("lean", 0), angles]


def footsteps(
    steps: int, stride: np.ndarray, time: np.ndarray
) -> tuple[list[Foot], np.ndarray, np.ndarray]:
    """The feet, the heading and the centre of pressure. The last step brings the feet level."""
    place = np.zeros(3)
    heading = 0.0

    def footprint(side: int) -> np.ndarray:
        """x, y, height and yaw of a foot beside the place that the walk has reached."""
        aside = Rotation.from_euler("z", heading).apply([0, HALF_STANCE * (1 - 2 * side), 0])
        return np.r_[place + aside, heading]

    def middle(mark: np.ndarray) -> np.ndarray:
        return mark[:3] + Rotation.from_euler("z", mark[3]).apply(robot.SOLE_CENTRE * FLATTEN)

    prints = [[(0.0, footprint(side))] for side in (0, 1)]
    pressure = [(REST - 2 * TRANSFER, (middle(footprint(0)) + middle(footprint(1))) / 2)]
    lifts = np.zeros((2, len(time)))
    now = REST
    sides = (1, 0) if stride[1] < 0 or stride[2] < 0 else (0, 1)
    for step, side in zip(range(steps), cycle(sides)):
        if step < steps - 1:
            # Sideways, one foot goes the whole way and the other closes up, or they would cross.
            way = [stride[0], 2 * stride[1] * (1 - step % 2), 0]
            place = place + Rotation.from_euler("z", heading).apply(way)
            heading += stride[2]
        prints[side] += [(now, prints[side][-1][1]), (now + SWING, footprint(side))]
        pressure += [(at, middle(prints[1 - side][-1][1])) for at in (now, now + SWING)]
        lifts[side] += STEP_HEIGHT * np.sin(np.pi * np.clip((time - now) / SWING, 0, 1)) ** 2
        now += SWING + TRANSFER
    pressure.append((now + TRANSFER, (middle(footprint(0)) + middle(footprint(1))) / 2))

    paths = [ease(keys, time) for keys in prints]
    feet = []
    for path, lift in zip(paths, lifts):
        ankle = path[:, :3] + (ANKLE_HEIGHT + lift[:, None]) * UP
        feet.append(Foot(ankle, Rotation.from_euler("z", path[:, 3:]), lift < 1e-9))
    return feet, (paths[0][:, 3] + paths[1][:, 3]) / 2, ease(pressure, time)


def ease(keys: list[tuple[float, np.ndarray]], time: np.ndarray) -> np.ndarray:
    """[frames, n]: a smooth path that rests at each (time, value), and beyond the ends."""
    times, values = map(np.array, zip(*keys, (keys[-1][0] + 1, keys[-1][1])))
    path = CubicHermiteSpline(times, values, np.zeros_like(values))
    return path(np.clip(time, times[0], times[-1]))
