"""The timings of docs/performance.md, in about 45 minutes. The machine should do nothing else."""

import itertools
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import tyro

import throughput
import time_to_walk
from oli.flags import one_line_errors
from oli.motions import load_motions
from trainers import ROOT, print_heading, print_row, python

Part = Literal["throughput", "scaling", "commands", "walk"]
SCRIPTS = ("ppo", "pvp", "simsiam", "spr", "vae")
NUM_ENVS = (32, 4096)
NUM_CLIPS = (1, 100)


@dataclass
class Options:
    parts: tuple[Part, ...] = get_args(Part)
    """which tables to make"""
    model: Path | None = None
    """LimX's HU_D04_01.xml, to judge policies on; without it, training's model"""
    keep: Path | None = None
    """a new folder for the runs of the part `walk`"""


def scaling() -> None:
    """Rollouts have 6 steps, the least that SPR takes, to keep the largest affordable."""
    print_heading("µs a step", *SCRIPTS)
    for task, num_envs in itertools.product(("velocity", "mimic"), NUM_ENVS):
        flags = ["--task", task, "--num-envs", str(num_envs), "--num-steps", "6"]
        iterations = max(1, 256 // num_envs)
        speeds = [throughput.steps_a_second(script, iterations, flags) for script in SCRIPTS]
        print_row(f"{task}, {num_envs} environments", *(f"{1e6 / x:.0f}" for x in speeds))


def seconds(*arguments: object) -> float:
    start = time.monotonic()
    python(arguments)
    return time.monotonic() - start


def write_clips(folder: Path, count: int) -> None:
    """The synthetic clips as CSV, each copy starting a frame later."""
    clips = load_motions(None)
    folder.mkdir()
    for i, clip in zip(range(count), itertools.cycle(clips)):
        xyzw = clip.qpos[i // len(clips) :, [0, 1, 2, 4, 5, 6, 3, *range(7, 38)]]
        np.savetxt(folder / f"{i}.csv", xyzw, delimiter=",")


def time_commands(folder: Path) -> dict[str, float]:
    oli = "-m", "oli_tools.cli"
    clips = folder / "clips"
    run = folder / "run"
    mimic = ROOT / "ppo_pvp.py", "--task", "mimic", "--motions", clips
    commands = {
        "retarget, from CSV": (*oli, "retarget", folder / "csv", "--motion-fps=50", "--out", clips),
        "5 iterations of imitation": (*mimic, "--total-timesteps", 61440, "--run-dir", run),
        "eval, of 2 s a clip": (*oli, "eval", run, "--seconds", 2),
        "export": (*oli, "export", run, folder / "export"),
        "play, a 2 s video": (*oli, "play", run, "--video", folder / "run.mp4", "--seconds", 2),
        "plot": (*oli, "plot", run, "--out", folder / "run.png"),
        "compare": (*oli, "compare", run, "--out", folder / "run.png"),
    }
    return {name: seconds(*command) for name, command in commands.items()}


def commands() -> None:
    """Whole commands, with their imports."""
    usage = statistics.median(seconds(ROOT / "ppo_pvp.py", "--help") for _ in range(3))
    print(f"\n--help: {usage:.1f} s")
    columns = []
    for count in NUM_CLIPS:
        with tempfile.TemporaryDirectory() as folder:
            write_clips(Path(folder, "csv"), count)
            columns.append(time_commands(Path(folder)))
    print_heading("Seconds, with this many clips", *NUM_CLIPS)
    for name in columns[0]:
        print_row(name, *(f"{column[name]:.1f}" for column in columns))


def main(options: Options) -> None:
    walk = time_to_walk.Options(model=options.model, keep=options.keep)
    parts = {
        "throughput": lambda: throughput.table(throughput.Options(), []),
        "scaling": scaling,
        "commands": commands,
        "walk": lambda: time_to_walk.table(walk, []),
    }
    for part in options.parts:
        parts[part]()


if __name__ == "__main__":
    with one_line_errors():
        main(tyro.cli(Options, description=__doc__))
