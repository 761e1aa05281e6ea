"""Opens a trained policy, from a run's folder or a controller's, and refuses one that would run wrongly."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
import onnxruntime
import tyro
import yaml

from oli import InputError, robot
from oli.inputs import INPUTS
from oli.motions import Clip, load_motions, read_clips, reference_rows
from oli_envs import Mimic, Velocity
from oli_tools import controller
from oli_tools.runs import read_run


@dataclass(frozen=True)
class Motions:
    """Other clips for an imitation policy to follow."""

    motions: str | None = None
    """a clip, a folder of clips, or `cmu`; by default, the run's own"""
    motion_fps: float | None = None
    """the frame rate of clips whose files hold none"""
    joint_map: Path | None = None
    """a file that names the joints of an unknown BVH skeleton"""

    def load(self) -> list[Clip]:
        return load_motions(self.motions, self.motion_fps, self.joint_map)


MotionFlags = Annotated[Motions, tyro.conf.arg(name="")]  # --motions, and not --clips.motions
OWN_CLIPS = Motions()


@dataclass(frozen=True)
class Policy:
    """Its joints are in the order of robot.JOINTS, whatever their order in its folder."""

    task: str
    rate: int
    model: onnx.ModelProto
    references: dict[str, np.ndarray]  # each clip's rows [steps, 69]

    @cached_property
    def session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4  # its errors reach us as exceptions
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Actions [worlds, 31] for the controller's inputs [worlds, n]. A controller's graph takes one at a time."""
        return np.concatenate([self.session.run(None, {"obs": row[None]})[0] for row in frames])


def layout(task: str) -> dict[str, Any]:
    """The input that a task gives its policy."""
    cls = Mimic if task == "mimic" else Velocity
    return {"frame": {name: len(INPUTS[name][2]) for name in cls.actor_inputs}, "history": cls.history}


def check_layout(folder: Path, taken: dict[str, Any], giver: str, given: dict[str, Any]) -> None:
    has, needs = (f"{x['history']} x ({', '.join(f'{k} {n}' for k, n in x['frame'].items())})" for x in (taken, given))
    if has != needs:
        raise InputError(f"{folder}: its policy takes {has}, but {giver} gives {needs}; train one on those inputs")


def open_policy(folder: Path, motions: Motions = OWN_CLIPS) -> Policy:
    tasks = [task for task, name in controller.PARAM_FILES.items() if (folder / name).is_file()]
    is_run = (folder / "args.json").is_file() or not tasks
    if is_run:
        run = read_run(folder)
        task, rate, inputs = run["args"]["task"], run["control_rate"], run["layout"]
        file, joints = folder / "policy.onnx", robot.JOINTS
    else:
        task = tasks[0]
        rate, inputs, file, joints = read_params(folder / controller.PARAM_FILES[task], task)
    check_layout(folder, inputs, f"the {task} task", layout(task))
    if rate < 1 or rate % 1 or controller.TICKS % rate:
        raise InputError(f"{folder}: its policy runs at {rate:g} Hz; train at a whole rate that divides 1000 Hz")
    policy = read_graph(file, task, int(rate), joints)

    if motions != OWN_CLIPS and task != "mimic":
        raise InputError(f"{folder} is a walking policy; --motions, --motion-fps and --joint-map are for imitation")
    if motions != OWN_CLIPS and motions.motions is None:
        raise InputError("--motion-fps and --joint-map describe the files of --motions; give that too")
    if task != "mimic":
        return policy
    if motions == OWN_CLIPS and not is_run:
        return replace(policy, references=read_rows(folder / "clips", joints))
    clips = read_clips(folder / "clips.npz") if motions == OWN_CLIPS else motions.load()
    return replace(policy, references={clip.name: reference_rows(clip, rate) for clip in clips})


def read_params(file: Path, task: str) -> tuple[float, dict[str, Any], Path, list[str]]:
    """A controller's rate, input layout, ONNX file and order of joints."""
    try:
        params = yaml.safe_load(file.read_bytes())["HumanoidRobotCfg"]
        joints = [name.removesuffix("_joint") for name in params.get("joint_names", controller.LIMX_JOINTS)]
        controller.columns(controller.REFERENCE, joints, robot.JOINTS)  # fails unless each joint is named
        given = params["control"] | params["normalization"]["obs_scales"]
        simulated = controller.motor_settings(joints) | controller.input_scales()
        changed = [key for key, value in simulated.items() if not np.allclose(given[key], value, atol=1e-4)]
        frame, width = controller.FRAMES[task], params["size"]["observations_size"]
        inputs = {"frame": frame if width == sum(frame.values()) else {"unknown": width}}
        inputs["history"] = params["size"]["obs_history_length"]
        rate = controller.TICKS / given["decimation"]
        graph = file.parent / params["policy_dir"].strip("/") / "policy.onnx"
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError):
        raise InputError(f"{file} is cut off, or a key is missing or wrong; restore it, or export again") from None
    if changed:
        raise InputError(f"{file}: the tools simulate LimX's published {', '.join(changed)} only; restore the values")
    return rate, inputs, graph, joints


def read_graph(file: Path, task: str, rate: int, joints: list[str]) -> Policy:
    inputs = layout(task)
    width = inputs["history"] * sum(inputs["frame"].values())
    try:
        model = onnx.load(file)
        sizes = [
            [x.type.tensor_type.shape.dim[-1].dim_value for x in xs] for xs in (model.graph.input, model.graph.output)
        ]
        policy = Policy(task, rate, controller.reorder(model, inputs, joints, robot.JOINTS), {})
        fits = sizes in ([[width], [31]], [[width], [0]])  # 0 is a size that the graph leaves open
        finite = fits and np.isfinite(policy(np.zeros((1, width), np.float32))).all()
    except Exception:  # protobuf and ONNX Runtime share no base class
        raise InputError(f"{file} is missing, cut off or not ONNX; restore a copy of it") from None
    if not fits:
        raise InputError(f"{file} maps {sizes[0]} to {sizes[1]}, and {task} needs [{width}] to [31]; restore its own")
    if not finite:
        raise InputError(f"{file} gives actions that are not finite; restore a copy of it, or train again")
    return policy


def read_rows(folder: Path, joints: list[str]) -> dict[str, np.ndarray]:
    references, order = {}, controller.columns(controller.REFERENCE, joints, robot.JOINTS)
    for file in sorted(folder.glob("*.npy")):
        try:
            rows = np.load(file).astype(np.float32)
        except (ValueError, EOFError, AttributeError):
            rows = np.empty(0)
        if rows.shape[1:] != order.shape or len(rows) < 6 or not np.isfinite(rows).all():
            raise InputError(f"{file} is cut off, or is not 6 or more rows of 69 finite numbers; export again")
        references[file.stem] = rows[:, order]
    if not references:
        raise InputError(f"{folder} holds no clip; export again, or give --motions")
    return references
