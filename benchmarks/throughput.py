"""Steps a second of our scripts and of rsl_rl, with the same environment, networks and update sizes.

    python benchmarks/throughput.py [--trainers ...] [--iterations N] [any flags of ppo.py]

Each trainer runs in a process of its own, and they take turns for each seed. rsl_rl writes no logs; ours do.
"""

import contextlib
import importlib
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any

import tyro

import ppo  # isort: skip  (before torch, since it sets up torch's threads)
import torch

from oli_envs import make_env

TRAINERS = {  # a script, and its flags
    "rsl_rl": ("rsl_rl", []),
    "rsl_rl-bf16": ("rsl_rl", ["--precision", "bf16"]),
    "ppo": ("ppo", []),
    "ppo-fp32": ("ppo", ["--precision", "fp32"]),
    "ppo-compile": ("ppo", ["--compile"]),
    "pvp": ("ppo_pvp", []),
    "pvp-50": ("ppo_pvp", ["--srl-interval", "50"]),
    "simsiam": ("ppo_simsiam", []),
    "spr": ("ppo_spr", []),
    "vae": ("ppo_vae", []),
}


@dataclass
class Options:
    trainers: tuple[str, ...] = ("rsl_rl", "rsl_rl-bf16", "ppo", "pvp", "pvp-50")
    """the first is what the others are compared with"""
    iterations: int = 50
    """that are timed"""
    warm_up: int = 3
    """iterations before those"""
    seeds: tuple[int, ...] = (1, 2, 3)
    """the table has the median over these"""


def timed(function: Callable[..., Any], spans: list[tuple[float, float]], before: Callable[[], Any]) -> Any:
    def wrapper(*args: Any) -> Any:
        before()
        start, result = time.perf_counter(), function(*args)
        spans.append((start, time.perf_counter()))
        return result

    return wrapper


def measure(trainer: str, flags: list[str], options: Options) -> list[float]:
    """Microseconds a step: in all, in the physics, in the rest of the environment, and in the learner."""
    name, own_flags = TRAINERS[trainer]
    script: Any = ppo if name == "rsl_rl" else importlib.import_module(name)
    args, iterations = script.parse_args(flags + own_flags), options.warm_up + options.iterations + 1
    steps: list[tuple[float, float]] = []
    physics: list[tuple[float, float]] = []

    def make_timed_env(*arguments: Any, **motions: Any) -> Any:
        env: Any = make_env(*arguments, **motions)
        wait = (
            torch.cuda.synchronize if env.learner_device.type == "cuda" else lambda: None
        )  # that time is the learner's
        env.step, env.sim.step = timed(env.step, steps, wait), timed(env.sim.step, physics, lambda: None)
        return env

    if name == "rsl_rl":
        from peer import make_runner

        torch.manual_seed(args.seed)
        torch.set_num_threads(args.threads or torch.get_num_threads())
        device = torch.device(args.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        env = make_timed_env(args.task, args.preset, args.sim, args.num_envs, device, source=args.motions)
        make_runner(env, args, our_networks=True).learn(iterations)
    else:
        quiet = io.StringIO()
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stdout(quiet),
            contextlib.redirect_stderr(quiet),
        ):
            args.run_dir, args.total_timesteps = folder, iterations * args.num_envs * args.num_steps
            script.make_env = make_timed_env
            script.train(args)

    first, last = options.warm_up * args.num_steps, (iterations - 1) * args.num_steps
    in_env, in_physics = (sum(end - start for start, end in spans[first:last]) for spans in (steps, physics))
    total = steps[last][0] - steps[first][0]
    return [1e6 * x / (last - first) / args.num_envs for x in (total, in_physics, in_env - in_physics, total - in_env)]


def main() -> None:
    options, flags = tyro.cli(Options, description=__doc__, return_unknown_args=True)
    results: dict[str, list[list[float]]] = {trainer: [] for trainer in options.trainers}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for seed in options.seeds:
            for trainer in options.trainers:
                results[trainer].append(pool.submit(measure, trainer, [*flags, "--seed", str(seed)], options).result())
    medians = {trainer: [statistics.median(column) for column in zip(*rows)] for trainer, rows in results.items()}
    base = medians[options.trainers[0]]
    print("| Trainer | Steps/s | Ratio | Physics, µs | Task, µs | Learner, µs | Learner's ratio |\n" + "|---" * 7 + "|")
    for trainer, (total, physics, task, learner) in medians.items():
        print(f"| {trainer} | {1e6 / total:,.0f} | {base[0] / total:.2f} | {physics:.1f} | {task:.1f} |", end=" ")
        print(f"{learner:.2f} | {base[3] / learner:.2f} |")


if __name__ == "__main__":
    main()
