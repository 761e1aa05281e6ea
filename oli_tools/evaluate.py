"""`oli eval`: falls, tracking errors and smoothness for each command or clip, and a verdict."""

import itertools
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
import tyro
from tqdm import tqdm

from oli import InputError, sim_linkage
from oli.settings import Motions, Terrain
from oli.sim import make_sim
from oli_tools import verdict
from oli_tools.flags import check_range
from oli_tools.policy import OWN_CLIPS, MotionFlags, Policy, open_policy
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
SECONDS = 10  # of each command
PUSH_SECONDS = 3
PUSH_DIRECTIONS = [(0, 1), (1, 0), (0, -1), (-1, 0)]
COLUMNS = {  # a metric's name in JSON: its heading, unit and format in the table
    "seconds": ("time", "s", ".1f"),
    "velocity_error": ("velocity", "m/s", ".3f"),
    "yaw_rate_error": ("yaw rate", "rad/s", ".3f"),
    "joint_position_error": ("joints", "rad", ".3f"),
    "feet_distance_error": ("feet", "m", ".3f"),
    "waist_pitch_error": ("waist", "rad", ".3f"),
    "action_smoothness": ("smoothness", "", ".2f"),
    "target_acceleration": ("targets", "rad/s^2", ".0f"),
    "self_contact": ("contact", "", ".1%"),
    "steps_at_rest": ("at rest", "steps/s", ".1f"),
}


@dataclass(frozen=True)
class Conditions:
    """The trials."""

    sim: Literal["mujoco", "isaac"] = "mujoco"
    """the simulator"""
    terrain: Terrain | None = None
    """for walking, the ground; by default, that of the run, and flat for a controller"""
    model: Path | None = None
    """LimX's HU_D04_01.xml, to run in MuJoCo with its linkages and all its collisions"""
    commands: list[tuple[float, float, float]] | None = None
    """for walking, triples of forward m/s, leftward m/s and rad/s; by default, eight"""
    seconds: float | None = None
    """the longest that a trial lasts; by default, 10 s of each command and all of each clip"""
    push: float = 0.0
    """m/s added to the base's velocity every 3 s: to the left, forwards, to the right, backwards"""
    payload: float = 0.0
    """kg added to the torso"""
    friction: float = 1.0
    """between the soles and the floor"""
    delay_ms: int = 0
    """the action delay"""

    def check(self) -> None:
        check_range("--push", self.push, 0, 10)
        check_range("--payload", self.payload, -10, 100)
        check_range("--friction", self.friction, 0.01, 10)
        check_range("--delay-ms", self.delay_ms, 0, 1000)
        for value in np.ravel(self.commands or []):
            check_range("--commands", value, -10, 10)
        if self.model and self.sim != "mujoco":
            raise InputError(f"--model is a file for MuJoCo; leave out --sim {self.sim}")
        check_model(self.model)


NOMINAL = Conditions()


def check_model(model: Path | None) -> None:
    if model and not model.is_file():
        where = "LimX's is in github.com/limxdynamics/humanoid-description"
        raise InputError(f"--model {model}: no such file; {where}")


def evaluate(
    run: Path,
    /,
    json: bool = False,
    check: bool = False,
    conditions: Annotated[Conditions, tyro.conf.arg(name="")] = NOMINAL,
    clips: MotionFlags = OWN_CLIPS,
) -> None:
    """Measure a policy on each command or clip, and say whether it follows its task.

    Args:
        run: a run's folder, or a controller's: an export, or LimX's own
        json: print JSON in place of the table
        check: exit with status 1 unless the policy passes
    """
    report = measure(run, clips=clips, **vars(conditions))
    print(dumps(report, indent=2) if json else table(report))
    if check and not report["passed"]:
        sys.exit(1)


def measure(
    run: Path, model: Path | None = None, clips: Motions = OWN_CLIPS, **flags: Any
) -> dict[str, Any]:
    """What `oli eval --json` prints, with the verdict in "passed". `flags` are of `Conditions`."""
    conditions = Conditions(model=model, **flags)
    conditions.check()
    policy = open_policy(run, clips, warn=True)
    if conditions.commands and policy.task != "velocity":
        raise InputError(f"{run} is an imitation policy; --commands is for walking")
    return {"run": str(run)} | measure_policy(policy, conditions)


