"""`oli export`: a run as the folder that LimX's controller reads, and a verdict on that folder."""

import hashlib
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from oli import InputError, robot
from oli.motions import check_exportable
from oli.sim import is_installed
from oli_tools import controller, evaluate, mimic_controller
from oli_tools.controller import CLIPS_PARAMS, LIMX_JOINTS, MIMIC_PARAMS, POLICY_DIR, WALK_PARAMS
from oli_tools.policy import OWN_CLIPS, MotionFlags, Policy, open_policy, with_clips

Files = dict[str, bytes]  # by their paths inside the export

CHECKSUMS = "oli_export.sha256"  # tells an export's files from the user's. `sha256sum -c` reads it
PURPOSES = {
    WALK_PARAMS: "It is for LimX's walk_controller.",
    MIMIC_PARAMS: "It is for LimX's mimic_controller.",
    CLIPS_PARAMS: "No controller of LimX's runs it: for their mimic_controller, add --clip NAME.",
}


def export(
    run: Path,
    out: Path,
    /,
    clip: str | None = None,
    model: Path | None = None,
    force: bool = False,
    clips: MotionFlags = OWN_CLIPS,
) -> None:
    """Write the folder that LimX's controller reads, and say whether it follows its task.

    Args:
        run: a run's folder
        out: the folder to write. An earlier export in it is replaced, and other files are kept
        clip: the one clip that LimX's mimic_controller is to play, from standing and back
        model: LimX's HU_D04_01.xml, to evaluate the export on; by default, training's model
        force: replace an export that passes, even with one that fails
    """
    if (out / "args.json").exists():
        problem = "is a run's folder, whose own policy would hide the export"
        raise InputError(f"{out} {problem}; name another folder")
    evaluate.check_model(model)
    policy = open_policy(run, clips, clip, warn=True)
    if policy.hidden:
        raise InputError(f"{run}: its policy reads privileged state, which the robot does not have")
    if policy.motion_frames:
        raise InputError(f"{run} has its clip inside its graph; export from its run")
    check_exportable(policy.clips)
    if clip:
        policy = blended(policy)
    files = contents(policy, run.resolve().name, has_clip=bool(clip))
    earlier = earlier_export(out, files)

    report = evaluate_files(files, model)
    if earlier and not (report["passed"] or force) and passes(out, model):
        print(evaluate.table(report))
        problem = "holds an export that passes, and this one fails"
        raise InputError(f"{out} {problem}; name another folder, or add --force")
    replace_export(out, files, earlier)

    with_what = f", with {len(policy.clips)} clip(s)," if policy.clips else ""
    replaced = ", in place of the earlier export" if earlier else ""
    (purpose,) = (text for name, text in PURPOSES.items() if name in files)
    print(f"The {policy.task} policy{with_what} is in {out}{replaced}, at {policy.rate} Hz.")
    print(purpose)
    print(evaluate.table(report))


def blended(policy: Policy) -> Policy:
    """With its one clip as LimX's program needs it: from standing to standing."""
    from oli.motions.blend import from_rest_to_rest  # other exports need not wait for its solver

    played = from_rest_to_rest(policy.clips[0], policy.rate)
    try:
        check_exportable([played])
    except InputError as error:
        raise InputError(f"with the way from standing and back, {error}") from None
    return with_clips(policy, [played])


def contents(policy: Policy, run_name: str, has_clip: bool) -> Files:
    settings = controller.settings(policy.task, policy.rate, policy.max_command, policy.max_action)
    if has_clip:
        (rows,) = policy.references.values()
        params_file = MIMIC_PARAMS
        settings = mimic_controller.settings(settings, len(rows))
        graphs = mimic_controller.graphs(policy.model, rows)
    else:
        params_file = WALK_PARAMS if policy.task == "velocity" else CLIPS_PARAMS
        graph = controller.reorder(policy.model, policy.task, robot.JOINTS, LIMX_JOINTS)
        graphs = {"policy": graph}

    source = {"run": run_name, "clips": list(policy.references)}
    params = {"HumanoidRobotCfg": settings, "source": source}
    text = yaml.safe_dump(params, sort_keys=False, default_flow_style=None, width=100)
    files = {params_file: text.encode()}
    for name, graph in graphs.items():
        files[f"{POLICY_DIR}/{name}.onnx"] = graph.SerializeToString()
    for name, rows in policy.references.items():
        buffer = io.BytesIO()
        np.save(buffer, rows[:, controller.columns(controller.ROW, robot.JOINTS, LIMX_JOINTS)])
        files[f"clips/{name}.npy"] = buffer.getvalue()
    return files


def evaluate_folder(folder: Path, model: Path | None) -> dict[str, Any]:
    in_mujoco = model or is_installed("mujoco")
    conditions = evaluate.Conditions("mujoco" if in_mujoco else "isaac", model=model)
    return evaluate.measure_policy(open_policy(folder), conditions)


def evaluate_files(files: Files, model: Path | None) -> dict[str, Any]:
    """They are read back as any export is, so the verdict is on what the robot will get."""
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch), files)
        return evaluate_folder(Path(scratch), model)


def passes(folder: Path, model: Path | None) -> bool:
    try:
        return evaluate_folder(folder, model)["passed"]
    except InputError:  # what is left of it does not open
        return False


def write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def checksum(name: str, content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}  {name}".encode()


def earlier_export(out: Path, files: Files) -> set[str]:
    """Its files in `out`. One that the user has edited since is theirs, and may be in the way."""
    record = (out / CHECKSUMS).read_bytes().splitlines() if (out / CHECKSUMS).exists() else []
    essential = {*controller.PARAM_FILES, *files}  # another YAML would describe the wrong policy
    others = [*out.glob("clips/*.npy"), *out.glob(f"{POLICY_DIR}/*.onnx")]
    found = {name for name in essential if (out / name).exists()}
    found |= {file.relative_to(out).as_posix() for file in others}
    earlier = {name for name in found if checksum(name, (out / name).read_bytes()) in record}
    if in_the_way := sorted(found & essential - earlier):
        remedy = "move it away, or name another folder"
        raise InputError(f"{out / in_the_way[0]} is not as an export left it; {remedy}")
    return earlier


def replace_export(out: Path, files: Files, earlier: set[str]) -> None:
    record = b"".join(checksum(name, content) + b"\n" for name, content in files.items())
    files = {CHECKSUMS: record} | files
    for name in files:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        write(Path(scratch), files)  # first, so that a full disk leaves the earlier export whole
        for name in earlier:
            (out / name).unlink()
        for name in files:
            Path(scratch, name).replace(out / name)
