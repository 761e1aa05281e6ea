"""Tiny runs of the scripts, in this process."""

import importlib
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ROOT = Path(__file__).parents[1]
VARIANTS = ["ppo_pvp", "ppo_simsiam", "ppo_spr", "ppo_vae"]
SCRIPTS = ["ppo", *VARIANTS]
TINY, BATCH = "--num-envs 8 --num-steps 8 --update-epochs 2 --num-minibatches 2 --encoder 24 16 --threads 1", 64


def train(script, folder, flags="", iterations=2, sizes=None):
    """Returns the run's folder, its arguments, and the agent and environment as training left them."""
    module, run = importlib.import_module(script), SimpleNamespace()

    def keep(name, make):
        return lambda *args, **kwargs: vars(run).setdefault(name, make(*args, **kwargs))

    sizes = sizes or f"{TINY} --device cpu --total-timesteps {iterations * BATCH}"
    run.args = module.parse_args([*sizes.split(), *flags.split(), *(["--run-dir", str(folder)] if folder else [])])
    makers = {"Agent": keep("agent", module.Agent), "make_env": keep("env", module.make_env)}
    with mock.patch.multiple(module, **makers), mock.patch("signal.signal"):
        run.folder = module.train(run.args)
    return run


def logged(folder, tag):
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return [event.value for event in events.Scalars(tag)] if tag in events.Tags()["scalars"] else []


def checkpoint(folder):
    return torch.load(Path(folder, "checkpoint.pt"), weights_only=True)
