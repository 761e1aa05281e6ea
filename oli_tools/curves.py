"""Curves: reading those that a run has logged, and drawing groups of them."""

import logging
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from oli import InputError

Curve = np.ndarray  # [2, points]: x and y
Panels = dict[str, dict[str, list[Curve]]]  # by title, and then by group


def read_logs(folder: Path) -> dict[str, Curve]:
    """By tag. Steps that a resumed run took again count once."""
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it warns of each resumption
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()  # 0 keeps all
    logged = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}
    return {tag: np.transpose([(e.step, e.value) for e in x]) for tag, x in logged.items() if x}


def align(curves: list[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """The x that all the curves reach, and their values [curves, x]."""
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(grid >= max(x[0] for x, _ in curves)) & (grid <= min(x[-1] for x, _ in curves))]
    return grid, np.array([np.interp(grid, x, y) for x, y in curves])


def check_picture(out: Path) -> None:
    if out.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"--out {out}: its name must end in a picture's suffix, such as .png")


def draw(panels: Panels, x_label: str, band: Callable, out: Path) -> None:
    """Each line is a group's mean. `band` gives its lower and upper edge from [seeds, x]."""
    groups = {name: len(seeds) for panel in panels.values() for name, seeds in panel.items()}
    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    size = 1.5 + 4.5 * columns, 3.6 * rows + 0.22 * len(groups)
    figure = Figure(figsize=size, layout="constrained")
    lines = {}
    for place, (title, panel) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, title=title, xlabel=x_label)
        for group, seeds in panel.items():
            grid, values = align(seeds)
            if not len(grid):
                raise InputError(f"the runs of {group} share no stretch of {title}; leave one out")
            i = list(groups).index(group)
            style = "o" if len(grid) == 1 else ("-", "--", ":")[i // 10 % 3]  # ten colours
            (lines[group],) = axes.plot(grid, values.mean(0), style, color=f"C{i}")
            axes.fill_between(grid, *band(values), color=f"C{i}", alpha=0.2, linewidth=0)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if x_label == "steps":
            axes.xaxis.set_major_formatter(EngFormatter())
    names = [f"{group} (n = {groups[group]})".replace("$", r"\$") for group in lines]  # no formulas
    figure.legend(lines.values(), names, loc="outside lower center", frameon=False)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=150, bbox_inches="tight")
