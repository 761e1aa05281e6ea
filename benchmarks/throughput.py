"""Steps a second of our scripts and of rsl_rl, with the same environment, networks and updates.

Any other flag goes to every trainer. The trainers take turns, so that a drift treats them alike.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from oli.flags import one_line_errors, parse_args
from oli_tools.curves import read_logs
from ppo import PRESETS, Args
from trainers import print_heading, print_row, train


@dataclass
class Options:
    trainers: tuple[str, ...] = ("rsl_rl", "ppo-adam", "ppo", "pvp")
    """the first is what the others are compared with; trainers.py has the names"""
    iterations: int = 12
    """that are timed, after one that is not"""
    seeds: tuple[int, ...] = (1, 2, 3)
    """the table has the median over these"""


def steps_a_second(trainer: str, iterations: int, flags: list[str]) -> float:
    args = parse_args(Args, PRESETS, flags)
    budget = (1 + iterations) * args.num_envs * args.num_steps
    with tempfile.TemporaryDirectory() as folder:
        limits = ["--total-timesteps", budget, "--save-seconds", 1e9, "--keep-every", 10**9]
        train(trainer, Path(folder), [*limits, *flags])
        steps, seconds = read_logs(Path(folder))["charts/seconds"]
    return np.ptp(steps) / np.ptp(seconds)


def table(options: Options, flags: list[str]) -> None:
    speeds = np.zeros((len(options.seeds), len(options.trainers)))
    for i, seed in enumerate(options.seeds):
        for j, trainer in enumerate(options.trainers):
            speeds[i, j] = steps_a_second(trainer, options.iterations, [*flags, f"--seed={seed}"])
    ratios = np.median(speeds / speeds[:, :1], axis=0)
    print_heading("Trainer", "Steps/s", f"Against {options.trainers[0]}")
    for trainer, speed, ratio in zip(options.trainers, np.median(speeds, axis=0), ratios):
        print_row(trainer, f"{speed:,.0f}", f"{ratio:.2f}")


if __name__ == "__main__":
    with one_line_errors():
        table(*tyro.cli(Options, description=__doc__, return_unknown_args=True))
