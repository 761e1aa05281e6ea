"""Choose among the orders that a file's quaternion and unnamed joints may be in, by physics."""

from itertools import product

import numpy as np

from oli import InputError, robot
from oli.motions import body
from oli.motions.clip import Clip, reference_rows
from oli.motions.faults import excess
from oli.motions.signals import length

PARENTS = dict(robot.LINKS[["link", "parent"]].tolist())
AGREEMENT = 0.02  # m, between a stored body and the link that the angles put there
MARGIN = 0.03  # of `plausibility`: readings that differ by less are as good as each other


def depth(link: str) -> int:
    return 0 if link == "base" else 1 + depth(PARENTS[link])


# For each order, the columns that give those of a clip. Isaac Lab lists joints breadth first.
QUATERNION_ORDERS = {"xyzw": [3, 0, 1, 2], "wxyz": [0, 1, 2, 3]}
JOINT_ORDERS = {
    "MuJoCo": list(range(31)),
    "Isaac Lab": [sorted(robot.JOINTS, key=depth).index(joint) for joint in robot.JOINTS],
}


def disagreement(qpos: np.ndarray, bodies: np.ndarray) -> float:
    """How far the worst link is from a stored body [frames, n, 3], whatever the bodies' order."""
    frames = np.linspace(0, len(qpos) - 1, 50).astype(int)
    stored = bodies[frames][:, bodies.any((0, 2))]  # some programs fill unused bodies with zeros
    distances = length(body.link_poses(qpos[frames])[0][:, :, None] - stored[:, None])
    # A file may have more bodies than Oli has links, or fewer.
    nearest = distances.min(2 if stored.shape[1] >= len(body.LINK_NAMES) else 1)
    return nearest.mean(0).max(initial=0)


def plausibility(qpos: np.ndarray, fps: float) -> float:
    """Roughly the share of frames with a sole flat and still on the floor, and joints in range."""
    corners = body.sole_corners(*body.link_poses(qpos))
    height, speed = body.footing(corners, fps)
    misfit = np.abs(height) + np.ptp(corners[..., 2], axis=2) + 0.1 * speed  # m
    return np.exp(-(misfit.min(1) + 0.1 * excess(qpos).sum(1)) / 0.05).mean()


def best_reading(
    rows: np.ndarray,
    fps: float,
    bodies: np.ndarray,
    quaternions: list[str],
    joints: list[str],
    notes: list[str],
) -> np.ndarray:
    """qpos from a file's rows [frames, 38]. The first orders count unless others fit better."""
    readings = {}
    for quaternion, order in product(quaternions, joints):
        quat = rows[:, 3:7][:, QUATERNION_ORDERS[quaternion]]
        angles = rows[:, 7:][:, JOINT_ORDERS[order]]
        name = f"a {quaternion} quaternion"
        if len(joints) > 1:
            name += f" and {order}'s order of joints"
        readings[name] = np.hstack([rows[:, :3], quat, angles])
    usual = next(iter(readings))

    agreeing = [name for name, qpos in readings.items() if disagreement(qpos, bodies) < AGREEMENT]
    if not agreeing:
        cause = "its bodies are not where its joint angles put them"
        if len(joints) > 1:
            raise InputError(f"{cause}, in the order of {' or '.join(joints)}; add joint_names")
        notes.append(f"{cause}; the angles are used")
    scores = {name: plausibility(readings[name], fps) for name in agreeing or readings}
    best, *rivals = [name for name in scores if scores[name] > max(scores.values()) - MARGIN]

    def task(name: str) -> np.ndarray:
        return reference_rows(Clip(name, fps, readings[name]), fps)

    # A robot that stands still and faces the other way has the same task.
    if rivals := [name for name in rivals if not np.allclose(task(name), task(best), atol=0.02)]:
        notes.append(f"it was read with {best}, but {rivals[0]} would fit too; name the columns")
    elif best != usual:
        notes.append(f"it was read with {best}, as nothing else fits")
    return readings[best]
