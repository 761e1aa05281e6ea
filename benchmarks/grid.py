"""Train every run of the comparison, and collect their curves in OUT/curves.csv.

    python benchmarks/grid.py [--model HU_D04_01.xml] [any flags of ppo.py]

Each core takes one run at a time. Stop it whenever you like: it skips the finished runs, and resumes the others.
"""

import contextlib
import csv
import fnmatch
import importlib
import io
import json
import os
import shlex
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
import tyro

from control import write_control
from oli import InputError
from ppo import write_atomically
from score import diagnostics, score, transfer

METHODS = {name: f"ppo_{name}" for name in ("pvp", "simsiam", "spr", "vae", "regress")}
MAIN = ("ppo", *METHODS)
ARMS = {  # a script and its flags
    "velocity": {"ppo": "ppo"} | METHODS | {
        "ppo-no-mirror": "ppo --no-mirror",
        "pvp-no-mirror": "ppo_pvp --no-mirror",
        "pvp-value": "ppo_pvp --srl-target value",
    },
    "mimic": {"ppo": "ppo"} | METHODS | {
        "pvp-interval-50": "ppo_pvp --srl-interval 50",
        "pvp-interval-100": "ppo_pvp --srl-interval 100",
        "pvp-data-10": "ppo_pvp --srl-data-proportion 0.1",
        "pvp-data-50": "ppo_pvp --srl-data-proportion 0.5",
        "pvp-value": "ppo_pvp --srl-target value",
    },
}  # fmt: skip
SEEDS = {"velocity": (11, 12, 13, 14, 15), "mimic": (11, 12, 13)}  # none has been used for tuning
Row = dict[str, Any]


@dataclass
class Options:
    out: Path = Path("runs/grid")
    """holds a folder for each run, named TASK_ARM_SEED"""
    only: tuple[str, ...] = ("*",)
    """patterns of the runs' names, in the order to run them, such as 'velocity_*' or '*_pvp_11'"""
    stage: int = 122_880
    """steps from one score to the next: a whole number of iterations"""
    stages: int = 8
    """scores of each run; more extend the runs that there are"""
    motions: str = "cmu"
    """the clips for imitation"""
    model: Path | None = None
    """LimX's HU_D04_01.xml, for the last policy's `oli eval`; without it, that uses training's model"""
    jobs: int = os.cpu_count() or 1
    """runs at a time, each on one thread"""
    commands: bool = False
    """only print a command for each run, for a cluster with a shared folder; afterwards, run the grid to collect"""


def read_rows(file: Path) -> list[Row]:
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines())) if file.exists() else []


def write_rows(file: Path, rows: list[Row]) -> None:
    writer = csv.DictWriter(text := io.StringIO(), list({name: 0 for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: f"{x:.4g}" if isinstance(x, float) else x for name, x in row.items()} for row in rows)
    write_atomically(file, text.getvalue().encode())


def steps_made(run: Path) -> int:
    return torch.load(run / "checkpoint.pt", "cpu", weights_only=True)["progress"][1] if run.exists() else 0


def complete(name: str, options: Options, flags: list[str]) -> str:
    """Train and score one run, stage by stage. A resumed run equals an unbroken one, so the stages change nothing."""
    (task, arm, seed), run = name.split("_"), options.out / name
    sys.path.insert(0, str(options.out))  # for the control
    script, *own = ARMS[task][arm].split()
    module: Any = importlib.import_module(script)
    own += ["--task", task, "--seed", seed, *["--motions", options.motions] * (task == "mimic"), *flags]
    rows = read_rows(run / "curve.csv")
    marks = [options.stage * (i + 1) for i in range(options.stages)]
    for steps in marks[len(rows) :]:
        start, module.START = time.process_time(), time.monotonic()
        if steps_made(run) < steps:
            place = ["--resume" if run.exists() else "--run-dir", str(run), "--total-timesteps", str(steps)]
            args = module.parse_args([*own, *place])
            if options.stage % (batch := args.num_envs * args.num_steps):
                raise InputError(f"--stage {options.stage}: must be a multiple of an iteration's {batch} steps")
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                module.train(args)
        if steps_made(run) < steps:  # a signal stopped it, and it has saved
            os._exit(130)
        row = {"task": task, "arm": arm, "seed": seed, "steps": steps, "cpu_seconds": time.process_time() - start}
        last = transfer(run, options.model) if steps == marks[-1] and arm in MAIN else {}
        rows.append(row | score(run) | diagnostics(run) | last)
        write_rows(run / "curve.csv", rows)
    return f"{name} scores {float(rows[-1]['score']):.2f}"


def collect(out: Path, names: Iterable[str]) -> None:
    write_rows(out / "curves.csv", [row for name in names for row in read_rows(out / name / "curve.csv")])


def main(argv: list[str]) -> None:
    options, flags = tyro.cli(Options, args=argv, description=__doc__, return_unknown_args=True)
    every = [f"{task}_{arm}_{seed}" for task, arms in ARMS.items() for arm in arms for seed in SEEDS[task]]
    names = list(dict.fromkeys(name for pattern in options.only for name in fnmatch.filter(every, pattern)))
    if not names or min(options.stage, options.stages, options.jobs) < 1:
        raise InputError(f"--only must match a run, such as {every[0]}; --stage, --stages and --jobs must be 1 or more")
    if options.model and not options.model.is_file():
        raise InputError(f"--model {options.model}: no such file")

    options.out.mkdir(parents=True, exist_ok=True)
    plan, file = {"stage": options.stage, "flags": flags}, options.out / "plan.json"
    if not file.exists():
        file.write_text(json.dumps(plan))
        write_control(options.out)
    if json.loads(file.read_bytes()) != plan:
        raise InputError(f"--out {options.out}: its runs have {file.read_text()}; give the same, or name a new folder")

    if options.commands:
        for name in names:
            own = [arg for arg in argv if arg != "--commands"]
            print(shlex.join(["python", "benchmarks/grid.py", *own, "--only", name]))
        return
    threads = ["--threads", "1"] if min(options.jobs, len(names)) > 1 else []
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        try:
            for done in as_completed([pool.submit(complete, name, options, threads + flags) for name in names]):
                print(done.result(), flush=True)
                collect(options.out, every)
        finally:
            pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
