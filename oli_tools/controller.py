"""The folder that LimX's controller reads: its files, its settings, its inputs and its order of joints."""

from typing import Any

import numpy as np
import onnx

from oli import robot
from oli.motors import MAX_ACTION
from oli_envs import COMMAND_RANGE, OBSERVATIONS, REFERENCE, TASKS

PARAM_FILES = {"velocity": "walk_param.yaml", "mimic": "mimic_param.yaml"}
POLICY_DIR = "policy/default"

# LimX trains with the head's pitch before its yaw. Their MJCF, and so robot.JOINTS, has the yaw first.
LIMX_JOINTS = [*robot.JOINTS[:15], "head_pitch", "head_yaw", *robot.JOINTS[17:]]

ROW = {name: len(part.mirror) for name, part in REFERENCE.items()}  # of a clip


def layout(task: str) -> dict[str, Any]:
    """The input that the controller gives a policy of this task."""
    env = TASKS[task]
    frame = {name: len(env.observations[name].mirror) for name in env.frame_names}
    return {"frame": frame, "history": env.num_frames}


def motor_settings(joints: list[str]) -> dict[str, list[float]]:
    order = [robot.JOINTS.index(joint) for joint in joints]
    tables = {"action_scale": robot.ACTION_SCALE, "kp": robot.KP, "kd": robot.KD}
    tables |= {"default_angle": robot.HOME, "user_torque_limit": robot.TORQUE_LIMIT}
    return {key: table[order].tolist() for key, table in tables.items()}


def input_scales() -> dict[str, float]:
    names = {
        "ang_vel": "angular_velocity",
        "dof_pos": "joint_position",
        "dof_vel": "joint_velocity",
    }
    return {key: OBSERVATIONS[name].scale for key, name in names.items()}


def settings(task: str, rate: int, history: int) -> dict[str, Any]:
    """Every key that the controller reads, and `joint_names`, which is for people and for our tools."""
    # The joystick is clipped to +-limit, so the smaller side of each trained range counts.
    joystick = dict(zip(("max_vx", "max_vy", "max_vz"), np.abs(COMMAND_RANGE).min(0).tolist()))
    sizes = {
        "actions_size": 31,
        "observations_size": sum(layout(task)["frame"].values()),
        "obs_history_length": history,
    }
    # The controller needs clip_observations, lin_vel, height_measurements and gait_* to be there, and uses none.
    return {
        "policy_dir": f"/{POLICY_DIR}",
        "joint_names": [f"{joint}_joint" for joint in LIMX_JOINTS],
        "control": {"decimation": robot.CONTROLLER_RATE // rate}
        | joystick
        | motor_settings(LIMX_JOINTS),
        "normalization": {
            "clip_scales": {"clip_actions": MAX_ACTION, "clip_observations": 100.0},
            "obs_scales": input_scales() | {"lin_vel": 1.0, "height_measurements": 1.0},
        },
        "size": sizes | {"gait_freq": 1.0, "gait_offset": 0.5},
    }


def columns(
    frame: dict[str, int], source: list[str], target: list[str], history: int = 1
) -> np.ndarray:
    """The columns to take from frames with their joints in `source` order, to have them in `target` order."""
    order = [source.index(joint) for joint in target]
    index: list[int] = []
    for width in list(frame.values()) * history:
        index += [len(index) + i for i in (order if width == len(order) else range(width))]
    return np.array(index, dtype=np.int64)


def reorder(
    model: onnx.ModelProto,
    layout: dict[str, Any],
    old: list[str],
    new: list[str],
    rows: int | str = 1,
) -> onnx.ModelProto:
    """The same policy as `obs` [rows, n] -> `actions` [rows, 31], with the joints in the `new` order."""
    model = onnx.compose.add_prefix(model, "_")  # a copy, in which our names are free
    del model.metadata_props[:]  # its checksum no longer holds
    graph = model.graph
    helper = onnx.helper
    inputs = columns(layout["frame"], new, old, layout["history"])
    outputs = columns({"action": 31}, old, new)
    graph.initializer.extend(
        [onnx.numpy_helper.from_array(inputs, "in"), onnx.numpy_helper.from_array(outputs, "out")]
    )
    graph.node.insert(0, helper.make_node("Gather", ["obs", "in"], [graph.input[0].name], axis=1))
    graph.node.append(
        helper.make_node("Gather", [graph.output[0].name, "out"], ["actions"], axis=1)
    )
    graph.input[0].CopyFrom(
        helper.make_tensor_value_info("obs", onnx.TensorProto.FLOAT, [rows, len(inputs)])
    )
    graph.output[0].CopyFrom(
        helper.make_tensor_value_info("actions", onnx.TensorProto.FLOAT, [rows, 31])
    )
    return model