def measure_policy(policy: Policy, conditions: Conditions) -> dict[str, Any]:
    walks = policy.task == "velocity"
    conditions = replace(conditions, terrain=policy.terrain(conditions.terrain))
    if conditions.seconds is not None:
        least = verdict.START_SECONDS + 1 if walks else 0.1
        check_range("--seconds", conditions.seconds, least, 3600)

    rows: list[verdict.Row]
    with redirect_stdout(sys.stderr):  # what a simulator prints must not spoil the JSON
        if walks:
            asked = np.array(conditions.commands or COMMANDS, float)
            given = asked.clip(-policy.max_command, policy.max_command) + 0  # which has no -0
            rows = [{"name": as_name(x), "command": y.tolist()} for x, y in zip(asked, given)]
            steps = SECONDS * policy.rate
            trial: Trial = Walking(policy, asked, **physics(conditions))
        else:
            rows = [{"name": name} for name in policy.references]
            steps = max(map(len, policy.references.values())) - 1
            trial = Imitating(policy, **physics(conditions))
        if conditions.seconds is not None:
            steps = max(1, round(conditions.seconds * policy.rate))
        for row, episode in zip(rows, first_episodes(trial, steps, conditions.push)):
            row |= verdict.assess(episode, policy.rate)

    upright = [row for row in rows if not row["fell"]]
    values = {name: [row[name] for row in upright if name in row] for name in COLUMNS}
    mean = {name: float(np.mean(x)) for name, x in values.items() if x}
    named = ("payload", "friction", "sim", "terrain", "push", "delay_ms")
    stated = {name: getattr(conditions, name) for name in named}
    stated["model"] = conditions.model and str(conditions.model)
    report = {"task": policy.task, "conditions": stated, "trials": rows, "mean": mean}
    return report | verdict.conclude(policy.task, rows, mean)


def as_name(command: Any) -> str:
    return "{:g} {:g} {:g}".format(*command)


def physics(conditions: Conditions) -> dict[str, Any]:
    """The arguments of a Trial."""
    make: Any = partial(make_sim, conditions.sim)
    if conditions.model:
        make = partial(sim_linkage.Simulator, conditions.model)
    on_gpu = conditions.sim == "isaac" and torch.cuda.is_available()
    return {
        "make": partial(Delayed, make, conditions.delay_ms),
        "device": torch.device("cuda" if on_gpu else "cpu"),
        "terrain": conditions.terrain,
        "payload": conditions.payload,
        "friction": conditions.friction,
    }


def first_episodes(trial: Trial, steps: int, push: float) -> list[verdict.Episode]:
    """Each environment's values, up to its fall or the end of its clip."""
    reports = []
    is_over = np.zeros(trial.num_envs, bool)
    lengths = np.zeros(trial.num_envs, int)
    directions = itertools.cycle(PUSH_DIRECTIONS)
    for step in tqdm(range(steps), unit="step", delay=2, leave=False, disable=None):
        if push and step and step % (PUSH_SECONDS * trial.policy.rate) == 0:
            trial.kick(*push * np.array(next(directions)))
        reports.append(trial.act())
        lengths += ~is_over
        is_over |= reports[-1]["done"]
        if is_over.all():
            break
    series = {name: np.stack([report[name] for report in reports], axis=1) for name in reports[0]}
    return [{name: x[i, :n] for name, x in series.items()} for i, n in enumerate(lengths)]


def table(report: dict[str, Any]) -> str:
    """Its last line is the verdict."""
    rows = report["trials"]
    shown = {name: column for name, column in COLUMNS.items() if any(name in row for row in rows)}
    headings, units, formats = zip(*shown.values())
    lines = [("command" if report["task"] == "velocity" else "clip", headings, ""), ("", units, "")]
    mean = [{"name": "mean, without falls"} | report["mean"]] if report["mean"] else []
    for row in rows + mean:
        cells = tuple(format(row[x], form) if x in row else "" for x, form in zip(shown, formats))
        label = row["name"]
        if "command" in row and as_name(row["command"]) != label:
            label += f", limited to {as_name(row['command'])}"
        lines.append((label, cells, ", ".join(row.get("reasons", []))))

    width = max(len(label) for label, _, _ in lines)
    text = []
    for label, cells, reasons in lines:
        numbers = "".join(cell.rjust(max(len(x), 6) + 2) for cell, x in zip(cells, headings))
        text.append(f"{label:{width}}{numbers}  {reasons}".rstrip())
    if report["conditions"]["terrain"] == "rough":
        text.append("On rough terrain. A trial that reaches its edge, 31 m away, ends there.")
    return "\n".join([*text, report["verdict"]])
