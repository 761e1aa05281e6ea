"""The cost of every script and every `oli` verb, on small and large inputs.

python benchmarks/scaling.py
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from threading import Barrier

import throughput  # isort: skip  (before torch, since it sets up torch's threads)
import numpy as np

from oli.motions import load_motions

SCRIPTS = ("ppo", "pvp", "simsiam", "spr", "vae")
WORLDS = (32, 512, 4096)
CLIPS = (1, 20, 200)


def scripts() -> None:
    """On one thread. Rollouts are cut to 6 steps, the least that SPR takes, to keep the paper's sizes affordable."""
    print(
        f"| µs a step, at {' / '.join(map(str, WORLDS))} worlds | {' | '.join(SCRIPTS)} |\n"
        + "|---" * 6
        + "|"
    )
    throughput.measure(
        "ppo", [], throughput.Options(iterations=1), Barrier(1)
    )  # to warm the process up
    for preset, task in itertools.product(("quick", "paper"), ("velocity", "mimic")):
        print(f"| {preset} {task} |", end="")
        for script in SCRIPTS:
            costs = []
            for worlds in WORLDS:
                flags = f"--preset {preset} --task {task} --num-envs {worlds} --num-steps 6 --threads 1".split()
                options = throughput.Options(
                    iterations=max(1, 128 // worlds), warm_up=int(worlds < 100)
                )
                costs.append(f"{throughput.measure(script, flags, options, Barrier(1))[0]:.0f}")
            print(f" {' / '.join(costs)} |", end="", flush=True)
        print()


def seconds(command: str, folder: Path) -> float:
    start = time.monotonic()
    subprocess.run(
        [sys.executable, "-m", *command.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )
    return time.monotonic() - start


def verbs() -> None:
    """Whole commands, imports included. The clips are the synthetic ones, each copy starting a frame later."""
    clips = load_motions(None)
    oli = "oli_tools.cli"
    commands = {
        "retarget": f"{oli} retarget csv --motion-fps 50 --out clips",
        "5 iterations of imitation": "ppo_pvp --task mimic --motions clips --total-timesteps 61440 --run-dir run",
        "eval, of 2 s a clip": f"{oli} eval run --seconds 2",
        "export": f"{oli} export run export",
        "play, of a 2 s video": f"{oli} play run --video run.mp4 --seconds 2",
        "plot": f"{oli} plot run --out run.png",
    }
    columns = []
    for count in CLIPS:
        with tempfile.TemporaryDirectory() as name:
            (folder := Path(name, "csv")).mkdir()
            for i, clip in zip(range(count), itertools.cycle(clips)):
                rows = clip.qpos[
                    i // len(clips) :, [0, 1, 2, 4, 5, 6, 3, *range(7, 38)]
                ]  # CSV has xyzw
                np.savetxt(folder / f"{i}.csv", rows, delimiter=",")
            columns.append([seconds(command, folder.parent) for command in commands.values()])
    print(f"\n| Seconds, with clips | {' | '.join(map(str, CLIPS))} |\n" + "|---" * 4 + "|")
    for name, row in zip(commands, zip(*columns)):
        print(f"| {name} | {' | '.join(f'{x:.1f}' for x in row)} |")


def main() -> None:
    scripts()
    verbs()


if __name__ == "__main__":
    main()
