"""Reads a controller's YAML and clips, and refuses what the tools would not simulate as it says."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.integrate import cumulative_trapezoid
from scipy.spatial.transform import Rotation

from oli import InputError, robot
from oli.motions import Clip
from oli.motions.clip import rate_of_change
from oli.motors import MAX_ACTION
from oli_tools import controller, mimic_controller

DEFAULT_JOYSTICK = 0.5  # what LimX's program takes for a limit that the file leaves out


@dataclass(frozen=True)
class Params:
    task: str
    rate: float
    layout: dict[str, Any]
    graph: Path
    joints: list[str]
    max_command: np.ndarray
    max_action: float
    motion_frames: int  # of the clip inside the graph, or 0
    clips: list[str]  # as the export named them


def read_params(file: Path) -> Params:
    try:
        return parse(yaml.safe_load(file.read_bytes()), file)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        problem = "is cut off, or a key is missing or wrong"
        raise InputError(f"{file} {problem}; restore it, or export again") from None


def parse(tree: dict[str, Any], file: Path) -> Params:
    config = tree["HumanoidRobotCfg"]
    control = config["control"]
    task = controller.PARAM_FILES[file.name]
    names = config.get("joint_names", controller.LIMX_JOINTS)
    joints = [name.removesuffix("_joint") for name in names]
    if sorted(joints) != sorted(robot.JOINTS):
        raise ValueError

    # An earlier export of many clips has the mimic_controller's file name, and not its sizes
    width = config["size"]["observations_size"]
    has_clip = file.name == controller.MIMIC_PARAMS and width == mimic_controller.PHASE + 1
    layout = controller.layout(task)
    simulated = controller.motor_settings(joints) | controller.OBS_SCALES
    if has_clip:
        del simulated["default_angle"]
    else:
        is_known = width == sum(layout["frame"].values())
        frame = layout["frame"] if is_known else {"unknown": width}
        layout = {"frame": frame, "history": config["size"]["obs_history_length"]}

    given = control | config["normalization"]["obs_scales"]
    changed = [key for key, x in simulated.items() if not np.allclose(given[key], x, atol=1e-4)]
    if changed:
        problem = f"the tools simulate LimX's published {', '.join(changed)} only"
        raise InputError(f"{file}: {problem}; restore the values")

    limits = {key: control.get(key, DEFAULT_JOYSTICK) for key in controller.JOYSTICK_KEYS}
    clip_scales = config["normalization"].get("clip_scales", {})
    limits["clip_actions"] = clip_scales.get("clip_actions", MAX_ACTION)
    for key, limit in limits.items():
        if not isinstance(limit, int | float) or not limit >= 0:
            raise InputError(f"{file}: {key} is {limit!r}; give a number, 0 or more")
    if has_clip and config["motion_frames"] < 1:
        raise ValueError
    return Params(
        task=task,
        rate=robot.CONTROLLER_RATE / control["decimation"],
        layout=layout,
        graph=file.parent / config["policy_dir"].strip("/") / "policy.onnx",
        joints=joints,
        max_command=np.array([limits[key] for key in controller.JOYSTICK_KEYS], float),
        max_action=float(limits["clip_actions"]),
        motion_frames=config["motion_frames"] if has_clip else 0,
        clips=[tree["source"]["clips"][0]] if has_clip else [],
    )


def read_rows(folder: Path, params: Params) -> dict[str, np.ndarray]:
    """The clips in `folder`, with their joints in the order of robot.JOINTS."""
    named = [folder / f"{name}.npy" for name in params.clips]
    order = controller.columns(controller.ROW, params.joints, robot.JOINTS)
    references = {}
    for file in named or sorted(folder.glob("*.npy")):
        try:
            rows = np.load(file).astype(np.float32)
        except (FileNotFoundError, ValueError, EOFError, AttributeError):
            rows = np.empty(0)
        if rows.shape[1:] != order.shape or len(rows) < 6 or not np.isfinite(rows).all():
            problem = f"is missing, cut off, or not 6 or more rows of {len(order)} finite numbers"
            raise InputError(f"{file} {problem}; export again")
        references[file.stem] = rows[:, order]
    if not references:
        raise InputError(f"{folder} holds no clip; export again, or give --motions")
    return references


def clip_from_rows(name: str, rows: np.ndarray, rate: int) -> Clip:
    """The reverse of `reference_rows`. The place and the heading are integrated, from zero."""
    angles, _, base = np.split(rows.astype(float), [controller.JOINTS, 2 * controller.JOINTS], 1)
    height, roll, pitch, *_, turn = base.T
    yaw_rate = (turn + rate_of_change(pitch, rate) * np.sin(roll)) / (np.cos(pitch) * np.cos(roll))
    yaw = cumulative_trapezoid(yaw_rate, dx=1 / rate, initial=0)
    rotation = Rotation.from_euler("ZYX", np.column_stack([yaw, pitch, roll]))
    position = cumulative_trapezoid(rotation.apply(base[:, 3:6]), dx=1 / rate, axis=0, initial=0)
    quaternion = rotation.as_quat(scalar_first=True)
    return Clip(name, rate, np.column_stack([position[:, :2], height, quaternion, angles]))
