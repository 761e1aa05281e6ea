"""An imitation policy and one clip, as the three graphs that LimX's mimic_controller loads.

That program knows no reference and no default pose. It gives a flat vector: its senses with
absolute angles, the phase, three zeros, and the outputs of two encoders. Its action is an absolute
angle over the action scale. So our graph looks the reference up by the phase, and shifts the rest.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from oli import robot
from oli_envs import OBSERVATIONS
from oli_tools import controller
from oli_tools.controller import ACTION, JOINTS, LIMX_JOINTS, ROW

SENSES = {name: n for name, n in controller.layout("mimic")["frame"].items() if name not in ROW}
PHASE = sum(SENSES.values())  # its index, after the senses
# The sizes of LimX's own encoders, so that our policy also runs beside theirs
ENCODERS = {"lin_encoder": 3, "priv_encoder": 32}
HISTORY = 10
WIDTH = PHASE + 1 + 3 + sum(ENCODERS.values())
HOME_ACTION = (robot.HOME / robot.ACTION_SCALE).astype(np.float32)  # holds the default pose


def offsets(is_first: bool) -> np.ndarray:
    """Their senses less ours, in the order of robot.JOINTS. Both start with a last action of 0."""
    parts = {name: np.zeros(width) for name, width in SENSES.items()}
    parts["joint_position"] += robot.HOME * OBSERVATIONS["joint_position"].scale
    parts["last_action"] += 0 if is_first else HOME_ACTION
    return np.concatenate(list(parts.values()), dtype=np.float32)


def settings(common: dict[str, Any], motion_frames: int) -> dict[str, Any]:
    """From those of the export of many clips."""
    control = {key: x for key, x in common["control"].items() if key != "default_angle"}
    size = common["size"] | {
        "observations_size": PHASE + 1,
        "obs_history_length": HISTORY,
        "encoder_output_size": list(ENCODERS.values()),
    }
    return common | {"motion_frames": motion_frames, "control": control, "size": size}


def graphs(model: onnx.ModelProto, rows: np.ndarray) -> dict[str, onnx.ModelProto]:
    """By the names of their files. `model` and `rows` are in the order of robot.JOINTS."""
    encoders = {name: stub(model, size) for name, size in ENCODERS.items()}
    return {"policy": with_clip(model, rows)} | encoders


def with_clip(model: onnx.ModelProto, rows: np.ndarray) -> onnx.ModelProto:
    """The phase is step / len(rows), and stays at 1 from then on."""
    constants = {
        "senses_at": controller.columns(SENSES, LIMX_JOINTS, robot.JOINTS)[None],
        "phase_at": np.array([PHASE], np.int64),
        "motion_frames": np.array(len(rows), np.float32),
        "one": np.array(1, np.int64),
        "offsets": np.stack([offsets(is_first=True), offsets(is_first=False)]),
        "goals": rows[np.minimum(np.arange(len(rows) + 1) + 1, len(rows) - 1)],
        "home_action": HOME_ACTION,
        "actions_at": controller.columns(ACTION, robot.JOINTS, LIMX_JOINTS),
    }
    node = helper.make_node
    before = [
        node("Gather", ["obs", "phase_at"], ["phase"]),
        node("Mul", ["phase", "motion_frames"], ["time"]),
        node("Round", ["time"], ["rounded"]),
        node("Cast", ["rounded"], ["step"], to=TensorProto.INT64),
        node("Gather", ["goals", "step"], ["goal"]),
        node("Min", ["step", "one"], ["has_acted"]),
        node("Gather", ["offsets", "has_acted"], ["offset"]),
        node("Gather", ["obs", "senses_at"], ["their_senses"]),
        node("Sub", ["their_senses", "offset"], ["senses"]),
        node("Concat", ["senses", "goal"], [], axis=1),
    ]
    after = [
        node("Add", ["home_action"], ["absolute"]),
        node("Gather", ["absolute", "actions_at"], ["actions"], axis=1),
    ]
    return controller.wrap(model, before, after, constants, ([WIDTH], [1, JOINTS]))


def stub(like: onnx.ModelProto, size: int) -> onnx.ModelProto:
    """An encoder that gives zeros. It asks no newer ONNX Runtime of the robot than the policy."""
    zeros = numpy_helper.from_array(np.zeros(size, np.float32))
    node = helper.make_node("Constant", [], ["latent"], value=zeros)
    history = helper.make_tensor_value_info("history", TensorProto.FLOAT, [HISTORY * (PHASE + 1)])
    latent = helper.make_tensor_value_info("latent", TensorProto.FLOAT, [size])
    graph = helper.make_graph([node], "stub", [history], [latent])
    return helper.make_model(graph, ir_version=like.ir_version, opset_imports=like.opset_import)


def observation(frame: np.ndarray, step: int, motion_frames: int, joints: list[str]) -> np.ndarray:
    """What their program gives the policy, at a step at which our task has this frame."""
    senses = frame[:PHASE] + offsets(is_first=step == 0)
    obs = np.zeros(WIDTH, np.float32)
    obs[:PHASE] = senses[controller.columns(SENSES, robot.JOINTS, joints)]
    obs[PHASE] = min(step / motion_frames, 1)
    return obs


def action(theirs: np.ndarray, joints: list[str]) -> np.ndarray:
    """Our task's action [1, 31], for the same targets."""
    return theirs[:, controller.columns(ACTION, joints, robot.JOINTS)] - HOME_ACTION
