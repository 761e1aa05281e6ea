"""Measure how well a clip suits the robot, and how near it stays to the human that it came from."""

import itertools

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from oli import robot, shapes
from oli.motions.clip import Clip, continuous, rate_of_change
from oli.motions.human import Human
from oli.motions.signals import length

FLOOR_TOLERANCE = 0.01  # m: a sole this near to the floor is on it
# The links that stand for a human's joints.
LANDMARKS = {
    "feet": {"left_ankle": "left_ankle_roll", "right_ankle": "right_ankle_roll"},
    "hands": {"left_wrist": "left_wrist_roll", "right_wrist": "right_wrist_roll"},
    "pelvis": {"pelvis": "base"},
}
LEGEND = (
    "Heights, overlap and distances from the scaled human (feet, hands, pelvis) are in cm, "
    "slip is in cm/s,\n"
    "and past_limit and too_fast are per cent of the frames. docs/motions.md defines them."
)
LINK_NAMES = ["base", *robot.JOINTS]


def link_poses(qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions [frames, 32, 3] and wxyz quaternions [frames, 32, 4] of the links, in the world."""
    model = robot.build_spec().compile()
    data = mujoco.MjData(model)
    poses = np.empty((len(qpos), len(LINK_NAMES), 7))
    for i, data.qpos in enumerate(qpos):
        mujoco.mj_kinematics(model, data)
        poses[i, :, :3] = data.xpos[1:]
        poses[i, :, 3:] = data.xquat[1:]
    return poses[..., :3], continuous(poses[..., 3:])


def penetration(qpos: np.ndarray) -> np.ndarray:
    """[frames]: how deep the body's shapes are in each other, in metres."""
    model = shapes.build_model()
    apart = np.zeros((model.ngeom, model.ngeom), bool)
    for a, b in itertools.chain(*(itertools.product(*groups) for groups in shapes.APART)):
        apart[model.geom(a).id, model.geom(b).id] = True
    apart |= apart.T
    data = mujoco.MjData(model)
    depths = np.zeros(len(qpos))
    for i, data.qpos in enumerate(qpos):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        depths[i] = (-data.contact.dist[apart[data.contact.geom1, data.contact.geom2]]).max(
            initial=0
        )
    return depths


def sole_corners(position: np.ndarray, quat: np.ndarray) -> np.ndarray:
    """[frames, 2 feet, 4, 3], from the links' poses."""
    feet = [LINK_NAMES.index(foot) for foot in robot.FEET]
    turns = [Rotation.from_quat(quat[:, foot], scalar_first=True).as_matrix() for foot in feet]
    return position[:, feet, None] + np.einsum("ftij,cj->tfci", turns, shapes.SOLE_CORNERS)


def measure(clip: Clip, human: Human | None = None) -> dict[str, float]:
    """The figures of the report, which docs/motions.md defines."""
    position, quat = link_poses(clip.qpos)
    corners = sole_corners(position, quat)
    lowest = corners[..., 2].argmin(2)[..., None]
    height = corners[..., 2].min(2)
    stance = height.min(1)  # the lower sole
    speed = np.take_along_axis(length(rate_of_change(corners, clip.fps)[..., :2]), lowest, axis=2)[
        ..., 0
    ]
    touching = height < np.percentile(stance, 10) + FLOOR_TOLERANCE / 2
    angles = clip.qpos[:, 7:]
    figures = {
        "sole_min": stance.min(),
        "sole_low": np.percentile(stance, 10),
        "sole_high": np.percentile(stance, 95),
        "slip": speed[touching].mean(),
        "past_limit": ((angles < robot.LOWER - 1e-3) | (angles > robot.UPPER + 1e-3)).any(1).mean(),
        "too_fast": (np.abs(np.diff(angles, axis=0)) * clip.fps > robot.SPEED_LIMIT).any(1).mean(),
        "overlap": penetration(clip.qpos).max(),
    }
    if human:
        for name, pairs in LANDMARKS.items():
            gaps = [
                position[:, LINK_NAMES.index(link)] - human.position[part]
                for part, link in pairs.items()
            ]
            figures[name] = length(np.array(gaps)).mean()
    return {"seconds": clip.seconds} | {name: 100 * float(value) for name, value in figures.items()}


def warnings(figures: dict[str, float]) -> list[str]:
    """What a policy will find hard or impossible in a clip with these figures."""
    faults = {
        "hovers": figures["sole_low"] > 100 * FLOOR_TOLERANCE,
        "sinks": figures["sole_min"] < -100 * FLOOR_TOLERANCE,
        "slips": figures["slip"] > 5,
        "past limits": figures["past_limit"] > 0,
        "too fast": figures["too_fast"] > 0,
        "overlaps": figures["overlap"] > 1,
    }
    return [fault for fault, found in faults.items() if found]


def table(reports: dict[str, dict[str, float]]) -> str:
    """A Markdown table with a row for each clip's figures."""
    columns = list({column: None for figures in reports.values() for column in figures})
    rows = [["clip", *columns, "warnings"]]
    for name, figures in reports.items():
        cells = [f"{figures[column]:z.1f}" if column in figures else "" for column in columns]
        rows.append([name, *cells, ", ".join(warnings(figures))])
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
