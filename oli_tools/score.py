"""How good a run's policies are: without exploration noise, and on the same robots for all."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oli import InputError, terrain
from oli.folder import KEPT
from oli.motions import Clip
from oli.sim import is_installed, make_sim
from oli_envs import Mimic, Velocity
from oli_tools.curves import Curve
from oli_tools.policy import Policy, open_policy
from oli_tools.trials import CPU, Report, act, plain_settings

NUM_ENVS = 128
SECONDS = 6  # the first is for getting up to speed, and counts only towards the return
MOST_POLICIES = 13  # of one run
CONDITIONS = "terrain physics_dt noise push mass payload gain friction delay".split()
WORST = {"velocity_error": 0.5, "yaw_rate_error": 0.5, "joint_error": 0.15}  # a fallen robot's


def score(policy: Policy, conditions: dict[str, Any], clips: list[Clip]) -> dict[str, float]:
    """The paper's task, under these values of CONDITIONS. A robot counts until its first fall."""
    args = replace(plain_settings(policy), **conditions)
    args = replace(args, delay=tuple(np.minimum(args.delay, 1 / policy.rate)))
    sim = partial(make_sim, "mujoco" if is_installed("mujoco") else "isaac")
    torch.manual_seed(0)
    walks = policy.task == "velocity"
    task = Velocity if walks else partial(Mimic, clips=clips)
    env = task(args, NUM_ENVS, sim, CPU)
    if args.terrain == "rough":  # start anywhere, as after the curriculum
        env.age += terrain.CURRICULUM_SECONDS
        env.start()
    env.log = Report()
    steps = []
    for _ in range(SECONDS * policy.rate):
        _, reward, *_ = act(env, policy)
        steps.append(env.log.totals | {"reward": reward.numpy()})
    series = {name: np.stack([step[name] for step in steps]) for name in steps[0]}

    def by_second(x: np.ndarray) -> np.ndarray:
        """A walker sways with every step, so its errors are those of each second's mean."""
        return x.reshape(SECONDS, policy.rate, *x.shape[1:]).mean(1)[1:]

    has_fallen = np.logical_or.accumulate(series["fell"])
    error = by_second(series["error"])
    errors = {"velocity_error": np.hypot(error[..., 0], error[..., 1])}
    if walks:
        errors["yaw_rate_error"] = np.abs(error[..., 2])
    else:
        errors["joint_error"] = by_second(series["errors/joint_position"])
    is_down = by_second(has_fallen) > 0
    values = {x: np.where(is_down, WORST[x], errors[x].clip(max=WORST[x])) for x in errors}
    values["falls"] = has_fallen[-1]
    values["return"] = (series["reward"] * ~has_fallen).sum(0)
    return {name: float(x.mean()) for name, x in values.items()}


def score_run(
    folder: Path, steps: int, budget: int, conditions: dict[str, Any], clips: list[Clip]
) -> dict[str, Curve]:
    """Of policies spread evenly over the `budget`. The run itself has made `steps`."""
    policies = {int(x.stem): x for x in folder.glob(f"{KEPT}/*.onnx") if x.stem.isdigit()}
    policies[steps] = folder
    ages = np.array(sorted(policies))
    if ages[0] > 1.1 * budget:
        problem = f"keeps no policy from its first {budget:,} steps, which another run ends at"
        raise InputError(f"{folder} {problem}; compare it with runs as long")
    nearest = {ages[np.abs(ages - x).argmin()] for x in np.linspace(0, budget, MOST_POLICIES)}
    chosen = sorted(nearest | {ages[ages >= budget][0]})
    with torch.inference_mode():
        scores = [score(open_policy(policies[age]), conditions, clips) for age in chosen]
    return {name: np.array([chosen, [x[name] for x in scores]]) for name in scores[0]}
