"""A recorded human at Oli's size and in its axes, freed of the file's units and rest pose.

Each part gets the frame of the link that stands for it: x forward, y left and z up in a body that
stands with its arms hanging. A BVH file does not say how its joints' axes lie in the body, so that
is measured from the motion.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from oli import InputError, robot, shapes
from oli.motions import bvh
from oli.motions.body import LINK_NAMES, Landmarks
from oli.motions.clip import MIN_SECONDS, Span, interpolate, rate_of_change
from oli.motions.faults import judge, posture_faults
from oli.motions.signals import RATE, UP, length, lowpass, unit
from oli.motions.skeleton import LIMBS, match_parts
from oli.motions.upright import find_upright
from oli.shapes import SIDES

CUTOFF = 6.0  # Hz: what is faster is mostly the capture's noise
TOP_SPEED = 50.0  # m/s: hips that move faster were lost by the capture
LEG = [LINK_NAMES.index(f"left_{name}") for name in ("hip_roll", "hip_yaw", "knee", "ankle_pitch")]
LEG_LENGTH = -robot.OFFSET[LEG, 2].sum()
ANKLE_HEIGHT = -shapes.SOLE_CORNERS[0, 2]


@dataclass
class Human:
    """One row a frame, at `RATE`. The floor is at z = 0."""

    position: Landmarks  # "pelvis" is between the hips and "chest" between the shoulders
    rotation: dict[str, Rotation]  # of the part that starts at that joint
    bend: dict[str, np.ndarray]  # of the knees and elbows, signed as Oli's are
    notes: list[str]  # what was odd in the file, and put right


def read_human(text: str, name_map: dict[str, str], span: Span | None = None) -> Human:
    """The performer in the text of a BVH file, who must be on their feet."""
    notes: list[str] = []
    position, axes = read_joints(text, name_map, span, notes)
    left = unit(position["left_hip"] - position["right_hip"])
    across = unit(position["left_shoulder"] - position["right_shoulder"])
    spine = unit(position["chest"] - position["pelvis"])

    # A rig's axes lie along its bones, or along the world's as it stands at rest. Either way, one
    # runs up the spine.
    rotation = {}
    bend = {}
    trunk = ("pelvis", "pelvis", left), ("chest", "chest", across), ("head", "chest", across)
    for part, like, sideways in trunk:
        y = local_mean(axes[like], sideways)
        z = nearest_axis(local_mean(axes[like], spine))
        rotation[part] = frame(axes[part] @ z, axes[part] @ y)

    for root, middle, end in LIMBS:
        is_arm = end.endswith("wrist")
        sign = -1 if is_arm else 1
        upper = unit(position[root] - position[middle])
        lower = unit(position[middle] - position[end])
        normal = sign * np.cross(upper, lower)  # it shows the hinge only when the limb is bent
        hinge = local_mean(axes[root], normal + 0.01 * (across if is_arm else left))
        rotation[root] = frame(upper, normal + 0.5 * axes[root] @ hinge)
        bend[middle] = sign * np.arccos(np.clip((upper * lower).sum(1), -1, 1))
        if is_arm:  # with its channels at zero, an arm is straight and untwisted
            rotation[end] = frame(axes[end] @ local_mean(axes[middle], lower), axes[end] @ hinge)

    # A foot is flat when its ankle is lowest and slowest. If it never comes down, it is square to
    # its shin on average.
    lowest = np.minimum(position["left_ankle"][:, 2], position["right_ankle"][:, 2])
    floor = np.percentile(lowest, 20)
    for side in SIDES:
        knee, ankle, toe = (position[f"{side}_{joint}"] for joint in ("knee", "ankle", "toe"))
        foot = axes[f"{side}_ankle"]
        speed = length(rate_of_change(ankle, RATE))
        flat = np.exp(-np.maximum(ankle[:, 2] - floor, 0) / 0.02) / (1 + (speed / 0.1) ** 2)
        up = foot @ local_mean(foot, flat[:, None] * UP + 1e-4 * unit(knee - ankle))
        rotation[f"{side}_ankle"] = frame(up, np.cross(up, toe - ankle))
    judge(posture_faults(position, RATE), RATE, span)
    if sum((left * rotation[f"{side}_ankle"].apply([0, 1, 0])).sum() for side in SIDES) < 0:
        raise InputError("its left and right are swapped; export it unmirrored, or use --joint-map")

    origin = np.array([*position["pelvis"][0, :2], floor - ANKLE_HEIGHT])
    position = {part: points - origin for part, points in position.items()}
    return Human(position, rotation, bend, notes)


def read_joints(
    text: str, name_map: dict[str, str], span: Span | None, notes: list[str]
) -> tuple[Landmarks, dict[str, np.ndarray]]:
    """Each part's position and the rig's axes there: smooth, at `RATE`, z up, at Oli's size."""
    joints, frames, fps = bvh.parse(text, span, notes)
    parts = match_parts(joints, name_map)
    poses = bvh.world_poses(list(parts.values()), frames)
    at = centred({part: poses[joint][0] for part, joint in parts.items()})
    rest = centred({part: joint.rest_position for part, joint in parts.items()})

    bones = [bone for limb in LIMBS for bone in pairwise(limb)]
    bones += [("left_hip", "right_hip"), ("left_shoulder", "right_shoulder"), ("pelvis", "chest")]
    for a, b in bones:
        if np.all(at[a] == at[b], axis=1).any():
            fix = "export it with offsets, or name them with --joint-map"
            raise InputError(f"its {a} and {b} are in one place; {fix}")
    halves = [(f"{side}_{end}", f"{side}_knee") for side in SIDES for end in ("hip", "ankle")]
    leg = 2 * np.mean([length(at[end] - at[knee]) for end, knee in halves])
    scale = LEG_LENGTH / leg

    # Many exporters put a T-pose first. It shows as a leap that the next frame does not continue.
    leaps = length(np.diff([points[:3] for points in at.values()], axis=1)).max(0)
    start = int(len(leaps) > 1 and leaps[0] > 0.05 * leg + 3 * leaps[1])
    jumps = np.abs(np.diff(at["pelvis"], axis=0)).max(1) * scale * fps > TOP_SPEED
    jumps[:start] = False
    judge({"leaps": np.r_[False, jumps]}, fps, span)

    if (frames - start - 1) / fps < MIN_SECONDS:
        raise InputError(f"it is little but a T-pose; give at least {MIN_SECONDS:g} s of motion")

    def tidy(values: np.ndarray) -> np.ndarray:
        rows = lowpass(values[start:].reshape(frames - start, -1), CUTOFF, fps)
        return interpolate(rows, fps, RATE).reshape(-1, *values.shape[1:])

    def scaled(pose: Landmarks) -> Landmarks:
        return {part: points * scale for part, points in pose.items()}

    at = {part: tidy(points) for part, points in at.items()}
    upright = find_upright(scaled(at), scaled(rest), notes)
    position = scaled({part: points @ upright.T for part, points in at.items()})
    return position, {part: upright @ tidy(poses[joint][1]) for part, joint in parts.items()}


def centred(at: Landmarks) -> Landmarks:
    """With the pelvis between the hips and the chest between the shoulders, as rigs differ."""
    return at | {
        "pelvis": (at["left_hip"] + at["right_hip"]) / 2,
        "chest": (at["left_shoulder"] + at["right_shoulder"]) / 2,
    }


def local_mean(axes: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The mean direction of vectors [frames, 3], as seen from moving axes [frames, 3, 3]."""
    return unit(np.einsum("tij,ti->j", axes, vectors))


def nearest_axis(vector: np.ndarray) -> np.ndarray:
    return np.eye(3)[np.abs(vector).argmax()] * np.sign(vector)


def frame(up: np.ndarray, left: np.ndarray) -> Rotation:
    """The rotations whose z axis is `up` and whose y axis is as near to `left` as that allows."""
    x = unit(np.cross(left, up))
    z = unit(up)
    return Rotation.from_matrix(np.stack([x, np.cross(z, x), z], axis=-1))
