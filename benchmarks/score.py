"""What the comparison measures of a run as it stands."""

import contextlib
import io
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch

from oli.motions import read_clips
from oli.sim import make_sim
from oli_envs import PRESETS, Mimic, Velocity
from oli_tools import cli
from oli_tools.plot import read_curves
from oli_tools.runs import read_run

WORLDS, SECONDS = 64, 5
LOGGED = [f"srl/{name}" for name in ("probe_r2", "effective_rank", "value_effective_rank", "spread", "value_spread")]


def oli(*args: object) -> str:
    """What the `oli` command prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        cli.main([str(arg) for arg in args])
    return printed.getvalue()


def evaluate(run: Path, model: Path | None, *flags: object) -> dict[str, Any]:
    return json.loads(oli("eval", run, "--json", *(["--model", model] if model else []), *flags))


def score(run: Path) -> dict[str, float]:
    """The return under the paper's reward alone, up to the first fall or the clip's end, and the indicators.

    The policy acts without exploration noise, in worlds like training's but with the paper preset's test for a fall.
    Every run meets the same robots, commands, starts and pushes. Training's curves would not do: their reward is
    shaped, and their starts follow the failures.
    The indicators take in all the steps, those after a world has started again too.
    """
    args, options = read_run(run)["args"], onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    policy = onnxruntime.InferenceSession(run / "policy.onnx", options)
    torch.manual_seed(0)
    settings = replace(PRESETS[args["preset"], args["task"]], aids=False)
    setup: Any = settings, WORLDS, partial(make_sim, args["sim"]), torch.device("cpu")
    env = Mimic(*setup, clips=read_clips(run / "clips.npz")) if args["task"] == "mimic" else Velocity(*setup)
    total, fell, going = torch.zeros(WORLDS), torch.zeros(WORLDS), torch.ones(WORLDS)
    for _ in range(SECONDS * settings.rate):
        _, step = env.step(torch.from_numpy(policy.run(None, {"obs": env.frames.numpy()})[0]))
        total, fell = total + going * step["reward"], fell + going * step["terminated"]
        going = going * (1 - step["terminated"]) * (1 - step["truncated"])
    metrics = env.metrics()
    figures = {"score": total.mean().item(), "fell": fell.mean().item()}
    figures["action_penalty"] = -metrics[
        "rewards/action_rate" if args["task"] == "mimic" else "rewards/action_smoothness"
    ]
    return figures | {tag.removeprefix("errors/"): x for tag, x in metrics.items() if tag.startswith("errors/")}


def diagnostics(run: Path) -> dict[str, float]:
    """The last of each value that training logged."""
    tags = (*LOGGED, "charts/learning_rate", *["srl/view_gap"] * (read_run(run)["method"] == "ppo_pvp"))
    return {tag.split("/")[1]: curve[1][-1] for tag, (curve,) in read_curves([run], tags, "steps").items() if curve}


def transfer(run: Path, model: Path | None) -> dict[str, float]:
    """`oli eval`'s falls, and its means over the trials without one."""
    report = evaluate(run, model, "--sim", read_run(run)["args"]["sim"])
    kept = ("velocity_error", "yaw_rate_error", "joint_position_error", "target_acceleration")
    return {"eval_falls": report["falls"]} | {f"eval_{x}": report["mean"][x] for x in kept if x in report["mean"]}
