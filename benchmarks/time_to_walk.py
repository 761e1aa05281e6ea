"""Seconds from the start of a script to its first saved policy that walks.

    python benchmarks/time_to_walk.py [--scripts ...] [--seeds ...] [any flags of ppo.py]

Policies are judged after training has ended, so that judging takes nothing from it.
"""

import json
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import tyro


@dataclass
class Options:
    scripts: tuple[str, ...] = ("ppo_pvp",)
    """modules to run"""
    seeds: tuple[int, ...] = (1, 2, 3)
    """each is one run"""
    seconds: float = 120
    """of each run"""
    every: float = 5
    """seconds between the policies that are kept"""
    judge: str | None = None
    """a command that takes an export's folder, and exits 0 if it walks. By default, `oli eval` must show no fall, and
    mean errors within 0.15 m/s and 0.2 rad/s"""


def oli(*args: object) -> str:
    return subprocess.check_output([sys.executable, "-m", "oli_tools.cli", *map(str, args)], text=True)


def walks(run: Path, judge: str | None) -> bool:
    if judge:
        oli("export", run, run / "export")
        return subprocess.run([*shlex.split(judge), run / "export"], stdout=subprocess.DEVNULL).returncode == 0
    report = json.loads(oli("eval", run, "--json"))
    return report["falls"] == 0 and report["mean"]["velocity_error"] <= 0.15 and report["mean"]["yaw_rate_error"] <= 0.2


def time_to_walk(script: str, flags: list[str], run: Path, options: Options) -> float:
    """Infinite if no policy walks."""
    budget = ["--max-minutes", str(options.seconds / 60), "--save-seconds", str(options.every), "--run-dir", str(run)]
    policies: dict[bytes, float] = {}
    start = time.monotonic()
    with subprocess.Popen([sys.executable, "-m", script, *budget, *flags], stdout=subprocess.DEVNULL) as process:
        while process.returncode is None:
            time.sleep(0.25)
            if process.poll():
                sys.exit(process.returncode)
            if (run / "policy.onnx").exists():
                policies.setdefault((run / "policy.onnx").read_bytes(), time.monotonic() - start)
    for policy, seconds in policies.items():
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(run / "args.json", folder)
            Path(folder, "policy.onnx").write_bytes(policy)
            if walks(Path(folder), options.judge):
                return seconds
    return float("inf")


def main() -> None:
    options, flags = tyro.cli(Options, description=__doc__, return_unknown_args=True)
    print(f"| Script | Median, s | Seeds {', '.join(map(str, options.seeds))} |\n|---|---|---|")
    for script in options.scripts:
        with tempfile.TemporaryDirectory() as folder:
            times = [
                time_to_walk(script, [*flags, "--seed", str(seed)], Path(folder, str(seed)), options)
                for seed in options.seeds
            ]
        print(f"| {script} | {statistics.median(times):.0f} | {', '.join(f'{x:.0f}' for x in times)} |", flush=True)


if __name__ == "__main__":
    main()
