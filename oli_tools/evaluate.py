"""`oli eval`: falls, tracking errors and smoothness, for each command or clip."""

import itertools
import sys
from contextlib import redirect_stdout
from functools import partial
from json import dumps
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from tqdm import tqdm

from oli import InputError, robot, sim_linkage
from oli.sim import make_sim
from oli_tools.flags import check_range
from oli_tools.policy import OWN_CLIPS, MotionFlags, open_policy
from oli_tools.trials import Delayed, Imitating, Trial, Walking

COMMANDS = [
    (0, 0, 0),
    (0.3, 0, 0),
    (0.6, 0, 0),
    (1, 0, 0),
    (-0.5, 0, 0),
    (0, 0.3, 0),
    (0, 0, -1),
    (0.5, -0.2, 0.5),
]
SECONDS = 10
START_SECONDS = 2  # of each command; and how much of that is for getting up to speed
PUSH_SECONDS = 3
PUSH_DIRECTIONS = [(0, 1), (1, 0), (0, -1), (-1, 0)]
COLUMNS = {  # a figure's name in JSON: its heading, unit and decimals in the table
    "seconds": ("time", "s", 1),
    "velocity_error": ("velocity", "m/s", 3),
    "yaw_rate_error": ("yaw rate", "rad/s", 3),
    "joint_position_error": ("joints", "rad", 3),
    "feet_distance_error": ("feet", "m", 3),
    "waist_pitch_error": ("waist", "rad", 3),
    "action_smoothness": ("smoothness", "", 2),
    "target_acceleration": ("targets", "rad/s^2", 0),
}


def check_model(model: Path | None) -> None:
    if model and not model.is_file():
        raise InputError(
            f"--model {model}: no such file; LimX's is in github.com/limxdynamics/humanoid-description"
        )


def evaluate(
    run: Path,
    /,
    sim: Literal["mujoco", "isaac"] = "mujoco",
    model: Path | None = None,
    commands: list[tuple[float, float, float]] | None = None,
    seconds: float | None = None,
    push: float = 0.0,
    payload: float = 0.0,
    friction: float = 1.0,
    delay_ms: int = 0,
    json: bool = False,
    clips: MotionFlags = OWN_CLIPS,
) -> None:
    """Measure a policy's falls, tracking errors and smoothness, for each command or clip.

    Args:
        run: a run's folder, or a controller's: an export, or LimX's own
        sim: the simulator
        model: LimX's HU_D04_01.xml, to run in MuJoCo with its linkages and all its collisions
        commands: for walking, triples of forward m/s, leftward m/s and rad/s; by default, eight that span training's
        seconds: the longest that a trial lasts; by default, 10 s of each command and the whole of each clip
        push: m/s added to the base's velocity every 3 s: to the left, forwards, to the right, backwards
        payload: kg added to the torso
        friction: between the soles and the floor
        delay_ms: how late each target reaches the motors
        json: print JSON in place of the table
    """
    check_range("--push", push, 0, 10)
    check_range("--payload", payload, -10, 100)
    check_range("--friction", friction, 0.01, 10)
    check_range("--delay-ms", delay_ms, 0, 1000)
    for value in np.ravel(commands or []):
        check_range("--commands", value, -10, 10)
    if model and sim != "mujoco":
        raise InputError(f"--model is a file for MuJoCo; leave out --sim {sim}")
    check_model(model)
    policy = open_policy(run, clips)
    walks = policy.task == "velocity"
    if commands and not walks:
        raise InputError(f"{run} is an imitation policy; --commands is for walking")
    if seconds is not None:
        check_range("--seconds", seconds, START_SECONDS + 1 if walks else 0.1, 3600)

    simulator: Any = partial(sim_linkage.Simulator, model) if model else partial(make_sim, sim)
    device = torch.device("cuda" if sim == "isaac" and torch.cuda.is_available() else "cpu")
    conditions: dict[str, Any] = {"payload": payload, "friction": friction}
    setup = conditions | {"make": partial(Delayed, simulator, delay_ms), "device": device}
    with redirect_stdout(sys.stderr):  # what a simulator prints must not spoil the JSON
        if walks:
            asked = np.array(commands or COMMANDS, float)
            names = ["{:g} {:g} {:g}".format(*row) for row in asked]
            steps = SECONDS * policy.rate
            trial: Trial = Walking(policy, asked, **setup)
        else:
            names = list(policy.references)
            steps = max(map(len, policy.references.values())) - 1
            trial = Imitating(policy, **setup)
        episodes = first_episodes(
            trial, steps if seconds is None else round(seconds * policy.rate), push
        )

    rows = [
        {"name": name} | figures(episode, policy.rate, walks)
        for name, episode in zip(names, episodes)
    ]
    conditions |= {"sim": sim, "model": model and str(model), "push": push, "delay_ms": delay_ms}
    report = {
        "run": str(run),
        "task": policy.task,
        "conditions": conditions,
        "trials": rows,
    } | summary(rows)
    print(dumps(report, indent=2) if json else table(report))


