"""Tiny runs of the scripts, in this process."""

import importlib
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import oli_envs

ROOT = Path(__file__).parents[1]
VARIANTS = ["ppo_pvp", "ppo_simsiam", "ppo_spr", "ppo_vae"]
SCRIPTS = ["ppo", *VARIANTS]
TINY = "--num-envs 8 --num-steps 8 --update-epochs 2 --num-minibatches 2 --encoder 24 16"
TINY += " --threads 1"
BATCH = 64


def parse(script, flags=""):
    module = importlib.import_module(script)
    return oli_envs.parse_args(module.Args, module.PRESETS, flags.split())


def settings(task="velocity", preset="quick", flags=""):
    return parse("ppo", f"--task {task} --preset {preset} {flags}").env


def train(script, folder, flags="", iterations=2, sizes=None):
    """Returns the run's folder, its arguments, and its agent and environment as they ended."""
    module = importlib.import_module(script)
    run = SimpleNamespace()

    def keep(name, make):
        return lambda *args, **kwargs: vars(run).setdefault(name, make(*args, **kwargs))

    sizes = sizes or f"{TINY} --device cpu --total-timesteps {iterations * BATCH}"
    run.args = parse(script, f"{sizes} {flags} {f'--run-dir {folder}' if folder else ''}")
    run.folder = Path(run.args.run.run_dir)
    makers = {"Agent": keep("agent", module.Agent), "make_env": keep("env", module.make_env)}
    with mock.patch.multiple(module, **makers), mock.patch("signal.signal"):
        module.main(run.args)
    return run


def logged(folder, tag):
    if not Path(folder).exists():
        return []
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return [event.value for event in events.Scalars(tag)] if tag in events.Tags()["scalars"] else []


def checkpoint(folder):
    return torch.load(Path(folder, "checkpoint.pt"), weights_only=True)


def assert_same_state(first, second):
    states = checkpoint(first), checkpoint(second)
    for state in states:
        del state["flags"]
        state["progress"] = state["progress"][:2]  # all but the seconds
        groups = state["optimizer"]["param_groups"]
        state["optimizer"]["param_groups"] = [group["lr"] for group in groups]
    torch.testing.assert_close(*states, rtol=0, atol=0)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
