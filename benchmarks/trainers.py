"""The trainers that the benchmarks time. Each runs as a user would start it."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from signal import SIGHUP, SIGTERM, signal

from oli import InputError
from oli.limits import check_names

ROOT = Path(__file__).parents[1]
TRAINERS = {
    "rsl_rl": "benchmarks/peer.py",
    "ppo-adam": "ppo.py --optimizer adam",
    "ppo": "ppo.py",
    "ppo-compile": "ppo.py --compile",
    "pvp": "ppo_pvp.py",
    "pvp-50": "ppo_pvp.py --srl-interval 50",
    "simsiam": "ppo_simsiam.py",
    "spr": "ppo_spr.py",
    "vae": "ppo_vae.py",
}
# rsl_rl is fastest if torch's idle threads soon leave their cores to the physics
PEER_ENVIRONMENT = {"GOMP_SPINCOUNT": "15000"}


def python(arguments: Sequence[object], environment: dict[str, str] | None = None) -> str:
    """What it prints. It ends with this process: `subprocess.run` kills it on any exception."""
    for number in (SIGTERM, SIGHUP):
        signal(number, lambda number, _: sys.exit(128 + number))
    command = [sys.executable, *map(str, arguments)]
    variables = os.environ | (environment or {})
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    if result.returncode:
        raise InputError(f"{' '.join(command[1:])} failed: {result.stderr.splitlines()[-1:]}")
    return result.stdout


def train(trainer: str, folder: Path, flags: Sequence[object]) -> None:
    check_names("--trainers", [trainer], TRAINERS)
    script, *own = TRAINERS[trainer].split()
    environment = PEER_ENVIRONMENT if trainer == "rsl_rl" else {}
    python([ROOT / script, *own, "--run-dir", folder, *flags], environment)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: object) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
