"""Seconds from the start of a trainer's process to its first policy that passes `oli eval`.

Any other flag goes to every trainer. Policies are judged afterwards, which takes nothing from it.
"""

import math
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import tyro

from oli.flags import one_line_errors
from oli.folder import KEPT
from oli_tools.evaluate import measure
from trainers import print_heading, print_row, train


@dataclass
class Options:
    trainers: tuple[str, ...] = ("ppo", "rsl_rl")
    """trainers.py has the names"""
    seeds: tuple[int, ...] = (1, 2, 3)
    """each is one run"""
    minutes: float = 2
    """of each of our runs"""
    peer_minutes: float = 4
    """of each of rsl_rl's"""
    model: Path | None = None
    """LimX's HU_D04_01.xml, to judge on; without it, training's model"""
    keep: Path | None = None
    """a new folder for the runs"""


def time_to_walk(trainer: str, folder: Path, flags: list, model: Path | None) -> float:
    """Infinite if no policy walks."""
    start = time.time()
    train(trainer, folder, ["--keep-every", 10, *flags])
    for policy in sorted(folder.glob(f"{KEPT}/*.onnx"), key=lambda file: int(file.stem)):
        if measure(policy, model=model)["passed"]:
            return policy.stat().st_mtime - start
    return math.inf


def table(options: Options, flags: list[str]) -> None:
    print_heading("Trainer", "Median, s", *(f"Seed {seed}" for seed in options.seeds))
    with tempfile.TemporaryDirectory() as scratch:
        for trainer in options.trainers:
            minutes = options.peer_minutes if trainer == "rsl_rl" else options.minutes
            times = []
            for seed in options.seeds:
                folder = Path(options.keep or scratch, f"{trainer}_{seed}")
                own = ["--seed", seed, "--max-minutes", minutes, *flags]
                times.append(time_to_walk(trainer, folder, own, options.model))
            times.insert(0, statistics.median(times))
            never = f"over {60 * minutes:.0f}"
            print_row(trainer, *(f"{x:.0f}" if x < math.inf else never for x in times))


if __name__ == "__main__":
    with one_line_errors():
        table(*tyro.cli(Options, description=__doc__, return_unknown_args=True))
