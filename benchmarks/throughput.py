"""Steps a second of our scripts and of rsl_rl, with the same environment, networks and update sizes.

    python -m benchmarks.throughput [--trainers ...] [--iterations N] [any flags of ppo.py]

Each trainer runs in a process of its own, and they take turns for each seed. rsl_rl writes no logs; ours do.
"""

import contextlib
import importlib
import io
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any
from unittest import mock

import tyro

import ppo  # isort: skip  (before torch, since it sets up torch's threads)
import torch

from oli_envs import make_env

PEER_SPIN = "15000"  # rsl_rl is fastest if torch's idle threads soon leave their cores to the physics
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


class Finished(Exception):
    """Ends a trainer as it begins the first step that is not timed."""


def measure(trainer: str, flags: list[str], options: Options) -> list[float]:
    """Microseconds a step: in all, in the physics, in the rest of the environment, and in the learner."""
    name, own_flags = TRAINERS[trainer]
    script: Any = ppo if name == "rsl_rl" else importlib.import_module(name)
    args = script.parse_args(flags + own_flags)
    first, last = options.warm_up * args.num_steps, (options.warm_up + options.iterations) * args.num_steps
    steps: list[list[float]] = []  # when each began and ended
    physics: list[list[float]] = []

    def timed(function: Callable[[Any], Any], spans: list[list[float]], on_gpu: bool) -> Any:
        def wrapper(argument: Any) -> Any:
            if on_gpu:
                torch.cuda.synchronize()  # that wait is the learner's
            spans.append(span := [time.perf_counter()])
            if len(spans) > last:
                raise Finished
            result = function(argument)
            span.append(time.perf_counter())
            return result

        return wrapper

    def make_timed_env(*arguments: Any, **motions: Any) -> Any:
        env: Any = make_env(*arguments, **motions)
        env.step = timed(env.step, steps, env.learner_device.type == "cuda")
        env.sim.step = timed(env.sim.step, physics, False)
        return env

    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.suppress(Finished),
    ):
        if name == "rsl_rl":
            from benchmarks.peer import make_runner

            torch.manual_seed(args.seed)
            torch.set_num_threads(args.threads or torch.get_num_threads())
            device = torch.device(args.device or ("cuda" if torch.cuda.is_available() else "cpu"))
            env = make_timed_env(args.task, args.preset, args.sim, args.num_envs, device, source=args.motions)
            make_runner(env, args, our_networks=True).learn(last + 1)
        else:
            args.run_dir, args.total_timesteps, args.save_seconds = folder, 10**15, 1e9
            script.make_env = make_timed_env
            script.train(args)

    in_env, in_physics = (sum(end - start for start, end in spans[first:last]) for spans in (steps, physics))
    total = steps[last][0] - steps[first][0]
    return [1e6 * x / (last - first) / args.num_envs for x in (total, in_physics, in_env - in_physics, total - in_env)]


def table(options: Options, flags: list[str]) -> None:
    results: dict[str, list[list[float]]] = {trainer: [] for trainer in options.trainers}
    for seed, trainer in itertools.product(options.seeds, options.trainers):
        spin = {"GOMP_SPINCOUNT": PEER_SPIN} if TRAINERS[trainer][0] == "rsl_rl" else {}
        with mock.patch.dict(os.environ, spin), ProcessPoolExecutor(1, get_context("spawn")) as pool:
            results[trainer].append(pool.submit(measure, trainer, [*flags, "--seed", str(seed)], options).result())
    medians = {trainer: [statistics.median(column) for column in zip(*rows)] for trainer, rows in results.items()}
    base = medians[options.trainers[0]]
    print("| Trainer | Steps/s | Ratio | Physics, µs | Task, µs | Learner, µs | Learner's ratio |\n" + "|---" * 7 + "|")
    for trainer, (total, physics, task, learner) in medians.items():
        print(f"| {trainer} | {1e6 / total:,.0f} | {base[0] / total:.2f} | {physics:.1f} | {task:.1f} |", end=" ")
        print(f"{learner:.2f} | {base[3] / learner:.2f} |")


if __name__ == "__main__":
    table(*tyro.cli(Options, description=__doc__, return_unknown_args=True))
