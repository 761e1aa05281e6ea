"""Opens a policy, from a run's folder or a controller's, and refuses one that would run wrongly."""

import sys
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
import onnxruntime
import tyro

from oli import InputError, robot
from oli.deploy import HIDDEN, checksum
from oli.folder import KEPT, read_run
from oli.motions import Clip, print_faults, read_clips, reference_rows
from oli.motors import MAX_ACTION
from oli.settings import Motions, Terrain
from oli_tools import controller, mimic_controller
from oli_tools.flags import pick
from oli_tools.params import clip_from_rows, read_params, read_rows

MotionFlags = Annotated[Motions, tyro.conf.arg(name="")]  # --motions, and not --clips.motions
OWN_CLIPS = Motions()
HOLD_SECONDS = 2  # LimX's mimic_controller stays on the last row. The tools show this much of that


@dataclass(frozen=True)
class Policy:
    """It takes and gives joints in the order of robot.JOINTS, whatever the order in its folder."""

    task: str
    rate: int
    model: onnx.ModelProto
    clips: list[Clip] = field(default_factory=list)
    references: dict[str, np.ndarray] = field(default_factory=dict)  # each clip's rows [steps, 69]
    flags: dict[str, Any] = field(default_factory=dict)  # of its run, if it comes from one

    # What a controller's YAML says
    max_command: np.ndarray = field(default_factory=lambda: np.full(3, np.inf))
    max_action: float = MAX_ACTION
    motion_frames: int = 0  # if the graph holds a clip. It then keeps the order of its `joints`
    joints: list[str] = field(default_factory=robot.JOINTS.copy)

    @property
    def hidden(self) -> list[str]:
        """The observations that it reads besides the controller's."""
        return [x.name.lstrip("_") for x in self.model.graph.input[1:]]

    def terrain(self, asked: Terrain | None) -> Terrain:
        """Unless one is asked for, that of its run."""
        if asked == "rough" and self.task != "velocity":
            raise InputError("--terrain rough is for walking, and this is an imitation policy")
        return asked or self.flags.get("terrain", "flat")

    @cached_property
    def session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # its errors reach us as exceptions
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options)

    def run(self, *obs: np.ndarray) -> np.ndarray:
        feed = {x.name: values for x, values in zip(self.model.graph.input, obs)}
        return self.session.run(None, feed)[0].clip(-self.max_action, self.max_action)

    def __call__(self, frames: np.ndarray, *hidden: np.ndarray) -> np.ndarray:
        """Actions [envs, 31], from frames [envs, n]. A controller's graph takes a row at a time."""
        calls = 1 if batch_size(self.model.graph.input[0]) != 1 else len(frames)
        parts = zip(*(np.split(x, calls) for x in (frames, *hidden)))
        return np.concatenate([self.run(*obs) for obs in parts])

    def play(self, frame: np.ndarray, step: int) -> np.ndarray:
        """The action [1, 31] of a graph that holds its clip, fed as LimX's program feeds it."""
        obs = mimic_controller.observation(frame, step, self.motion_frames, self.joints)
        return mimic_controller.action(self.run(obs), self.joints)


def batch_size(value: onnx.ValueInfoProto) -> int | str:
    return value.type.tensor_type.shape.dim[0].dim_param or 1


def last_size(value: onnx.ValueInfoProto) -> int:
    return value.type.tensor_type.shape.dim[-1].dim_value


def open_policy(
    path: Path, motions: Motions = OWN_CLIPS, clip: str | None = None, warn: bool = False
) -> Policy:
    """`path` is a run's folder, a policy that a run has kept, or a controller's folder.

    `clip` names the one clip to keep. With `warn`, the faults of stored clips are printed.
    """
    is_kept = path.suffix == ".onnx" and path.resolve().parent.name == KEPT
    folder = path.resolve().parents[1] if is_kept else path
    files = [folder / name for name in controller.PARAM_FILES if (folder / name).is_file()]
    has_own_clips = motions == OWN_CLIPS
    if (folder / "args.json").is_file() or not files:
        policy = open_run(folder, path if is_kept else folder / "policy.onnx", has_own_clips)
    else:
        policy = open_controller(files[0], has_own_clips)

    if policy.task != "mimic":
        if not has_own_clips:
            raise InputError(f"{folder} is a walking policy; leave out --motions and its flags")
        if clip:
            raise InputError(f"{folder} is a walking policy; leave out --clip")
        return policy
    if not has_own_clips:
        if policy.motion_frames:
            raise InputError(f"{folder} has its clip inside its graph; give --motions to its run")
        if motions.motions is None:
            raise InputError("the flags for clips describe the files of --motions; give that too")
        policy = with_clips(policy, motions.load())  # which prints their faults
    names = pick(list(policy.references), clip)
    clips = [x for x in policy.clips if x.name in names]
    if warn and has_own_clips:
        print_faults(clips)
    return replace(policy, clips=clips, references={x: policy.references[x] for x in names})


