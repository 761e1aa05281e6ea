"""Seconds from the start of a script to its first saved policy that walks, or that stays up on 80 % of its clips.

    python benchmarks/time_to_walk.py [--scripts ...] [--seeds ...] [any flags of ppo.py]

Policies are judged after training has ended, so that judging takes nothing from it.
"""

import math
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro
from score import evaluate, oli

from oli_tools.evaluate import COMMANDS, check_model


@dataclass
class Options:
    scripts: tuple[str, ...] = ("ppo_pvp",)
    """modules to run"""
    seeds: tuple[int, ...] = (1, 2, 3)
    """each is one run"""
    seconds: float = 90
    """of each run"""
    every: float = 4
    """seconds between the policies that are kept"""
    model: Path | None = None
    """LimX's HU_D04_01.xml, to judge on; without it, training's model"""
    judge: str | None = None
    """in place of `oli eval`, a command that takes an export's folder, and exits 0 if it walks"""
    keep: Path | None = None
    """a new folder for the runs and their policies"""


def succeeds(report: dict[str, Any]) -> bool:
    """To walk is to stay up under every command, follow each at least half way, and be near on average."""
    if report["task"] == "mimic":
        return report["falls"] <= 0.2 * len(report["trials"])
    if (
        report["falls"]
        or report["mean"]["velocity_error"] > 0.15
        or report["mean"]["yaw_rate_error"] > 0.2
    ):
        return False
    return not any(
        0 < asked < 2 * trial[error]
        for (x, y, yaw), trial in zip(COMMANDS, report["trials"])
        for asked, error in ((math.hypot(x, y), "velocity_error"), (abs(yaw), "yaw_rate_error"))
    )


def passes(run: Path, options: Options) -> bool:
    if options.judge:
        oli("export", run, run / "export")
        result = subprocess.run(
            [*shlex.split(options.judge), run / "export"], capture_output=True, text=True
        )
        if result.returncode and not result.stdout:
            sys.exit(f"error: --judge gave no verdict\n{result.stderr}")
        return result.returncode == 0
    return succeeds(evaluate(run, options.model))


def train(script: str, flags: list[str], run: Path, options: Options) -> dict[bytes, float]:
    """Each policy that the script saved, and when it was first seen."""
    budget = [
        "--max-minutes",
        str(options.seconds / 60),
        "--save-seconds",
        str(options.every),
        "--run-dir",
        str(run),
    ]
    policies: dict[bytes, float] = {}
    start = time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-m", script, *budget, *flags], stdout=subprocess.DEVNULL
    ) as process:
        while process.returncode is None:
            time.sleep(0.25)
            if process.poll():
                sys.exit(process.returncode)
            if (run / "policy.onnx").exists():
                policies.setdefault((run / "policy.onnx").read_bytes(), time.monotonic() - start)
    return policies


def time_to_walk(script: str, flags: list[str], run: Path, options: Options) -> float:
    """Infinite if no policy walks."""
    kept = {}
    for policy, seconds in train(script, flags, run, options).items():
        kept[seconds] = folder = run / f"at_{seconds:06.1f}"
        folder.mkdir()
        (folder / "policy.onnx").write_bytes(policy)
        for file in (run / "args.json", *run.glob("clips.npz")):
            shutil.copy(file, folder)
    return next((seconds for seconds, folder in kept.items() if passes(folder, options)), math.inf)


def table(options: Options, flags: list[str]) -> None:
    check_model(options.model)
    print(f"| Script | Median, s | Seeds {', '.join(map(str, options.seeds))} |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for script in options.scripts:
            runs = {
                seed: Path(options.keep or scratch, f"{script}_{seed}") for seed in options.seeds
            }
            times = [
                time_to_walk(script, [*flags, "--seed", str(seed)], run, options)
                for seed, run in runs.items()
            ]
            median, *each = (
                f"{x:.0f}" if x < math.inf else f"over {options.seconds:.0f}"
                for x in (statistics.median(times), *times)
            )
            print(f"| {script} | {median} | {', '.join(each)} |", flush=True)


if __name__ == "__main__":
    table(*tyro.cli(Options, description=__doc__, return_unknown_args=True))
