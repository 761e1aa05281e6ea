"""Opens a trained policy, from a run's folder or a controller's, and refuses one that would run wrongly."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
import onnxruntime
import tyro
import yaml

from oli import InputError, robot
from oli.deploy import HIDDEN, checksum
from oli.folder import KEPT, read_run
from oli.motions import read_clips, reference_rows
from oli.settings import Motions
from oli_tools import controller
from oli_tools.controller import layout

MotionFlags = Annotated[Motions, tyro.conf.arg(name="")]  # --motions, and not --clips.motions
OWN_CLIPS = Motions()


@dataclass(frozen=True)
class Policy:
    """Its joints are in the order of robot.JOINTS, whatever their order in its folder."""

    task: str
    rate: int
    model: onnx.ModelProto
    references: dict[str, np.ndarray]  # each clip's rows [steps, 69]
    flags: dict[str, Any] = field(default_factory=dict)  # of its run, if it comes from one

    @property
    def hidden(self) -> list[str]:
        """The observations that it reads besides the controller's input."""
        return [x.name.lstrip("_") for x in self.model.graph.input[1:]]

    @cached_property
    def session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # its errors reach us as exceptions
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options)

    def __call__(self, frames: np.ndarray, *hidden: np.ndarray) -> np.ndarray:
        """Actions [envs, 31], from inputs [envs, n]. A controller's graph takes a row at a time."""
        inputs = self.model.graph.input
        calls = 1 if inputs[0].type.tensor_type.shape.dim[0].dim_param else len(frames)
        names = [x.name for x in inputs]
        parts = zip(*(np.split(x, calls) for x in (frames, *hidden)))
        return np.concatenate([self.session.run(None, dict(zip(names, x)))[0] for x in parts])


def check_layout(folder: Path, taken: dict[str, Any], giver: str, given: dict[str, Any]) -> None:
    has, needs = (
        f"{x['history']} x ({', '.join(f'{k} {n}' for k, n in x['frame'].items())})"
        for x in (taken, given)
    )
    if has != needs:
        raise InputError(
            f"{folder}: its policy takes {has}, but {giver} gives {needs}; train one on those inputs"
        )


def open_policy(path: Path, motions: Motions = OWN_CLIPS) -> Policy:
    """`path` is a run's folder, a policy that a run has kept, or a controller's folder."""
    is_kept = path.suffix == ".onnx" and path.resolve().parent.name == KEPT
    folder = path.resolve().parents[1] if is_kept else path
    tasks = [task for task, name in controller.PARAM_FILES.items() if (folder / name).is_file()]
    is_run = (folder / "args.json").is_file() or not tasks
    flags = {}
    if is_run:
        run = read_run(folder)
        if "no_policy" in run:
            raise InputError(f"{folder} holds no policy, since {run['no_policy']}")
        flags = run["args"]
        task = flags["task"]
        rate = run["control_rate"]
        inputs = run["layout"]
        file = path if is_kept else folder / "policy.onnx"
        joints = robot.JOINTS
    else:
        task = tasks[0]
        rate, inputs, file, joints = read_params(folder / controller.PARAM_FILES[task], task)
    check_layout(folder, inputs, f"the {task} task", layout(task))
    if rate < 1 or rate % 1 or robot.CONTROLLER_RATE % rate:
        raise InputError(
            f"{folder}: its policy runs at {rate:g} Hz; train at a whole rate that divides 1000 Hz"
        )
    policy = replace(read_graph(file, task, int(rate), joints), flags=flags)

    if motions != OWN_CLIPS and task != "mimic":
        raise InputError(f"{folder} is a walking policy; --motions and its flags are for imitation")
    if motions != OWN_CLIPS and motions.motions is None:
        raise InputError("the flags for clips describe the files of --motions; give that too")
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
        joints = [
            name.removesuffix("_joint")
            for name in params.get("joint_names", controller.LIMX_JOINTS)
        ]
        controller.columns(controller.ROW, joints, robot.JOINTS)  # fails unless each joint is named
        given = params["control"] | params["normalization"]["obs_scales"]
        simulated = controller.motor_settings(joints) | controller.input_scales()
        changed = [
            key for key, value in simulated.items() if not np.allclose(given[key], value, atol=1e-4)
        ]
        frame = layout(task)["frame"]
        width = params["size"]["observations_size"]
        inputs = {"frame": frame if width == sum(frame.values()) else {"unknown": width}}
        inputs["history"] = params["size"]["obs_history_length"]
        rate = robot.CONTROLLER_RATE / given["decimation"]
        graph = file.parent / params["policy_dir"].strip("/") / "policy.onnx"
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError):
        raise InputError(
            f"{file} is cut off, or a key is missing or wrong; restore it, or export again"
        ) from None
    if changed:
        raise InputError(
            f"{file}: the tools simulate LimX's published {', '.join(changed)} only; restore the values"
        )
    return rate, inputs, graph, joints


def last_size(value: onnx.ValueInfoProto) -> int:
    return value.type.tensor_type.shape.dim[-1].dim_value


def read_graph(file: Path, task: str, rate: int, joints: list[str]) -> Policy:
    inputs = layout(task)
    width = inputs["history"] * sum(inputs["frame"].values())
    try:
        model = onnx.load(file)
        recorded = {entry.key: entry.value for entry in model.metadata_props}.get("sha256")
        if recorded not in (None, checksum(model)):
            raise ValueError
        shown = [x for x in model.graph.input if x.name not in HIDDEN]
        sizes = [[last_size(x) for x in xs] for xs in (shown, model.graph.output)]
        rows = shown[0].type.tensor_type.shape.dim[0].dim_param or 1
        policy = Policy(
            task, rate, controller.reorder(model, inputs, joints, robot.JOINTS, rows), {}
        )
        fits = sizes in ([[width], [31]], [[width], [0]])  # 0 is a size that the graph leaves open
        zeros = [np.zeros((1, last_size(x)), np.float32) for x in model.graph.input]
        finite = fits and np.isfinite(policy(*zeros)).all()
    except Exception:  # protobuf and ONNX Runtime share no base class
        raise InputError(f"{file} is missing, damaged or not ONNX; restore a copy of it") from None
    if not fits:
        raise InputError(
            f"{file} maps {sizes[0]} to {sizes[1]}, and {task} needs [{width}] to [31]; restore its own"
        )
    if not finite:
        raise InputError(
            f"{file} gives actions that are not finite; restore a copy of it, or train again"
        )
    return policy


def read_rows(folder: Path, joints: list[str]) -> dict[str, np.ndarray]:
    references = {}
    order = controller.columns(controller.ROW, joints, robot.JOINTS)
    for file in sorted(folder.glob("*.npy")):
        try:
            rows = np.load(file).astype(np.float32)
        except (ValueError, EOFError, AttributeError):
            rows = np.empty(0)
        if rows.shape[1:] != order.shape or len(rows) < 6 or not np.isfinite(rows).all():
            raise InputError(
                f"{file} is cut off, or is not 6 or more rows of 69 finite numbers; export again"
            )
        references[file.stem] = rows[:, order]
    if not references:
        raise InputError(f"{folder} holds no clip; export again, or give --motions")
    return references
