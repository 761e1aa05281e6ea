"""Motions that are Oli's already, as LimX's GMR, upstream GMR and BeyondMimic write them."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from oli import InputError, robot
from oli.motions.archives import read_arrays
from oli.motions.clip import Clip, check_length
from oli.motions.text import parse_numbers, read_text

FROM_XYZW = [3, 0, 1, 2]
LIMIT_TOLERANCE = 1.0  # rad: an angle further past its limit is misread
NUMBER = re.compile(r"[-+.,\de]*\d")
PARENTS = dict(robot.LINKS[["link", "parent"]].tolist())


def depth(link: str) -> int:
    return 0 if link == "base" else 1 + depth(PARENTS[link])


ISAAC_ORDER = sorted(robot.JOINTS, key=depth)  # Isaac Lab lists the joints breadth first


def read_robot_file(path: Path, fps: float | None) -> Clip:
    """The clip in a .csv, .npz, .npy or .pkl file. `fps` counts only if it holds no frame rate."""
    content = read_csv(read_text(path)) if path.suffix.lower() == ".csv" else read_arrays(path)
    try:
        position, quat, angles, names = unpack(content)
        qpos = np.hstack([position, quat, angles[:, joint_columns(names, angles.shape[1])]]).astype(
            float
        )
        qpos = qpos.reshape(len(angles), 38)
        fps = fps if content.get("fps") is None else float(np.asarray(content["fps"]).item())
    except InputError:
        raise
    except KeyError as error:
        raise InputError(
            f"it lacks {error}; see docs/motions.md for the layouts that are read"
        ) from error
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(
            "its arrays do not fit together; see docs/motions.md for their shapes"
        ) from error
    if fps is None:
        raise InputError(
            "it does not hold its frame rate; "
            "give it with --motion-fps (GMR writes CSV at 30 or less)"
        )
    check_length(len(qpos), fps)

    norm = np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    excess = np.maximum(robot.LOWER - qpos[:, 7:], qpos[:, 7:] - robot.UPPER)
    faults = {
        "a value that is not finite; repair that frame or cut it out": ~np.isfinite(qpos),
        "a quaternion whose length is not 1; check the order of the columns": np.abs(norm - 1)
        > 0.05,
        "an angle far past its limit; give radians, in Oli's order of joints": excess
        > LIMIT_TOLERANCE,
        "the base over 5 m from the floor; give metres, with z up": np.abs(qpos[:, 2:3]) > 5,
    }
    for fault, found in faults.items():
        if found.any():
            raise InputError(f"frame {found.any(1).argmax()} has {fault}")
    qpos[:, 3:7] /= norm
    # Tilted by over 120 degrees: w was read as x.
    if np.median(np.square(qpos[:, 4:6]).sum(1)) > 0.75:
        raise InputError(
            "the base is upside down; docs/motions.md gives the order of each layout's quaternion"
        )
    return Clip(path.stem, fps, qpos)


def unpack(content: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """The base's position and wxyz quaternion, the angles, and the names of their columns."""

    def array(key: str) -> np.ndarray:
        return np.asarray(content[key], dtype=float)

    def names(key: str, default: list[str]) -> list[str]:
        return (
            default if content.get(key) is None else np.asarray(content[key]).astype(str).tolist()
        )

    if "root_pos" in content:  # upstream GMR
        return (
            array("root_pos"),
            array("root_rot")[:, FROM_XYZW],
            array("dof_pos"),
            names("dof_names", robot.JOINTS),
        )
    bodies = names("body_names", [])
    base = bodies.index("base_link") if "base_link" in bodies else 0
    if "body_states" in content:  # LimX's .npy
        state = array("body_states")[:, base]
        return (
            state[:, :3],
            state[:, 3:7][:, FROM_XYZW],
            array("dof_pos_vel")[..., 0],
            names("dof_names", robot.JOINTS),
        )
    angles = array("joint_pos")  # LimX's .npz and .pkl, and BeyondMimic's, which has no names
    return (
        array("body_pos_w")[:, base],
        array("body_quat_w")[:, base],
        angles,
        names("joint_names", ISAAC_ORDER),
    )


def joint_columns(names: list[str], count: int) -> list[int]:
    """The column of each of Oli's joints, among `count` columns with these names."""
    if count != len(robot.JOINTS):
        raise InputError(
            f"it has {count} joints and Oli has {len(robot.JOINTS)}; "
            "retarget its source to Oli instead"
        )
    names = [name.lower().removesuffix("_joint") for name in names]
    if missing := [joint for joint in robot.JOINTS if joint not in names]:
        raise InputError(f"it names no joint {', '.join(missing)}; use the names in Oli's URDF")
    return [names.index(joint) for joint in robot.JOINTS]


def read_csv(text: str) -> dict[str, Any]:
    """GMR's table of position, xyzw quaternion and angles. A header may reorder it."""
    delimiter = ";" if ";" in text else "\t" if "\t" in text.replace(",\t", ",") else ","
    lines = (line.rstrip(f"{delimiter} ") for line in text.split("\n"))
    rows = [
        [cell.strip(' \t"').lower() for cell in line.split(delimiter)] if line else []
        for line in lines
    ]
    # The header that pandas writes for unnamed columns.
    numbered = [str(column) for column in range(38)]
    data = [
        i
        for i, row in enumerate(rows)
        if row != numbered and any(NUMBER.fullmatch(cell) for cell in row)
    ]
    if not data:
        raise InputError(
            "it has no row of numbers; write one for each frame, with commas between them"
        )
    start = data[0]
    width = len(rows[data[0]])
    if width != 38:
        raise InputError(
            f"line {start + 1} has {width} values, so {max(width - 7, 0)} joints and Oli has 31; "
            "remove any column of times or indices, or retarget its source to Oli"
        )
    table = parse_numbers(
        ([cell.replace(",", ".") for cell in row] for row in rows[start:]), width, start + 1
    )

    header = next((row for row in rows[:start][::-1] if len(row) == width), [])
    named = any(cell.removesuffix("_joint") in robot.JOINTS for cell in header)
    scalar_first = header and re.search(r"(^|[\W_]|q|rot|quat)w$", header[3])
    quat = table[:, [4, 5, 6, 3] if scalar_first else [3, 4, 5, 6]]
    names = header[7:] if named else None
    return {"root_pos": table[:, :3], "root_rot": quat, "dof_pos": table[:, 7:], "dof_names": names}
