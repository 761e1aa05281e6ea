"""Train the runs of studies.py, and collect their curves in OUT/curves.csv.

    python benchmarks/grid.py [--model HU_D04_01.xml] [any flags of ppo.py]

Each core takes one run at a time. Stop it whenever you like: it skips the finished runs, and resumes the others.
After changing a script or a task, name a new --out.
"""

import contextlib
import csv
import fcntl
import fnmatch
import importlib
import io
import json
import math
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from multiprocessing import active_children, get_context
from pathlib import Path
from typing import Any

import torch
import tyro

from control import write_control
from oli import InputError
from oli_tools.evaluate import check_model
from ppo import parse_args, write_atomically
from score import diagnostics, score, transfer
from studies import MAIN, STUDIES

OWN_FLAGS = ["--run-dir", "--resume", "--total-timesteps", "--max-minutes"]  # besides those of `command`
Row = dict[str, Any]


@dataclass
class Options:
    out: Path = Path("runs/grid")
    """holds a folder for each run, named STUDY_ARM_SEED"""
    only: tuple[str, ...] = ("velocity_*", "mimic_*")
    """patterns of the runs' names, in the order to run them, such as '*_pvp_11'; the default is the comparison"""
    stage: int = 122_880
    """steps from one score to the next: a whole number of iterations"""
    stages: int = 8
    """scores of each run, times its study's length; more extend the runs that there are"""
    motions: str = "cmu"
    """the clips for imitation"""
    model: Path | None = None
    """LimX's HU_D04_01.xml, for the last policy's `oli eval`; without it, that uses training's model"""
    jobs: int = 1 if torch.cuda.is_available() else torch.get_num_threads()
    """runs at a time. Runs that share the machine have one thread each"""
    commands: bool = False
    """only print a command for each run, for a cluster with a shared folder; afterwards, run the grid to collect"""


def read_rows(file: Path) -> list[Row]:
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines())) if file.exists() else []


