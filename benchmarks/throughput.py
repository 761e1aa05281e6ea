"""Steps a second of our scripts and of rsl_rl, with the same environment, networks and update sizes.

    python benchmarks/throughput.py [--trainers ...] [--iterations N] [any flags of ppo.py]

Each trainer has a process of its own. They take turns, an iteration each, so that a machine whose speed drifts
treats them alike. rsl_rl writes no logs; ours do.
"""

import contextlib
import importlib.util
import io
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from dataclasses import dataclass
from multiprocessing import get_context
from threading import Barrier, BrokenBarrierError
from typing import Any
from unittest import mock

import tyro

import ppo  # isort: skip  (before torch, since it sets up torch's threads)
import numpy as np
import torch

from oli_envs import make_env

PEER_SPIN = (
    "15000"  # rsl_rl is fastest if torch's idle threads soon leave their cores to the physics
)
CPU_HAS_BF16 = ppo.has_bf16(torch.device("cpu"))  # emulated, it is hundreds of times as slow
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
    trainers: tuple[str, ...] = ("rsl_rl", *["rsl_rl-bf16"] * CPU_HAS_BF16, "ppo", "pvp", "pvp-50")
    """the first is what the others are compared with"""
    iterations: int = 50
    """that are timed; of any 50, one carries the loss at interval 50"""
    warm_up: int = 3
    """iterations before those"""
    seeds: tuple[int, ...] = (1, 2, 3)
    """the table has the median over these"""


def turns(barrier: Barrier, own: int) -> Iterator[None]:
    """Yields when it is the turn of trainer `own`, which the others spend waiting."""
    for turn in itertools.count():
        barrier.wait()
        if turn % barrier.parties == own:
            yield


def measure(
    trainer: str, flags: list[str], options: Options, barrier: Barrier, own: int = 0
) -> list[float]:
    """Microseconds a step: in all, in the physics, in the rest of the environment, and in the learner."""
    name, own_flags = TRAINERS[trainer]
    script: Any = ppo if name == "rsl_rl" else importlib.import_module(name)
    args = script.parse_args(flags + own_flags)
    my_turns = turns(barrier, own)
    spent: dict[str, list[float]] = {"iteration": [], "physics": [], "env": []}
    begun = 0.0

    def between_steps(env: Any) -> None:
        nonlocal begun
        if env.learner_device.type == "cuda":
            torch.cuda.synchronize()  # that wait is the learner's
        if len(spent["env"]) % args.num_steps == 0:
            spent["iteration"] += [time.perf_counter() - begun] if begun else []
            next(my_turns)
            if len(spent["iteration"]) == options.warm_up + options.iterations:
                raise BrokenBarrierError  # as in the others, once this one has ended
            begun = time.perf_counter()

    def timed(function: Callable[[Any], Any], part: str, before: Callable[[], None]) -> Any:
        def wrapper(argument: Any) -> Any:
            before()
            start = time.perf_counter()
            result = function(argument)
            spent[part].append(time.perf_counter() - start)
            return result

        return wrapper

    def make_timed_env(*arguments: Any, **motions: Any) -> Any:
        env: Any = make_env(*arguments, **motions)
        env.step = timed(env.step, "env", lambda: between_steps(env))
        env.sim.step = timed(env.sim.step, "physics", lambda: None)
        return env

    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.suppress(BrokenBarrierError),
    ):
        if name == "rsl_rl":
            from peer import make_runner

            torch.manual_seed(args.seed)
            torch.set_num_threads(args.threads or torch.get_num_threads())
            device = ppo.choose_device(args.device)
            env = make_timed_env(
                args.task, args.preset, args.sim, args.num_envs, device, source=args.motions
            )
            make_runner(env, args, our_networks=True).learn(10**9)
        else:
            args.run_dir = folder
            args.total_timesteps = 10**15
            args.save_seconds = 1e9
            script.make_env = make_timed_env
            script.train(args)

    steps = options.iterations * args.num_steps
    total = sum(spent["iteration"][-options.iterations :])
    in_env, in_physics = (sum(spent[part][-steps:]) for part in ("env", "physics"))
    return [
        1e6 * x / steps / args.num_envs
        for x in (total, in_physics, in_env - in_physics, total - in_env)
    ]


def side_by_side(options: Options, flags: list[str]) -> list[list[float]]:
    context = get_context("spawn")
    futures = []
    with context.Manager() as manager, contextlib.ExitStack() as pools:
        barrier = manager.Barrier(len(options.trainers))
        for i, trainer in enumerate(options.trainers):
            with mock.patch.dict(
                os.environ, {"GOMP_SPINCOUNT": PEER_SPIN} if "rsl_rl" in trainer else {}
            ):
                pool = pools.enter_context(ProcessPoolExecutor(1, context))
                futures.append(pool.submit(measure, trainer, flags, options, barrier, i))
        wait(
            futures, return_when=FIRST_COMPLETED
        )  # the first trainer's last turn has come, or one has failed
        barrier.abort()
        return [future.result() for future in futures]


def table(options: Options, flags: list[str]) -> None:
    """A ratio is the median of each seed's own."""
    if unknown := set(options.trainers) - set(TRAINERS):
        raise SystemExit(f"error: --trainers {min(unknown)}: choose from {', '.join(TRAINERS)}")
    if any("rsl_rl" in trainer for trainer in options.trainers) and not importlib.util.find_spec(
        "rsl_rl"
    ):
        raise SystemExit("error: rsl_rl is not installed; run pip install -e '.[benchmarks]'")
    costs = np.array(
        [side_by_side(options, [*flags, "--seed", str(seed)]) for seed in options.seeds]
    )
    medians = np.median(costs, 0)
    ratios = np.median(costs[:, :1] / costs, 0)
    print(
        "| Trainer | Steps/s | Ratio | Physics, µs | Task, µs | Learner, µs | Learner's ratio |\n"
        + "|---" * 7
        + "|"
    )
    for trainer, (total, physics, task, learner), ratio in zip(options.trainers, medians, ratios):
        print(
            f"| {trainer} | {1e6 / total:,.0f} | {ratio[0]:.3f} | {physics:.1f} | {task:.1f} |",
            end=" ",
        )
        print(f"{learner:.1f} | {ratio[3]:.2f} |", flush=True)


if __name__ == "__main__":
    table(*tyro.cli(Options, description=__doc__, return_unknown_args=True))
