"""Keep what is slow to make on disk, under a digest of its input and of the code that makes it."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cleanpvp"


@cache
def code_digest() -> bytes:
    """Changes with the code and the tables that make clips, so that the cache is never stale."""
    here = Path(__file__).parent
    files = sorted(here.glob("*.py"))
    files += [here.parent / name for name in ("robot.py", "links.csv", "shapes.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def cached(content: str, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The arrays made from `content`. A damaged or read-only cache costs time and nothing else."""
    digest = hashlib.sha256(code_digest() + content.encode()).hexdigest()
    path = cache_folder() / "clips" / f"{digest}.npz"
    # NumPy and zipfile have many ways to say that a file is damaged.
    with suppress(Exception), open(path, "rb") as file, np.load(file) as saved:
        return dict(saved)
    arrays = make()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:  # no run reads half a file
            np.savez(Path(scratch, path.name), **arrays)
            Path(scratch, path.name).replace(path)
    return arrays