def write_rows(file: Path, rows: list[Row]) -> None:
    writer = csv.DictWriter(text := io.StringIO(), list({name: 0 for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: f"{x:.4g}" if isinstance(x, float) else x for name, x in row.items()} for row in rows)
    write_atomically(file, text.getvalue().encode())


@contextlib.contextmanager
def locked(file: Path) -> Iterator[None]:
    """Wait for any other process that has this lock, on this machine or another of a cluster."""
    with open(file, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def command(name: str, options: Options, flags: list[str]) -> list[str]:
    """A run's script, and its flags."""
    study, arm, seed = name.split("_")
    task = study.split("-")[0]
    own = ["--task", task, "--seed", seed, *["--motions", options.motions] * (task == "mimic")]
    return [*STUDIES[study].arms[arm].split(), *own, *flags]


def stages(name: str, options: Options) -> int:
    return math.ceil(options.stages * STUDIES[name.split("_")[0]].length)


def steps_made(run: Path) -> int:
    return torch.load(run / "checkpoint.pt", "cpu", weights_only=True)["progress"][1] if run.exists() else 0


def complete(name: str, options: Options, flags: list[str]) -> list[Row]:
    """Train and score one run, stage by stage. A resumed run equals an unbroken one, so the stages change nothing."""
    (study, arm, seed), run = name.split("_"), options.out / name
    sys.path.insert(0, str(options.out))  # for the control
    script, *own = command(name, options, flags)
    module: Any = importlib.import_module(script)
    judged = STUDIES[study].judged and arm in MAIN
    with locked(options.out / f".{name}.lock"):
        if run.exists() and not (run / "args.json").exists() and not any(run.glob("events.*")):
            shutil.rmtree(run)  # it was killed before its first iteration
        rows = read_rows(run / "curve.csv")
        for stage in range(len(rows) + 1, stages(name, options) + 1):
            steps, start, module.START = stage * options.stage, time.process_time(), time.monotonic()
            if steps_made(run) < steps:
                place = ["--resume" if run.exists() else "--run-dir", str(run), "--total-timesteps", str(steps)]
                with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                    module.train(module.parse_args([*own, *place]))
            if steps_made(run) < steps:  # a signal stopped it, and it has saved
                raise KeyboardInterrupt
            if steps_made(run) > steps:
                raise InputError(f"{run} is past {steps:,} steps with no score for them; move it away to train anew")
            row = {"task": study, "arm": arm, "seed": seed, "steps": steps, "cpu_seconds": time.process_time() - start}
            last = transfer(run, options.model) if stage == stages(name, options) and judged else {}
            rows.append(row | score(run) | diagnostics(run) | last)
            write_rows(run / "curve.csv", rows)
    return read_rows(run / "curve.csv")


def curves(out: Path, names: list[str]) -> dict[str, list[Row]]:
    """Each run's rows. Those that were collected stay, even when the run has no folder or is not among `names`."""
    kept: dict[str, list[Row]] = {name: [] for name in names}
    for row in read_rows(out / "curves.csv"):
        kept.setdefault("{task}_{arm}_{seed}".format(**row), []).append(row)
    return {name: max(read_rows(out / name / "curve.csv"), rows, key=len) for name, rows in kept.items()}


def collect(out: Path, names: list[str]) -> None:
    with locked(out / ".lock"):
        write_rows(out / "curves.csv", [row for rows in curves(out, names).values() for row in rows])


def flag_name(flag: str) -> str:
    return flag.split("=")[0].replace("_", "-").removeprefix("--").removeprefix("no-")


def prepare(names: list[str], options: Options, flags: list[str]) -> None:
    """Check the flags, and that the folder's runs, if it has any, were made with the same."""
    if min(options.stage, options.stages, options.jobs) < 1:
        raise InputError("--stage, --stages and --jobs must each be 1 or more")
    check_model(options.model)
    own = {flag_name(word) for name in names for word in command(name, options, OWN_FLAGS) if word.startswith("--")}
    for flag in flags:
        if flag.startswith("--") and flag_name(flag) in own:
            raise InputError(f"{flag}: the grid sets this itself; choose runs with --only, and steps with --stages")
    for study in dict.fromkeys(name.split("_")[0] for name in names):
        args = parse_args(command(f"{study}_ppo_0", options, flags)[1:])
        if options.stage % (batch := args.num_envs * args.num_steps):
            raise InputError(f"--stage {options.stage}: must be a multiple of {batch}, an iteration of {study}")

    options.out.mkdir(parents=True, exist_ok=True)
    plan = {"stage": options.stage, "motions": options.motions, "full_model": bool(options.model), "flags": flags}
    with locked(options.out / ".lock"):
        file = options.out / "plan.json"
        if not any(options.out.glob("*/args.json")):
            write_control(options.out)
            if not (file.exists() and read_rows(options.out / "curves.csv")):
                write_atomically(file, json.dumps(plan).encode())
        for name, earlier in json.loads(file.read_bytes()).items():
            if earlier != plan[name]:
                flag = {"full_model": "--model", "flags": "the flags"}.get(name, f"--{name}")
                raise InputError(
                    f"--out {options.out}: its runs have {flag}: {earlier}; do the same, or name a new one"
                )


def main(argv: list[str]) -> None:
    options, flags = tyro.cli(Options, args=argv, description=__doc__, return_unknown_args=True)
    every = [f"{name}_{arm}_{seed}" for name, study in STUDIES.items() for arm in study.arms for seed in study.seeds]
    if unknown := [pattern for pattern in options.only if not fnmatch.filter(every, pattern)]:
        raise InputError(f"--only {unknown[0]}: it matches no run; their names are like {every[0]}")
    names = list(dict.fromkeys(name for pattern in options.only for name in fnmatch.filter(every, pattern)))
    prepare(names, options, flags)
    collect(options.out, every)
    rows = curves(options.out, names)
    names = [name for name in names if len(rows[name]) < stages(name, options)]
    if options.commands:
        shared = [word for word in argv if word not in ("--commands", "--only", *options.only)]
        for name in names:
            print(shlex.join(["python", "benchmarks/grid.py", *shared, "--only", name]))
        return

    threads, failures = ["--threads", "1"] if min(options.jobs, len(names)) > 1 else [], 0
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        runs = {pool.submit(complete, name, options, threads + flags): name for name in names}
        try:
            for done in as_completed(runs):
                try:
                    print(f"{runs[done]} scores {done.result()[-1]['score']}", flush=True)
                except Exception as error:  # one run's failure does not hold up the others
                    print(f"{runs[done]} failed: {error}", file=sys.stderr)
                    failures += 1
                collect(options.out, every)
        except KeyboardInterrupt:
            for worker in active_children():
                worker.kill()
            raise
    if failures:
        raise InputError(f"{failures} of {len(names)} runs failed; the same command tries them again")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
