"""Estimates over seeds, each with Student's 95 % interval."""

import warnings
from typing import Any

import numpy as np
from scipy import stats

from oli_tools.curves import Curve, align

BySeed = dict[int, np.ndarray]


def estimate(own: BySeed, baseline: BySeed | None = None) -> np.ndarray:
    """The mean, or the mean less the baseline's, and the interval's two ends.

    A difference is taken in pairs, over the seeds that both have, if there are two or more.
    """
    shared = [seed for seed in own if seed in (baseline or {})]
    if baseline and len(shared) > 1:
        return estimate({seed: own[seed] - baseline[seed] for seed in shared})
    values = np.array(list(own.values()))
    with warnings.catch_warnings(action="ignore"):  # one seed has no interval
        if baseline is None:
            return np.array([values.mean(0), *stats.ttest_1samp(values, 0).confidence_interval()])
        others = np.array(list(baseline.values()))
        interval = stats.ttest_ind(values, others, equal_var=False).confidence_interval()
        return np.array([values.mean(0) - others.mean(0), *interval])


def first_crossing(grid: np.ndarray, gain: np.ndarray) -> float:
    """Where `gain` first reaches 0, between two points. Infinite if it never does."""
    if np.isnan(gain).any():
        return np.nan
    i = np.argmax(gain >= -1e-12)
    if gain[i] < -1e-12:
        return np.inf
    return grid[0] if i == 0 else np.interp(0, gain[i - 1 : i + 1], grid[i - 1 : i + 1])


def summarize(groups: list[dict[int, Curve]], more_is_better: bool) -> list[dict[str, Any]]:
    """Of one measure, over the steps that all runs have made. The first group is the baseline.

    The AUC is the curve's mean. The steps are those at which a group's mean curve reaches the
    baseline's final value, and their interval is where the ends of its own interval do.
    """
    grid, _ = align([curve for group in groups for curve in group.values()])
    if len(grid) < 2:  # some run has only its last policy
        curves = [{seed: curve[1, -1:] for seed, curve in group.items()} for group in groups]
    else:
        curves = [{seed: np.interp(grid, *x) for seed, x in group.items()} for group in groups]
    values = {"final": [{seed: y[-1] for seed, y in group.items()} for group in curves]}
    if len(grid) > 1:
        area = [{seed: np.trapezoid(y, grid) for seed, y in group.items()} for group in curves]
        values["auc"] = [{seed: x / np.ptp(grid) for seed, x in group.items()} for group in area]

    summaries: list[dict[str, Any]] = []
    for i, group in enumerate(curves):
        summary = {name: estimate(x[i]) for name, x in values.items()}
        if i:
            summary |= {f"{name}_difference": estimate(x[i], x[0]) for name, x in values.items()}
        if len(grid) > 1:
            goal = {seed: np.full(len(grid), x) for seed, x in values["final"][0].items()}
            gain = estimate(group, goal) * (1 if more_is_better else -1)
            middle, *ends = (first_crossing(grid, x) for x in gain)
            summary["steps"] = np.array([middle, *np.sort(ends)])
        summaries.append(summary)
    return summaries