def with_clips(policy: Policy, clips: list[Clip]) -> Policy:
    references = {clip.name: reference_rows(clip, policy.rate) for clip in clips}
    return replace(policy, clips=clips, references=references)


def open_run(folder: Path, graph: Path, has_own_clips: bool) -> Policy:
    run = read_run(folder)
    if "no_policy" in run:
        raise InputError(f"{folder} holds no policy, since {run['no_policy']}")
    task = run["args"]["task"]
    check_interface(folder, task, run["layout"], run["control_rate"])
    policy = Policy(task, int(run["control_rate"]), onnx.ModelProto(), flags=run["args"])
    policy = with_graph(policy, graph, robot.JOINTS)
    if task == "mimic" and has_own_clips:
        return with_clips(policy, read_clips(folder / "clips.npz"))
    return policy


def open_controller(file: Path, has_own_clips: bool) -> Policy:
    params = read_params(file)
    check_interface(file.parent, params.task, params.layout, params.rate)
    policy = Policy(
        params.task,
        int(params.rate),
        onnx.ModelProto(),
        max_command=params.max_command,
        max_action=params.max_action,
        motion_frames=params.motion_frames,
    )
    policy = with_graph(policy, params.graph, params.joints)
    if file.name == controller.MIMIC_PARAMS and not params.motion_frames:
        problem = "is an earlier export, which fails in LimX's mimic_controller"
        print(f"note: {file.parent} {problem}; export it with --clip NAME", file=sys.stderr)
    if params.task != "mimic" or not has_own_clips:
        return policy
    references = read_rows(file.parent / "clips", params)
    clips = [clip_from_rows(name, rows, policy.rate) for name, rows in references.items()]
    if policy.motion_frames:
        check_encoders(params.graph.parent)
        hold = (0, HOLD_SECONDS * policy.rate), (0, 0)
        references = {name: np.pad(rows, hold, "edge") for name, rows in references.items()}
    return replace(policy, clips=clips, references=references)


def check_interface(folder: Path, task: str, layout: dict[str, Any], rate: float) -> None:
    def describe(layout: dict[str, Any]) -> str:
        frame = ", ".join(f"{name} {width}" for name, width in layout["frame"].items())
        return f"{layout['history']} x ({frame})"

    taken = describe(layout)
    given = describe(controller.layout(task))
    if taken != given:
        problem = f"its policy takes {taken}, but the {task} task gives {given}"
        raise InputError(f"{folder}: {problem}; train one on those observations")
    if rate < 1 or rate % 1 or robot.CONTROLLER_RATE % rate:
        remedy = f"train at a whole rate that divides {robot.CONTROLLER_RATE} Hz"
        raise InputError(f"{folder}: its policy runs at {rate:g} Hz; {remedy}")


def damaged(file: Path) -> InputError:
    return InputError(f"{file} is missing, damaged or not ONNX; restore a copy of it")


def check_encoders(folder: Path) -> None:
    """The policy ignores them, but LimX's program does not start without them."""
    for name in mimic_controller.ENCODERS:
        try:
            onnx.checker.check_model(folder / f"{name}.onnx")
        except onnx.checker.ValidationError:
            raise damaged(folder / f"{name}.onnx") from None


def with_graph(policy: Policy, file: Path, joints: list[str]) -> Policy:
    """With the model in `file`, which has its joints in this order."""
    layout = controller.layout(policy.task)
    width = layout["history"] * sum(layout["frame"].values())
    width = mimic_controller.WIDTH if policy.motion_frames else width
    try:
        model = onnx.load(file)
        recorded = {entry.key: entry.value for entry in model.metadata_props}.get("sha256")
        if recorded not in (None, checksum(model)):
            raise ValueError
        observed = [x for x in model.graph.input if x.name not in HIDDEN]
        takes = [last_size(x) for x in observed]
        gives = [last_size(x) for x in model.graph.output]
        fits = takes == [width] and gives in ([controller.JOINTS], [0])  # 0 is a size left open
        zeros = [np.zeros((1, last_size(x)), np.float32) for x in model.graph.input]
        if policy.motion_frames:
            policy = replace(policy, model=model, joints=joints)
            is_finite = fits and np.isfinite(policy.play(zeros[0][0], 0)).all()
        else:
            rows = batch_size(observed[0])
            model = controller.reorder(model, policy.task, joints, robot.JOINTS, rows)
            policy = replace(policy, model=model)
            is_finite = fits and np.isfinite(policy(*zeros)).all()
    except Exception:  # protobuf and ONNX Runtime share no base class
        raise damaged(file) from None
    if not fits:
        needs = f"{policy.task} needs [{width}] to [{controller.JOINTS}]"
        raise InputError(f"{file} maps {takes} to {gives}, and {needs}; restore its own")
    if not is_finite:
        remedy = "restore a copy of it, or train again"
        raise InputError(f"{file} gives actions that are not finite; {remedy}")
    return policy
