"""`oli export`: a run as the folder that LimX's controller reads."""

import hashlib
import io
import tempfile
from pathlib import Path

import numpy as np
import yaml

from oli import InputError, robot
from oli_tools import controller
from oli_tools.policy import OWN_CLIPS, MotionFlags, open_policy

CHECKSUMS = (
    "oli_export.sha256"  # tells an export's files from the user's; `sha256sum -c` reads it too
)


def export(run: Path, out: Path, /, clips: MotionFlags = OWN_CLIPS) -> None:
    """Write the folder that LimX's controller reads.

    Args:
        run: a run's folder
        out: the folder to write. An earlier export in it is replaced, and any other file is left alone
    """
    if (out / "args.json").exists():
        raise InputError(
            f"{out} is a run's folder, whose own policy would hide the export; name another folder"
        )
    policy = open_policy(run, clips)
    if policy.hidden:
        raise InputError(f"{run}: its policy reads privileged state, which the robot does not have")
    inputs = controller.layout(policy.task)
    orders = robot.JOINTS, controller.LIMX_JOINTS
    params = {
        "HumanoidRobotCfg": controller.settings(policy.task, policy.rate, inputs["history"]),
        "source": {"run": run.resolve().name, "clips": list(policy.references)},
    }
    text = yaml.safe_dump(params, sort_keys=False, default_flow_style=None, width=116)
    files = {
        controller.PARAM_FILES[policy.task]: text.encode(),
        f"{controller.POLICY_DIR}/policy.onnx": controller.reorder(
            policy.model, inputs, *orders
        ).SerializeToString(),
    }
    for name, rows in policy.references.items():
        np.save(buffer := io.BytesIO(), rows[:, controller.columns(controller.ROW, *orders)])
        files[f"clips/{name}.npy"] = buffer.getvalue()
    replaced = ", in place of the earlier export" * (out / CHECKSUMS).exists()
    replace_export(out, files)
    with_clips = f", with {len(policy.references)} clip(s)," if policy.references else ""
    print(
        f"The {policy.task} policy{with_clips} is in {out}{replaced}. It runs at {policy.rate:g} Hz."
    )


def checksum(name: str, content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}  {name}".encode()


def replace_export(out: Path, files: dict[str, bytes]) -> None:
    """Put `files` in place of the earlier export's. One that the user has edited since is the user's."""
    record = (out / CHECKSUMS).read_bytes().splitlines() if (out / CHECKSUMS).exists() else []
    essential = [
        *controller.PARAM_FILES.values(),
        *files,
    ]  # the other task's YAML would describe the wrong policy
    found = {*essential, *(f"clips/{file.name}" for file in out.glob("clips/*.npy"))}
    found = {name for name in found if (out / name).exists()}
    earlier = {name for name in found if checksum(name, (out / name).read_bytes()) in record}
    if in_the_way := sorted(found.intersection(essential) - earlier):
        raise InputError(
            f"{out / in_the_way[0]} is not as an export left it; move it away, or name another folder"
        )

    files = {CHECKSUMS: b"".join(checksum(*item) + b"\n" for item in files.items())} | files
    for name in files:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        dir=out
    ) as scratch:  # a full disk then leaves the earlier export whole
        for i, content in enumerate(files.values()):
            Path(scratch, str(i)).write_bytes(content)
        for name in earlier:
            (out / name).unlink()
        for i, name in enumerate(files):
            Path(scratch, str(i)).replace(out / name)
