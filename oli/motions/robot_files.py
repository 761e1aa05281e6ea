"""Motions that are Oli's already, as GMR, BeyondMimic, mjlab and MuJoCo write them."""

from pathlib import Path
from typing import Any

import numpy as np

from oli import InputError, robot
from oli.motions.archives import read_arrays
from oli.motions.clip import Clip, Span, excerpt
from oli.motions.csv_files import LAYOUT, read_csv
from oli.motions.faults import excess, when
from oli.motions.readings import JOINT_ORDERS, QUATERNION_ORDERS, best_reading
from oli.motions.signals import length
from oli.motions.text import read_text

SMPL_KEYS = {"poses", "pose_body", "body_pose", "betas", "smpl_poses", "thetas"}
SMPL_SHAPES = [(72,), (156,), (165,), (24, 3)]  # of a frame
HUMANML3D_SHAPES = [(263,), (22, 3)]
SEE_DOCS = "see docs/motions.md for the layouts that are read"


def read_robot_file(path: Path, fps: float | None, span: Span | None, notes: list[str]) -> Clip:
    """The clip in a .csv, .npz, .npy or .pkl file. `fps` counts only if it holds no frame rate."""
    content = read_csv(read_text(path)) if path.suffix.lower() == ".csv" else read_arrays(path)
    check_kind(content)
    try:
        bodies, quat, angles, quaternions, joints = unpack(content)
        rows = np.hstack([bodies[:, 0], quat, angles]).reshape(len(angles), 38)
        rows = np.hstack([rows, np.nan_to_num(bodies.reshape(len(rows), -1))])
        fps = fps if content.get("fps") is None else float(np.asarray(content["fps"]).item())
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"it lacks {error}; {SEE_DOCS}") from error
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"its arrays do not fit together; {SEE_DOCS}") from error
    if fps is None:
        raise InputError("it holds no frame rate; give --motion-fps (GMR writes CSV at 30 or less)")
    rows, bodies = np.hsplit(excerpt(rows, fps, span), [38])

    def refuse(fault: str, found: np.ndarray) -> None:
        if found.any():
            raise InputError(f"it has {fault} {when(found, fps, span)}; {LAYOUT}")

    norm = length(rows[:, 3:7])
    refuse("a quaternion whose length is not 1", np.abs(norm - 1) > 0.05)
    refuse("the base over 5 m from the floor", np.abs(rows[:, 2]) > 5)
    refuse("an angle too large for radians", np.abs(rows[:, 7:]).max(1) > 2 * np.pi)
    rows[:, 3:7] /= norm[:, None]
    qpos = best_reading(rows, fps, bodies.reshape(len(rows), -1, 3), quaternions, joints, notes)
    refuse("an angle over 1 rad past its limit", excess(qpos).max(1) > 1)
    return Clip(path.stem, fps, qpos)


def check_kind(content: Any) -> None:
    """Refuse what is no dictionary of a robot's arrays, by name if it is a human's motion."""
    keys = set(content) if isinstance(content, dict) else set()
    shape = getattr(content, "shape", ())[1:]
    if keys & {"root_pos", "body_states", "joint_pos"}:
        return
    if keys & SMPL_KEYS or shape in SMPL_SHAPES:
        raise InputError(
            "it holds a human's SMPL parameters, as AMASS does; convert it with scripts/"
            "smplx_to_robot.py --robot limx_oli_edu of github.com/limxdynamics/GMR"
        )
    if keys >= {"motion", "text"} or shape in HUMANML3D_SHAPES:
        raise InputError(
            "it holds a human's motion in HumanML3D's layout; convert its joint positions to BVH "
            "with visualization/joints2bvh.py of github.com/EricGuo5513/momask-codes"
        )
    lack = "lacks 'joint_pos'" if keys else "holds no dictionary of arrays"
    raise InputError(f"it {lack}; {SEE_DOCS}")


def unpack(
    content: dict[str, Any],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str], list[str]]:
    """The bodies' positions, the base's quaternion, the angles, and the orders of the last two.

    The base is the first body, and the layout's usual order is the first of those that may hold.
    """

    def array(key: str) -> np.ndarray:
        return np.asarray(content[key], dtype=float)

    def names(key: str) -> list[str]:
        return [] if content.get(key) is None else np.asarray(content[key]).astype(str).tolist()

    base = names("body_names").index("base_link") if "base_link" in names("body_names") else 0
    quaternions = list(QUATERNION_ORDERS)
    joints = list(JOINT_ORDERS)
    if "root_pos" in content:  # upstream GMR, and CSV
        bodies = array("root_pos")[:, None]
        quat = array("root_rot")
        angles = array("dof_pos")
    elif "body_states" in content:  # LimX's .npy
        bodies = np.roll(array("body_states")[..., :3], -base, axis=1)
        quat = array("body_states")[:, base, 3:7]
        angles = array("dof_pos_vel")[..., 0]
    else:  # LimX's .npz and .pkl, and those of BeyondMimic and mjlab, which have no names
        bodies = np.roll(array("body_pos_w"), -base, axis=1)
        quat = array("body_quat_w")[:, base]
        angles = array("joint_pos")
        quaternions.reverse()
        joints.reverse()

    if angles.shape[1] != 31:
        fix = "retarget its source to Oli instead"
        raise InputError(f"it has {angles.shape[1]} joints and Oli has 31; {fix}")
    if columns := names("joint_names") or names("dof_names"):
        columns = [name.lower().removesuffix("_joint") for name in columns]
        if missing := [joint for joint in robot.JOINTS if joint not in columns]:
            raise InputError(f"it names no joint {', '.join(missing)}; use the names in Oli's URDF")
        angles = angles[:, [columns.index(joint) for joint in robot.JOINTS]]
        joints = ["MuJoCo"]
    if content.get("quaternion_is_named"):
        quaternions = ["xyzw"]
    return bodies, quat, angles, quaternions, joints
