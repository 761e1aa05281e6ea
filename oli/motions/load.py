"""From what the user names to clips. Slow libraries are imported only on a miss of the cache."""

import hashlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain, count
from pathlib import Path

from tqdm import tqdm

from oli import InputError
from oli.motions import cmu
from oli.motions.clip import Clip, read_clips, save_clips
from oli.motions.robot_files import read_robot_file
from oli.motions.text import read_text

SUFFIXES = (".bvh", ".csv", ".npy", ".npz", ".pkl")
NOTES = (".json", ".md", ".txt")  # files that nobody takes for motions


def load_motions(
    source: str | Path | None, fps: float | None = None, joint_map: Path | None = None
) -> list[Clip]:
    """The clips in a file or a folder, the 20 of "cmu", or the 20 synthetic ones for None.

    `fps` is the frame rate of files that hold none. `joint_map` is a JSON file that names a BVH
    skeleton's joints.
    """
    if source is None:
        return cached(b"synthetic", generate)
    return load_files(find_files(source), fps, read_joint_map(joint_map))


def find_files(source: str | Path) -> list[Path]:
    """The motion files that `source` stands for. Subfolders count, and hidden files do not."""
    path = Path(source).expanduser()
    if str(source) == "cmu" and not path.exists():
        return cmu.fetch(cache_folder() / "cmu")
    if not path.exists():
        raise InputError(
            f"{path}: no such file or folder; give a motion file, a folder of them, or cmu"
        )
    if not path.is_dir():
        return [path]
    files = list(walk(path))
    if not files:
        raise InputError(
            f"{path}: the folder holds no motion file; they end in {', '.join(SUFFIXES)}"
        )
    return files


def walk(folder: Path) -> Iterator[Path]:
    with faults_of(folder):
        entries = [entry for entry in sorted(folder.iterdir()) if not entry.name.startswith(".")]
    for entry in entries:
        if entry.is_dir():
            yield from walk(entry)
        elif entry.suffix.lower() in SUFFIXES:
            yield entry
        elif entry.suffix.lower() not in NOTES:
            print(
                f"{entry}: left out, since motion files end in {', '.join(SUFFIXES)}",
                file=sys.stderr,
            )


def clip_names(files: list[Path]) -> list[str]:
    """A name for each file's clip: unique whatever the case, and safe as a file's name."""
    names: dict[str, str] = {}
    for file in files:
        stem = re.sub(r"[^\w.-]+", "_", file.stem).strip(".") or "clip"
        choices = chain([stem], (f"{stem}_{copy}" for copy in count(2)))
        name = next(name for name in choices if name.casefold() not in names)
        names[name.casefold()] = name
        if name != stem:
            print(f"{file}: another clip is called {stem}, so this one is {name}", file=sys.stderr)
    return list(names.values())


def load_files(files: list[Path], fps: float | None, name_map: dict[str, str]) -> list[Clip]:
    """One clip for each file. One bad file stops them all, so that none goes missing in silence."""
    clips = []
    with tqdm(
        files, desc="Loading clips", unit="clip", delay=0.5, leave=False, disable=None
    ) as progress:
        for file, name in zip(progress, clip_names(files)):
            with faults_of(file):
                clips.append(replace(load_file(file, fps, name_map), name=name))
    return clips


def load_file(file: Path, fps: float | None, name_map: dict[str, str]) -> Clip:
    if file.suffix.lower() not in SUFFIXES:
        raise InputError(f"it is not a motion file; they end in {', '.join(SUFFIXES)}")
    if file.stat().st_size == 0:
        raise InputError("it is empty; export it again")
    if file.suffix.lower() != ".bvh":
        return read_robot_file(file, fps)
    text = read_text(file)
    return cached(
        (json.dumps(name_map, sort_keys=True) + text).encode(), lambda: [convert(text, name_map)]
    )[0]


def convert(text: str, name_map: dict[str, str]) -> Clip:
    from oli.motions.human import read_human
    from oli.motions.retarget import retarget
    from oli.motions.signals import RATE

    return Clip("retargeted", RATE, retarget(read_human(text, name_map)))


def generate() -> list[Clip]:
    from oli.motions.synthetic import synthetic_clips

    return synthetic_clips()


def read_joint_map(path: Path | None) -> dict[str, str]:
    if path is None:
        return {}
    with faults_of(path):
        with suppress(json.JSONDecodeError):
            names = json.loads(read_text(Path(path)))
            if isinstance(names, dict) and all(isinstance(name, str) for name in names.values()):
                return names
        raise InputError(
            'it is not a joint map; write JSON such as {"left_knee": "Bone07", "head": "Bone15"}'
        )


@contextmanager
def faults_of(path: Path) -> Iterator[None]:
    """Put the file's name in front of what is wrong with it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror or error}; check the path and its permissions"
        ) from error


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cleanpvp"


@cache
def code_digest() -> bytes:
    """Changes with the code and the tables that make clips, so that the cache is never stale."""
    here = Path(__file__).parent
    files = [
        *sorted(here.glob("*.py")),
        *(here.parent / name for name in ("robot.py", "links.csv", "shapes.py")),
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def cached(content: bytes, make: Callable[[], list[Clip]]) -> list[Clip]:
    """The clips made from `content`. A damaged or read-only cache costs time and nothing else."""
    path = cache_folder() / "clips" / f"{hashlib.sha256(code_digest() + content).hexdigest()}.npz"
    with suppress(InputError):
        return read_clips(path)
    clips = make()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # So that no other run reads half a file.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            save_clips(clips, Path(scratch, path.name))
            Path(scratch, path.name).replace(path)
    return clips