def first_episodes(trial: Trial, steps: int, push: float) -> list[dict[str, np.ndarray]]:
    """Each world's figures, [steps, ...], up to its fall or the end of its clip."""
    reports = []
    over = np.zeros(trial.num_envs, bool)
    directions = itertools.cycle(PUSH_DIRECTIONS)
    for step in tqdm(range(steps), unit="step", delay=2, leave=False, disable=None):
        if push and step and step % (PUSH_SECONDS * trial.policy.rate) == 0:
            trial.kick(*push * np.array(next(directions)))
        reports.append(trial.act() | {"counts": ~over})
        over = over | reports[-1]["done"]
        if over.all():
            break
    series = {name: np.stack([report[name] for report in reports], axis=1) for name in reports[0]}
    return [
        {name: x[i, counts] for name, x in series.items()}
        for i, counts in enumerate(series["counts"])
    ]


def figures(episode: dict[str, np.ndarray], rate: int, walks: bool) -> dict[str, Any]:
    """One trial's row. A fall has no errors: those of the time before it would flatter the policy."""
    row = {"fell": bool(episode["fell"][-1]), "seconds": len(episode["fell"]) / rate}
    if row["fell"]:
        return row
    steady = slice(START_SECONDS * rate if walks else 0, None)
    error = episode["error"][steady]
    action = episode["action"][steady]
    # A walker sways with every step, so its velocity is compared second by second.
    by_second = np.array(
        [part.mean(0) for part in np.array_split(error, max(1, len(error) // rate))]
    )
    values = {
        "velocity_error": np.hypot(*by_second[:, :2].T),
        "yaw_rate_error": np.abs(by_second[:, 2]),
    }
    if not walks:
        values |= {
            f"{x}_error": episode[f"errors/{x}"]
            for x in ("joint_position", "feet_distance", "waist_pitch")
        }
    # The paper's smoothness depends on the policy's rate. The targets' acceleration, taken at 50 Hz, does not.
    stride = max(1, rate // 50)
    values["action_smoothness"] = np.square(np.diff(action, 2, axis=0)).sum(1)
    acceleration = np.diff(action[::stride] * robot.ACTION_SCALE, 2, axis=0) * (rate / stride) ** 2
    values["target_acceleration"] = np.sqrt(np.square(acceleration).mean())
    return row | {name: float(np.mean(x)) for name, x in values.items()}


def summary(rows: list[dict[str, Any]]) -> dict[str, Any]:
    upright = [row for row in rows if not row["fell"]]
    mean = {
        name: float(np.mean([row[name] for row in upright]))
        for name in COLUMNS
        if upright and name in upright[0]
    }
    return {"falls": len(rows) - len(upright), "mean": mean}


def table(report: dict[str, Any]) -> str:
    rows = report["trials"]
    shown = {name: column for name, column in COLUMNS.items() if any(name in row for row in rows)}
    lines = [
        [
            "command" if report["task"] == "velocity" else "clip",
            *(heading for heading, _, _ in shown.values()),
        ]
    ]
    lines.append(["", *(unit for _, unit, _ in shown.values())])
    for row in [*rows, {"name": "mean, without falls"} | report["mean"]]:
        cells = [
            f"{row[name]:.{decimals}f}" for name, (_, _, decimals) in shown.items() if name in row
        ]
        lines += [[row["name"], *cells, *["fell"] * row.get("fell", False)]] if cells else []
    width = max(len(line[0]) for line in lines)
    text = [line[0].ljust(width) + "".join(cell.rjust(11) for cell in line[1:]) for line in lines]
    return "\n".join([*text, f"{report['falls']} of {len(rows)} trials ended in a fall"])
