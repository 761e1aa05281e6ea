"""Where the parts of a body are: Oli's from its qpos, and the landmarks it shares with a human."""

import itertools
from functools import cache

import mujoco
import numpy as np

from oli import robot, shapes
from oli.motions.clip import continuous, rate_of_change
from oli.motions.signals import length
from oli.shapes import SIDES

Landmarks = dict[str, np.ndarray]  # the position [frames, 3] of each part in `PARTS`

LINK_NAMES = ["base", *robot.JOINTS]
# For each part of a human, the link that stands for it, and its rough share of the human's mass.
LIMBS = {
    "hip": ("hip_pitch", 0.057),
    "knee": ("knee", 0.069),
    "ankle": ("ankle_roll", 0.034),
    "shoulder": ("shoulder_roll", 0.016),
    "elbow": ("elbow", 0.021),
    "wrist": ("wrist_roll", 0.013),
}
PARTS = {"pelvis": ("base", 0.25), "chest": ("head_yaw", 0.25), "head": ("head_pitch", 0.08)} | {
    f"{side}_{part}": (f"{side}_{link}", share)
    for side in SIDES
    for part, (link, share) in LIMBS.items()
}

shared_model = cache(shapes.build_model)


def link_poses(qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions [frames, 32, 3] and wxyz quaternions [frames, 32, 4] of the links, in the world."""
    model = shared_model()
    data = mujoco.MjData(model)
    position = np.empty((len(qpos), len(LINK_NAMES), 3))
    quat = np.empty((len(qpos), len(LINK_NAMES), 4))
    for i, data.qpos in enumerate(qpos):
        mujoco.mj_kinematics(model, data)
        position[i] = data.xpos[1:]
        quat[i] = data.xquat[1:]
    return position, continuous(quat)


def landmarks(position: np.ndarray) -> Landmarks:
    """Oli's, from the positions of its links."""
    return {part: position[:, LINK_NAMES.index(link)] for part, (link, _) in PARTS.items()}


def centre_of_mass(at: Landmarks) -> np.ndarray:
    return np.sum([share * at[part] for part, (_, share) in PARTS.items()], axis=0)


def sole_corners(position: np.ndarray, quat: np.ndarray) -> np.ndarray:
    """[frames, 2 feet, 4, 3], from the links' poses."""
    feet = [LINK_NAMES.index(foot) for foot in robot.FEET]
    w = quat[:, feet, None, :1]
    v = quat[:, feet, None, 1:]
    twist = 2 * np.cross(v, shapes.SOLE_CORNERS)
    return position[:, feet, None] + shapes.SOLE_CORNERS + w * twist + np.cross(v, twist)


def footing(corners: np.ndarray, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """[frames, 2 feet]: the height of each sole's lowest corner, and its speed over the floor."""
    lowest = corners[..., 2].argmin(2)[..., None]
    speeds = length(rate_of_change(corners, fps)[..., :2])
    return corners[..., 2].min(2), np.take_along_axis(speeds, lowest, axis=2)[..., 0]


def penetration(qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[frames]: how deep the body's shapes are in each other, and its arms in the floor."""
    model = shared_model()
    apart = np.zeros((model.ngeom, model.ngeom), bool)
    for a, b in itertools.chain(*(itertools.product(*groups) for groups in shapes.APART)):
        apart[model.geom(a).id, model.geom(b).id] = True
    apart |= apart.T
    floor = model.geom("floor").id
    data = mujoco.MjData(model)
    in_body = np.zeros(len(qpos))
    in_floor = np.zeros(len(qpos))
    for i, data.qpos in enumerate(qpos):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        for (a, b), distance in zip(data.contact.geom.tolist(), data.contact.dist.tolist()):
            if apart[a, b]:
                depths = in_floor if floor in (a, b) else in_body
                depths[i] = max(depths[i], -distance)
    return in_body, in_floor
