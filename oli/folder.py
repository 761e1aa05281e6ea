"""A run's folder: reading it in any released format, and writing to it so that nothing is lost."""

import json
import os
import shutil
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import filelock

from oli import InputError

FORMAT = 2
KEPT = "policies"  # the folder of earlier policies, each named after its step
RESUMED = "resumed"  # that of whole copies of the run, as each resume found it
LOCKS = ExitStack()  # that this process holds


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash or a full disk, `path` holds all of its old bytes or all of the new."""
    path.parent.mkdir(exist_ok=True)
    with open(path.with_suffix(".partial"), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def read_run(folder: Path) -> dict[str, Any]:
    """Its args.json, in today's format."""
    file = folder / "args.json"
    if not file.is_file():
        problem = "it holds no args.json" if folder.is_dir() else "no such folder"
        inside = sorted(folder.glob("*/args.json"), key=lambda found: found.stat().st_mtime)
        example = f"such as {inside[-1].parent}" if inside else "which training prints"
        raise InputError(f"{folder}: {problem}; name the folder of one run, {example}")
    try:
        run = json.loads(file.read_bytes())
        if run["format"] > FORMAT:
            problem = f"has format {run['format']}, and this version reads {FORMAT}"
            raise InputError(f"{folder} {problem}; upgrade cleanpvp")
        if run["format"] == 1:
            run = from_format_1(run, folder)
        if "sim" in run["args"]:  # which a run in another environment has not
            run["args"].setdefault("terrain", "flat")
        if run["method"] and run["args"]["seed"] >= 0 and run["code"].keys():
            return run
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(f"{file} is cut off, or no training script wrote it; restore a copy of it")


def from_format_1(run: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Format 1 recorded neither the task nor the ranks. format_1.json has what its tasks were."""
    table = json.loads(Path(__file__).with_name("format_1.json").read_bytes())
    args = run["args"]
    task = table["tasks"][f"{args['preset']} {args['task']}"]
    flags = table["flags"] | task | args
    if {run["method"], *args} & set(table["with_predictor"]):  # a copy may have any name
        flags["predictor_width"] = 512
    networks = {name: table["networks"].get(x, x) for name, x in run.get("networks", {}).items()}
    try:
        iteration, steps, *_ = read_checkpoint(folder)["progress"]
        ranks = round(steps / (iteration * args["num_envs"] * args["num_steps"]))
    except (InputError, ZeroDivisionError):
        ranks = None
    code = {"script": "format-1", "task": "format-1"}
    return run | {"args": flags, "networks": networks, "ranks": ranks, "code": code}


def read_checkpoint(folder: Path | str) -> dict[str, Any]:
    """On the CPU. torch does not look at the checksums that it writes, so zipfile does."""
    import torch  # which plotting need not wait for

    file = Path(folder, "checkpoint.pt")
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.testzip() is None:
                return torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # zipfile, pickle and torch have many ways to say that a file is damaged
        pass
    copies = sorted(Path(folder).glob(f"{RESUMED}/*/checkpoint.pt"), key=os.path.getmtime)
    remedy = "restore a copy of it"
    if copies:
        remedy = f"copy {copies[-1].parent} to a new folder, and resume that"
    raise InputError(f"{file} is missing or damaged; {remedy}")


def has_learnt(folder: Path) -> bool:
    return (folder / "checkpoint.pt").exists() or (folder / "policy.onnx").exists()


def lock(folder: Path) -> None:
    """The system releases it when its process ends, in whichever way."""
    try:
        LOCKS.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
    except filelock.Timeout:
        raise InputError(f"{folder}: another process is training in it; stop that first") from None


def unlock() -> None:
    LOCKS.close()


def claim(folder: Path) -> None:
    """For a new run. It may take the place of one that ended before its first save."""

    def check() -> None:
        if has_learnt(folder):
            raise InputError(f"--run-dir {folder}: not empty; name a new folder, or use --resume")
        names = {file.name for file in folder.iterdir() if file.suffix != ".partial"} - {".lock"}
        kept = {file.stem for file in folder.glob(f"{KEPT}/*.onnx")} - {"0"}
        if kept or RESUMED in names or (names and not is_run(folder)):
            raise InputError(f"--run-dir {folder}: not empty; name a new folder")

    folder.mkdir(parents=True, exist_ok=True)
    check()  # before the lock leaves its file among the user's
    lock(folder)
    check()
    for file in [*folder.glob("events.out.tfevents.*"), *folder.glob("clips.npz")]:
        file.unlink()


def is_run(folder: Path) -> bool:
    try:
        return bool(read_run(folder))
    except InputError:
        return False


def keep_a_copy(folder: Path, steps: int) -> None:
    """The run as a resume finds it, in a folder that opens and resumes like any other."""
    copy = folder / RESUMED / str(steps)
    if copy.exists():
        return
    scratch = copy.with_suffix(".partial")
    scratch.mkdir(parents=True, exist_ok=True)
    for name in ("args.json", "checkpoint.pt", "policy.onnx", "clips.npz"):
        if (folder / name).exists():
            shutil.copyfile(folder / name, scratch / name)
    scratch.rename(copy)
