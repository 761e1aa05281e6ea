"""The folders that LimX's controllers read: their files, settings and order of joints."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from oli import robot
from oli_envs import COMMAND_RANGE, OBSERVATIONS, REFERENCE, TASKS

WALK_PARAMS = "walk_param.yaml"  # for LimX's walk_controller
MIMIC_PARAMS = "mimic_param.yaml"  # for their mimic_controller, which plays one clip
CLIPS_PARAMS = "clips_param.yaml"  # of many clips, which no program of theirs runs
PARAM_FILES = {WALK_PARAMS: "velocity", MIMIC_PARAMS: "mimic", CLIPS_PARAMS: "mimic"}
POLICY_DIR = "policy/default"

JOINTS = len(robot.JOINTS)
# LimX's SDK has the head's pitch before its yaw. Their MJCF, and so robot.JOINTS, has the yaw first
LIMX_JOINTS = [*robot.JOINTS[:15], "head_pitch", "head_yaw", *robot.JOINTS[17:]]
ROW = {name: len(part.mirror) for name, part in REFERENCE.items()}  # of a clip
ACTION = {"action": JOINTS}

JOYSTICK_KEYS = ("max_vx", "max_vy", "max_vz")
# The joystick is clipped to ± a limit, so the smaller side of each trained range counts
TRAINED_JOYSTICK = np.abs(COMMAND_RANGE).min(0)
MOTOR_KEYS = {
    "action_scale": robot.ACTION_SCALE,
    "kp": robot.KP,
    "kd": robot.KD,
    "default_angle": robot.HOME,
    "user_torque_limit": robot.TORQUE_LIMIT,
}
OBS_SCALES = {
    "ang_vel": OBSERVATIONS["angular_velocity"].scale,
    "dof_pos": OBSERVATIONS["joint_position"].scale,
    "dof_vel": OBSERVATIONS["joint_velocity"].scale,
}


def layout(task: str) -> dict[str, Any]:
    """What a policy of this task observes."""
    env = TASKS[task]
    frame = {name: len(env.observations[name].mirror) for name in env.frame_names}
    return {"frame": frame, "history": env.num_frames}


def motor_settings(joints: list[str]) -> dict[str, list[float]]:
    order = columns(ACTION, robot.JOINTS, joints)
    return {key: values[order].tolist() for key, values in MOTOR_KEYS.items()}


def settings(task: str, rate: int, max_command: np.ndarray, max_action: float) -> dict[str, Any]:
    """The keys that have an effect, and `joint_names`, which is for people and for our tools."""
    control: dict[str, Any] = {"decimation": robot.CONTROLLER_RATE // rate}
    if task == "velocity":
        control |= zip(JOYSTICK_KEYS, np.minimum(max_command, TRAINED_JOYSTICK).tolist())
    return {
        "policy_dir": f"/{POLICY_DIR}",
        "joint_names": [f"{joint}_joint" for joint in LIMX_JOINTS],
        "control": control | motor_settings(LIMX_JOINTS),
        "normalization": {"clip_scales": {"clip_actions": max_action}, "obs_scales": OBS_SCALES},
        "size": {
            "actions_size": JOINTS,
            "observations_size": sum(layout(task)["frame"].values()),
            "obs_history_length": layout(task)["history"],
        },
    }


def columns(
    frame: dict[str, int], source: list[str], target: list[str], history: int = 1
) -> np.ndarray:
    """The columns that take frames with their joints in `source` order to `target` order."""
    order = [source.index(joint) for joint in target]
    index: list[int] = []
    for width in list(frame.values()) * history:
        index += [len(index) + i for i in (order if width == JOINTS else range(width))]
    return np.array(index, dtype=np.int64)


def wrap(
    model: onnx.ModelProto,
    before: list[onnx.NodeProto],
    after: list[onnx.NodeProto],
    constants: dict[str, np.ndarray],
    shapes: tuple[list, list],
) -> onnx.ModelProto:
    """A graph from `obs` to `actions`, of these shapes, with `model` in its middle.

    The last node `before` feeds the model, and the first node `after` takes its output first.
    """
    model = onnx.compose.add_prefix(model, "_")  # a copy, in which our names are free
    del model.metadata_props[:]  # its checksum no longer holds
    graph = model.graph
    before[-1].output.append(graph.input[0].name)
    after[0].input.insert(0, graph.output[0].name)
    for node in reversed(before):
        graph.node.insert(0, node)
    graph.node.extend(after)
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
    graph.input[0].CopyFrom(helper.make_tensor_value_info("obs", TensorProto.FLOAT, shapes[0]))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("actions", TensorProto.FLOAT, shapes[1]))
    return model


def reorder(
    model: onnx.ModelProto, task: str, old: list[str], new: list[str], rows: int | str = 1
) -> onnx.ModelProto:
    """The same policy as `obs` [rows, n] -> `actions` [rows, 31], with joints in `new` order."""
    observed = columns(source=new, target=old, **layout(task))
    constants = {"in": observed, "out": columns(ACTION, old, new)}
    before = [helper.make_node("Gather", ["obs", "in"], [], axis=1)]
    after = [helper.make_node("Gather", ["out"], ["actions"], axis=1)]
    return wrap(model, before, after, constants, ([rows, len(observed)], [rows, JOINTS]))
