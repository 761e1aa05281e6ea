"""One trial's metrics, and whether a policy followed its task."""

from typing import Any, NamedTuple

import numpy as np

from oli import robot
from oli.motions import body
from oli.motions.faults import TOUCH

Episode = dict[str, np.ndarray]  # each [steps, ...]
Row = dict[str, Any]

START_SECONDS = 2  # of a walker's trial are for getting up to speed
LIFTED = 0.005  # m: a sole this high has left the floor
STILL = 0.01  # rad/s or m/s: a reference this slow is at rest


class Limits(NamedTuple):
    words: str
    noticeable: float  # of a motion this large or larger, the robot must make LEAST_SHARE
    error: float  # the limit on a trial's mean. For a velocity, half of the one asked for if more


LEAST_SHARE = 0.5
LIMITS = {
    "velocity_error": Limits("velocity", 0.1, 0.25),
    "yaw_rate_error": Limits("yaw rate", 0.2, 0.35),
    "joint_position_error": Limits("joint angles", 0.05, 0.1),
}
MEAN_LIMITS = {  # over all trials
    "velocity": {"velocity_error": 0.15, "yaw_rate_error": 0.2},
    "mimic": {"joint_position_error": 0.06},
}


def by_second(values: np.ndarray, rate: int) -> np.ndarray:
    """A walker sways with every step, so its velocity is compared second by second."""
    parts = np.array_split(values, max(1, len(values) // rate))
    return np.array([part.mean(0) for part in parts])


def assess(episode: Episode, rate: int) -> Row:
    """One trial's row. A fall has no metrics: those of the time before it would flatter."""
    row = {"fell": bool(episode["fell"][-1]), "seconds": len(episode["fell"]) / rate}
    if row["fell"]:
        return row | {"passed": False, "reasons": ["fell"]}
    start = 0 if "reference" in episode else START_SECONDS * rate
    steady = {name: x[start:] for name, x in episode.items()}
    metrics = errors(steady, rate) | smoothness(steady["action"], rate)
    metrics["self_contact"] = self_contact(episode)
    metrics |= steps_at_rest(steady, rate)
    metrics = {name: float(np.mean(x)) for name, x in metrics.items()}
    reasons = shortcomings(steady, metrics, rate)
    return row | metrics | {"passed": not reasons, "reasons": reasons}


def errors(episode: Episode, rate: int) -> dict[str, Any]:
    error = by_second(episode["error"], rate)
    metrics = {"velocity_error": np.hypot(*error[:, :2].T), "yaw_rate_error": np.abs(error[:, 2])}
    if "reference" in episode:
        for name in ("joint_position", "feet_distance", "waist_pitch"):
            metrics[f"{name}_error"] = episode[f"errors/{name}"]
    return metrics


def smoothness(action: np.ndarray, rate: int) -> dict[str, Any]:
    """The paper's depends on the policy's rate. The targets' acceleration at 50 Hz does not."""
    stride = max(1, rate // 50)
    targets = action[::stride] * robot.ACTION_SCALE
    if len(targets) < 3:
        return {}
    acceleration = np.diff(targets, 2, axis=0) * (rate / stride) ** 2
    return {
        "action_smoothness": np.square(np.diff(action, 2, axis=0)).sum(1),
        "target_acceleration": np.sqrt(np.square(acceleration).mean()),
    }


def self_contact(episode: Episode) -> np.ndarray:
    """[steps]. Where the simulator's links do not collide, whether our capsules overlap."""
    if "self_contact" in episode:
        return episode["self_contact"]
    return body.penetration(episode["qpos"])[0] > TOUCH


def steps_at_rest(episode: Episode, rate: int) -> dict[str, float]:
    """How often a foot leaves the floor while nothing is asked to move, per second of that."""
    asked = [episode[name] for name in ("command", "reference_velocity") if name in episode]
    at_rest = np.abs(np.hstack(asked)).max(1) < STILL
    if at_rest.sum() < rate:
        return {}
    is_lifted = episode["clearance"] > LIFTED
    lifts = is_lifted[1:] & ~is_lifted[:-1]
    return {"steps_at_rest": lifts[at_rest[1:]].sum() * rate / at_rest.sum()}


def shortcomings(episode: Episode, metrics: dict[str, float], rate: int) -> list[str]:
    """Why a trial fails. A small error is not enough: standing still has one on a calm task."""
    command = by_second(episode["command"], rate)
    velocity = command + by_second(episode["error"], rate)
    motions = {  # what was asked for, and what was made
        "velocity_error": (command[:, :2], velocity[:, :2]),
        "yaw_rate_error": (command[:, 2:], velocity[:, 2:]),
    }
    if "reference" in episode:
        asked = episode["reference"] - episode["reference"].mean(0)
        motions["joint_position_error"] = asked, episode["qpos"][:, 7:]

    reasons = []
    for name, (asked, made) in motions.items():
        limits = LIMITS[name]
        size = np.sqrt(np.square(asked).sum(1).mean())
        most = limits.error if name == "joint_position_error" else max(limits.error, size / 2)
        is_asked = size >= limits.noticeable - 1e-6  # a command is rounded to float32
        share = (made * asked).sum() / np.square(asked).sum() if is_asked else 1
        if share < LEAST_SHARE:
            reasons.append(f"follows {max(share, 0):.0%} of the {limits.words}")
        elif metrics[name] > most:
            reasons.append(f"{limits.words} off by over {most:.2f}")
    return reasons


def conclude(task: str, rows: list[Row], mean: dict[str, float]) -> dict[str, Any]:
    """A policy passes if every trial does, and its mean errors are within MEAN_LIMITS."""
    passes = sum(row["passed"] for row in rows)
    falls = sum(row["fell"] for row in rows)
    findings = [f"{passes} of {len(rows)} trials followed the task, and {falls} fell"]
    for name, most in MEAN_LIMITS[task].items():
        if mean.get(name, 0) > most:
            findings.append(f"the mean error of the {LIMITS[name].words} is over {most}")
    passed = passes == len(rows) and len(findings) == 1

    if contact := max(row.get("self_contact", 0) for row in rows):
        findings.append(f"links touch for up to {contact:.1%} of a trial")
    if steps := max(row.get("steps_at_rest", 0) for row in rows):
        findings.append(f"it takes up to {steps:.1f} steps a second at rest")
    verdict = f"{'PASS' if passed else 'FAIL'}: {'; '.join(findings)}"
    return {"falls": falls, "passes": passes, "passed": passed, "verdict": verdict}
