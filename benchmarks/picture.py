"""The README's picture, from the scores of study.py: what each method gains over PPO."""

from pathlib import Path

import numpy as np
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from oli import InputError
from oli.flags import one_line_errors
from oli_tools.compare import read_report
from oli_tools.statistics import summarize
from study import ARMS

TASKS = {  # each one's title and measure
    "flat": ("Flat walking", "velocity_error"),
    "rough": ("Rough walking", "velocity_error"),
    "mimic": ("Imitation", "joint_error"),
}
METHODS = {
    "oracle": "Oracle, which sees what no robot can",
    "pvp_critic": "PvP against the critic's latent",
    "pvp": "PvP",
}


def read_gains(folder: Path, measure: str) -> dict[str, np.ndarray]:
    """How much less than PPO's each AUC is, as a share of it, and its interval's two ends."""
    trained = [arm for arm in METHODS if (folder / f"{arm}.json").exists()]
    arms = [read_report(folder / f"{arm}.json") for arm in ("ppo", *trained)]
    shared = {(x.experiment["code.task"], x.experiment["precision"]) for arm in arms for x in arm}
    if len(shared) > 1 or any(x.experiment != arm[0].experiment for arm in arms for x in arm):
        raise InputError(f"{folder} mixes experiments, which `oli compare` tells apart")
    curves = [{x.seed: x.curves[measure] for x in arm} for arm in arms]
    ppo, *others = summarize(curves, more_is_better=False)
    return {arm: -x["auc_difference"] / ppo["auc"][0] for arm, x in zip(trained, others)}


def label(axes: Axes, text: str, x: float, row: int) -> None:
    axes.annotate(text, (x, row), xytext=(6, 0), textcoords="offset points", va="center")


def draw_bars(axes: Axes, gains: dict[str, np.ndarray]) -> None:
    for row, arm in enumerate(METHODS):
        if arm not in gains:
            label(axes, "not run", 0, row)
            continue
        gain, *ends = gains[arm]
        low, high = sorted(ends)
        is_clear = low > 0 or high < 0
        colour = "0.45" if arm == "oracle" else "C0"
        axes.barh(row, gain, 0.6, color=colour, alpha=1 if is_clear else 0.35)
        axes.plot([low, high], [row, row], color="black", linewidth=1)
        label(axes, f"{gain:.0%}" if is_clear else f"{gain:.0%}, may be chance", high, row)
    axes.axvline(0, color="black", linewidth=1)
    axes.locator_params(axis="x", nbins=4)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)


def picture(scores: Path, out: Path, /) -> None:
    """Draw each task that the folder `scores` has."""
    tasks = [task for task in TASKS if (scores / task).exists()]
    figure = Figure(figsize=(3 + 3.2 * len(tasks), 2.8), layout="constrained")
    (panels,) = figure.subplots(1, len(tasks), sharex=True, sharey=True, squeeze=False)
    for axes, task in zip(panels, tasks):
        title, measure = TASKS[task]
        draw_bars(axes, read_gains(scores / task, measure))
        axes.set_title(title)
    names = [f"{name}\n{ARMS[arm].split()[0]}" for arm, name in METHODS.items()]
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    figure.supxlabel("Less tracking error than PPO over training, with 95 % intervals", size=10)
    figure.savefig(out, dpi=150, bbox_inches="tight")


if __name__ == "__main__":
    with one_line_errors():
        tyro.cli(picture)
