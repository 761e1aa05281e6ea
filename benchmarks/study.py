"""Train and score the runs of docs/results.md. Each is added to OUT/TASK/ARM.json as it ends.

Start it once for each core. The processes share the work, skip what OUT holds, and resume what was
cut off. So after an edit, name new folders for the scores and the runs.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from json import loads
from pathlib import Path

import tyro
from filelock import FileLock, Timeout

from oli.flags import one_line_errors
from oli.folder import has_learnt, read_checkpoint
from oli.limits import check_names
from oli.presets import QUICK
from trainers import ROOT, python

# Each budget just outlasts its curriculum, which counts each environment's simulated seconds
TASKS = {
    "flat": ("--task velocity", 2_949_120),
    "rough": ("--terrain rough --num-envs 128", 1_966_080),
    "mimic": ("--task mimic --motions cmu --num-envs 128", 1_966_080),
}
WALKING = QUICK["velocity"]
IMITATION = QUICK["mimic"]
HIDDEN = {  # PvP's privileged state, and all else that only the critic is told
    "flat": (*WALKING["privileged"], *WALKING["critic"]),
    "rough": (*WALKING["privileged"], *WALKING["critic"], "ground"),
    "mimic": (*IMITATION["privileged"], *IMITATION["critic"]),
}
ARMS = {
    "ppo": "ppo.py",
    "pvp": "ppo_pvp.py",
    "pvp_critic": "examples/ppo_pvp_critic.py",
    "oracle": "examples/ppo_oracle.py --privileged {hidden}",
    "regress": "examples/ppo_regress.py --privileged {hidden}",
    "estimator": "examples/ppo_estimator.py",
    "distil": "examples/ppo_distil.py --privileged {hidden} --teacher-timesteps {two_thirds}",
    "simsiam": "ppo_simsiam.py",
    "spr": "ppo_spr.py",
    "vae": "ppo_vae.py",
    "pvp_hidden": "ppo_pvp.py --privileged {hidden}",
    "pvp_coef_0.1": "ppo_pvp.py --srl-coef 0.1",
    "pvp_interval_50": "ppo_pvp.py --srl-interval 50",
    "pvp_interval_100": "ppo_pvp.py --srl-interval 100",
    "pvp_data_0.1": "ppo_pvp.py --srl-data-proportion 0.1",
    "pvp_data_0.5": "ppo_pvp.py --srl-data-proportion 0.5",
    "pvp_value": "ppo_pvp.py --srl-target value",
}


@dataclass
class Options:
    out: tyro.conf.Positional[Path]
    """the folder of the scores"""
    tasks: tuple[str, ...] = tuple(TASKS)
    """to train on"""
    arms: tuple[str, ...] = ("ppo", "pvp", "pvp_critic", "oracle")
    """ARMS has the names"""
    seeds: tuple[int, ...] = (21, 22, 23, 24, 25)
    """each is one run of each arm"""
    runs: Path = Path("runs/study")
    """the folder of the runs"""


def train(task: str, arm: str, seed: int, folder: Path) -> None:
    task_flags, steps = TASKS[task]
    command = ARMS[arm].format(hidden=" ".join(HIDDEN[task]), two_thirds=steps * 2 // 3)
    script, *own = f"{command} {task_flags} --total-timesteps {steps} --threads 1".split()
    own += ["--exp-name", arm, "--seed", str(seed), "--run-dir", str(folder)]
    if not has_learnt(folder):
        python([ROOT / script, *own])
    while read_checkpoint(folder)["progress"][1] < steps:
        python([ROOT / script, *own, "--resume", folder])


def scored_seeds(file: Path) -> list[int]:
    groups = loads(file.read_bytes())["groups"] if file.exists() else []
    return [run["seed"] for group in groups for run in group["runs"]]


def add_scores(folder: Path, file: Path) -> None:
    compare = ["-m", "oli_tools.cli", "compare", "--json", "--out", folder / "scores.png"]
    scores = folder / "scores.json"
    scores.write_text(python([*compare, folder]))
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / "scores.lock"):
        earlier = [file] if file.exists() else []
        partial = file.with_suffix(".partial")
        partial.write_text(python([*compare, *earlier, scores]))
        partial.replace(file)


def study(options: Options) -> None:
    check_names("--tasks", options.tasks, TASKS)
    check_names("--arms", options.arms, ARMS)
    for task, seed, arm in product(options.tasks, options.seeds, options.arms):
        folder = options.runs / task / f"{arm}_{seed}"
        file = options.out / task / f"{arm}.json"
        with suppress(Timeout), FileLock(f"{folder}.lock", blocking=False):  # or another has it
            if seed not in scored_seeds(file):
                print(f"Training in {folder}", flush=True)
                train(task, arm, seed, folder)
                add_scores(folder, file)


if __name__ == "__main__":
    with one_line_errors():
        study(tyro.cli(Options, description=__doc__))
