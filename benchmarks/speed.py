"""Every table of docs/performance.md. It takes about 100 minutes, and the machine should do nothing else.

python benchmarks/speed.py [--model HU_D04_01.xml] [--parts ...]
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args
from unittest import mock

import ppo  # isort: skip  (before torch, since it sets up torch's threads)
import torch
import tyro
from score import evaluate

import scaling
import throughput
import time_to_walk
from oli_envs import InputError, make_env
from oli_tools.evaluate import check_model, table

Part = Literal["start", "limits", "throughput", "walk", "peer", "imitate", "long", "scaling"]
HARDSHIPS = ["--push 0.5", "--payload 5", "--friction 0.5", "--delay-ms 15"]


@dataclass
class Options:
    parts: tuple[Part, ...] = get_args(Part)
    """which tables to make"""
    model: Path | None = None
    """LimX's HU_D04_01.xml, to judge policies on; without it, training's model"""
    motions: str = "cmu"
    """the clips for imitation"""


def seconds_until(text: bytes, *flags: str) -> float:
    """From the start of ppo_pvp.py until it has printed `text`."""
    start = time.monotonic()
    printed = b""
    command = [sys.executable, "-m", "ppo_pvp", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        while text not in printed and (byte := process.stdout.read(1)):
            printed += byte
        process.kill()
    assert text in printed, printed
    return time.monotonic() - start


def start() -> None:
    with tempfile.TemporaryDirectory() as folder:
        usage = statistics.median(seconds_until(b"--mirror", "--help") for _ in range(3))
        progress = statistics.median(
            seconds_until(b"steps/s", "--run-dir", f"{folder}/{i}") for i in range(3)
        )
    print(f"--help: {usage:.2f} s. The first line of progress: {progress:.1f} s.")


def limits() -> None:
    """What a step of quick walking would cost if the learner only multiplied matrices, at the processor's best rate."""
    args = ppo.Args()
    env = make_env(args.task, args.preset, args.sim, 2, torch.device("cpu"))
    agent = ppo.Agent(
        {name: x.shape[1] for name, x in env.observe().items()}, env.num_actions, args
    )
    actor, critic = (
        sum(p.numel() for p in net.parameters() if p.ndim == 2)
        for net in (agent.actor, agent.critic)
    )
    passes = 3 * args.update_epochs * (1 + args.mirror)  # a backward pass costs two forward ones
    operations = 2 * (actor + 2 * critic + passes * (actor + critic))
    for dtype in [torch.float32] + [torch.bfloat16] * throughput.CPU_HAS_BF16:
        x = torch.randn(2048, 2048, dtype=dtype)
        spans = []
        for _ in range(5):
            begun = time.perf_counter()
            x.mm(x)
            spans.append(time.perf_counter() - begun)
        rate = 2 * len(x) ** 3 / min(spans)
        print(
            f"{dtype}: {rate / 1e9:.0f} GFLOP/s, so {1e6 * operations / rate:.1f} µs for a step's {operations:,}."
        )


def hardships(run: Path, model: Path | None) -> None:
    print(
        "| Conditions | Falls | Velocity error, m/s | Yaw rate error, rad/s | Targets, rad/s² |\n"
        + "|---" * 5
        + "|"
    )
    for flags in "", *HARDSHIPS, " ".join(HARDSHIPS):
        report = evaluate(run, model, *flags.split())
        means = (
            report["mean"].get(x, torch.nan)
            for x in ("velocity_error", "yaw_rate_error", "target_acceleration")
        )
        print(
            "| {} | {} | {:.3f} | {:.3f} | {:.0f} |".format(
                flags or "none", report["falls"], *means
            ),
            flush=True,
        )


@contextlib.contextmanager
def trained(*flags: str) -> Iterator[Path]:
    """A run of ppo_pvp.py on one thread."""
    with tempfile.TemporaryDirectory() as run:
        subprocess.run(
            [sys.executable, "-m", "ppo_pvp", *flags, "--threads", "1", "--run-dir", run],
            check=True,
        )
        yield Path(run)


def main(options: Options) -> None:
    def walk(script: str, seconds: float) -> None:
        time_to_walk.table(
            time_to_walk.Options((script,), seconds=seconds, model=options.model), []
        )

    def peer() -> None:
        with mock.patch.dict(os.environ, GOMP_SPINCOUNT=throughput.PEER_SPIN):
            walk("benchmarks.peer", 600)

    def long() -> None:
        with trained("--total-timesteps", "17400000") as run:
            hardships(run, options.model)

    def imitate() -> None:
        with trained(
            "--task",
            "mimic",
            "--srl-interval",
            "50",
            "--motions",
            options.motions,
            "--max-minutes",
            "8",
        ) as run:
            print(table(evaluate(run, options.model)))

    parts = {
        "start": start,
        "limits": limits,
        "throughput": lambda: throughput.table(throughput.Options(), []),
        "walk": lambda: walk("ppo_pvp", 90),
        "peer": peer,
        "imitate": imitate,
        "long": long,
        "scaling": scaling.main,
    }
    check_model(options.model)
    for part in options.parts:
        print(f"\n## {part}\n", flush=True)
        parts[part]()


if __name__ == "__main__":
    try:
        main(tyro.cli(Options, description=__doc__))
    except InputError as error:
        sys.exit(f"error: {error}")
