"""From what the user names to clips. Slow libraries are imported only on a miss of the cache."""

import json
import re
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from tqdm import tqdm

from oli import InputError
from oli.motions import cmu
from oli.motions.cache import cache_folder, cached
from oli.motions.clip import Clip, Span, excerpt
from oli.motions.faults import clip_faults, judge
from oli.motions.robot_files import read_robot_file
from oli.motions.signals import RATE
from oli.motions.text import read_text

SUFFIXES = (".bvh", ".csv", ".npy", ".npz", ".pkl")
KINDS = f"motion files end in {', '.join(SUFFIXES)}"
NOTES = (".json", ".md", ".txt")  # files that nobody takes for motions


def load_motions(
    source: str | Path | None,
    fps: float | None = None,
    joint_map: Path | None = None,
    span: Span | None = None,
    skip_bad: bool = False,
) -> list[Clip]:
    """The clips in a file or a folder, the 20 of "cmu", or the 20 synthetic ones for None.

    A clip that the task cannot represent is refused, or left out with `skip_bad`. Lesser faults are
    printed. `fps` is the frame rate of files that hold none, `joint_map` a JSON file that names a
    BVH skeleton's joints, and `span` the seconds to take of each clip.
    """
    check_span(span)
    if source is None:  # a test shows that these have no fault
        clips = cached("synthetic", generate)
        return [Clip(name, RATE, excerpt(qpos, RATE, span)) for name, qpos in clips.items()]
    files = name_files(find_files(source))
    return load_files(files, fps, read_joint_map(joint_map), span, skip_bad)


def check_span(span: Span | None) -> None:
    if span and not 0 <= span[0] < span[1]:
        raise InputError(f"--motion-span {span[0]:g} {span[1]:g}: give seconds, 0 <= START < END")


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
        raise InputError(f"{path}: the folder holds no motion file; {KINDS}")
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
            print(f"{entry}: left out, since {KINDS}", file=sys.stderr)


def name_files(files: list[Path]) -> dict[str, Path]:
    """The files by their clips' names, which are safe and unique as names of files anywhere."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    named = {}
    taken = set()
    for file in files:
        marks = "".join(char for char in file.stem if unicodedata.category(char).startswith("M"))
        stem = re.sub(rf"[^\w{marks}\u200c\u200d.-]+", "_", file.stem).strip(".") or "clip"
        choices = chain([stem], (f"{stem}_{copy}" for copy in count(2)))
        name = next(name for name in choices if folded(name) not in taken)
        taken.add(folded(name))
        named[name] = file
        if name != stem:
            print(f"{file}: another clip is called {stem}, so this one is {name}", file=sys.stderr)
    return named


def load_files(
    files: dict[str, Path],
    fps: float | None,
    name_map: dict[str, str],
    span: Span | None,
    skip_bad: bool,
) -> list[Clip]:
    """One clip for each good file. Every file is tried, so that all bad ones are named at once."""
    clips = []
    refusals = {}
    for name in tqdm(files, "Loading clips", unit="clip", delay=0.5, leave=False, disable=None):
        try:
            with faults_of(files[name]):
                clip, notes = load_file(files[name], fps, name_map, span)
        except InputError as error:
            refusals[files[name]] = error
            continue
        clips.append(replace(clip, name=name))
        for note in notes:
            tqdm.write(f"{files[name]}: {note}", file=sys.stderr)

    if refusals and len(files) == 1:
        raise refusals.popitem()[1]
    for refusal in refusals.values():
        print(refusal, file=sys.stderr)
    tally = f"{len(refusals)} of {len(files)} files"
    if refusals and not (skip_bad and clips):
        fix = "correct them" + (", or pass --skip-bad-motions to use the rest" if clips else "")
        names = ", ".join(file.name for file in refusals)
        raise InputError(f"refused {tally} for the faults above ({names}); {fix}")
    if refusals:
        print(f"Left out {tally} for the faults above", file=sys.stderr)
    return clips


def load_file(
    file: Path, fps: float | None, name_map: dict[str, str], span: Span | None
) -> tuple[Clip, list[str]]:
    """The file's clip and its lesser faults."""
    if file.suffix.lower() not in SUFFIXES:
        raise InputError(f"it is not a motion file; {KINDS}")
    if file.stat().st_size == 0:
        raise InputError("it is empty; export it again")
    if file.suffix.lower() != ".bvh":
        notes: list[str] = []
        clip = read_robot_file(file, fps, span, notes)
        return clip, notes + judge(clip_faults(clip), clip.fps, span)
    text = read_text(file)
    key = json.dumps([name_map, span], sort_keys=True) + text
    result = cached(key, lambda: convert(text, name_map, span))
    if "refusal" in result:
        raise InputError(str(result["refusal"]))
    return Clip(file.stem, RATE, result["qpos"]), list(map(str, result["notes"]))


def convert(text: str, name_map: dict[str, str], span: Span | None) -> dict[str, Any]:
    """A BVH file's "qpos" and "notes", or its "refusal", which is as much worth caching."""
    from oli.motions.human import read_human
    from oli.motions.retarget import retarget

    try:
        human = read_human(text, name_map, span)
        qpos, faults = retarget(human)
        notes = judge(faults | clip_faults(Clip("", RATE, qpos)), RATE, span)
    except InputError as error:
        return {"refusal": str(error)}
    return {"qpos": qpos, "notes": human.notes + notes}


def generate() -> dict[str, Any]:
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
