"""What a training script says of its run, in args.json."""

import json
from pathlib import Path
from typing import Any

from oli import InputError

FORMAT = 1  # the newest run folder that the tools can read


def read_run(folder: Path) -> dict[str, Any]:
    """The run's `method`, `control_rate`, input `layout` and flags (`args`)."""
    file = folder / "args.json"
    if not file.is_file():
        problem = "it holds no args.json" if folder.is_dir() else "no such folder"
        inside = sorted(folder.glob("*/args.json"), key=lambda found: found.stat().st_mtime)
        example = f"such as {inside[-1].parent}" if inside else "which training prints when it ends"
        raise InputError(f"{folder}: {problem}; name the folder of one run, {example}")
    try:
        run = json.loads(file.read_bytes())
        if run["format"] > FORMAT:
            raise InputError(f"{folder} has format {run['format']} and this oli reads {FORMAT}; upgrade cleanpvp")
        frame, history = dict(run["layout"]["frame"]), run["layout"]["history"]
        if run["args"]["task"] in ("velocity", "mimic") and run["control_rate"] > 0 and run["method"]:
            return run | {"layout": {"frame": frame, "history": history}}
    except InputError:
        raise
    except (ValueError, LookupError, TypeError):
        pass
    raise InputError(f"{file} is cut off, or no training script wrote it; restore a copy of it")
