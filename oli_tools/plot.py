"""`oli plot`: training curves, as a mean and a band over the seeds of each method."""

import logging
import math
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy.ndimage import uniform_filter1d
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from oli import InputError
from oli_tools.flags import check_range
from oli.folder import read_run

# Runs that differ only in these flags are repeats of one experiment.
INCIDENTAL = {"seed", "run_dir", "resume", "total_timesteps", "max_minutes", "save_seconds"}
INCIDENTAL |= {"threads", "device", "compile"}
KINDS = ("task", "preset")
Curve = tuple[np.ndarray, ...]  # x and y


def plot(
    runs: list[Path],
    /,
    out: Path,
    tag: tuple[str, ...] = ("charts/episodic_return",),
    x: Literal["steps", "time"] = "steps",
    smooth: int = 1,
) -> None:
    """Draw logged values. Each line is a group's mean, and its band runs from the lowest seed to the highest.

    Args:
        runs: runs' folders, or folders that hold runs
        out: the picture to write: .png, .svg or .pdf
        tag: what to draw, by its name in TensorBoard; each gets a panel
        x: draw against the number of samples, or the time spent training
        smooth: average each run over this many logged points
    """
    check_range("--smooth", smooth, 1, 1e6)
    if not runs or not tag:
        raise InputError("there is nothing to draw; name a run's folder, and a value after --tag")
    if out.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"--out {out}: its name must end in a picture's suffix, such as .png, .svg or .pdf")
    found = [folder for run in runs for folder in sorted(file.parent for file in run.rglob("args.json")) or [run]]
    folders = list({folder.resolve(): folder for folder in found}.values())  # a run that is named twice counts once
    labels = group_labels([read_run(folder) for folder in folders])
    figure = draw(labels, read_curves(folders, tag, x), x, smooth)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=150, bbox_inches="tight")
    print(f"{len(folders)} run(s) in {len(set(labels))} group(s) are drawn in {out}.")


def group_labels(runs: list[dict[str, Any]]) -> list[str]:
    """Each run's method, and the flags that tell it from another run. A task or a preset stands for its defaults."""
    flags = [{name: value for name, value in run["args"].items() if name not in INCIDENTAL} for run in runs]

    def differs(name: str, own: dict[str, Any]) -> bool:
        peers = [x for x in flags if name in KINDS or all(x.get(kind) == own.get(kind) for kind in KINDS)]
        return any(other.get(name, own[name]) != own[name] for other in peers)

    return [
        " ".join([run["method"], *(f"{name}={value}" for name, value in own.items() if differs(name, own))])
        for run, own in zip(runs, flags)
    ]


def read_curves(folders: list[Path], tags: tuple[str, ...], x: str) -> dict[str, list[Curve | None]]:
    """For each tag, each run's curve if it has one. Steps that a resumed run took again count once."""
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it warns of each resumption
    curves: dict[str, list[Curve | None]] = {tag: [] for tag in tags}
    known: set[str] = set()
    for folder in folders:
        events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()  # 0 keeps every point
        logged = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"] if events.Scalars(tag)}
        if "charts/seconds" not in logged:
            raise InputError(f"{folder} holds no training curves; wait for its first iteration, or leave it out")
        series = {tag: tuple(np.transpose([(e.step, e.value) for e in logged[tag]])) for tag in logged}
        known |= set(series)
        if x == "time":
            series = {tag: (np.interp(steps, *series["charts/seconds"]) / 60, y) for tag, (steps, y) in series.items()}
        for tag, found in curves.items():
            found.append(series.get(tag))
    if unknown := sorted(set(tags) - known):
        raise InputError(f"--tag {unknown[0]}: no run has logged it; choose from {', '.join(sorted(known))}")
    return curves


def band(curves: list[Curve], smooth: int) -> tuple[np.ndarray, np.ndarray]:
    """The x that all the curves reach, and their values [curves, x]. A mean over fewer seeds would jump."""
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(grid >= max(x[0] for x, _ in curves)) & (grid <= min(x[-1] for x, _ in curves))]
    return grid, np.array([np.interp(grid, x, uniform_filter1d(y, smooth)) for x, y in curves])


def draw(labels: list[str], curves: dict[str, list[Curve | None]], x: str, smooth: int) -> Figure:
    columns, groups = min(len(curves), 3), list(dict.fromkeys(labels))
    rows, lines = math.ceil(len(curves) / columns), {}
    figure = Figure(figsize=(1.5 + 4.5 * columns, 3.6 * rows + 0.22 * len(groups)), layout="constrained")
    for panel, (tag, found) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(rows, columns, panel, title=tag, xlabel="steps" if x == "steps" else "minutes")
        for i, group in enumerate(groups):
            if seeds := [curve for label, curve in zip(labels, found) if label == group and curve]:
                grid, values = band(seeds, smooth)
                if not len(grid):
                    raise InputError(f"the runs of {group} share no stretch of {tag}; leave out the shortest")
                style = "o" if len(grid) == 1 else ("-", "--", ":")[i // 10 % 3]  # there are ten colours
                (lines[group],) = axes.plot(grid, values.mean(0), style, color=f"C{i}")
                axes.fill_between(grid, values.min(0), values.max(0), color=f"C{i}", alpha=0.2, linewidth=0)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if x == "steps":
            axes.xaxis.set_major_formatter(EngFormatter())
    names = [f"{group} (n = {labels.count(group)})".replace("$", r"\$") for group in lines]  # $ would start a formula
    figure.legend(lines.values(), names, loc="outside lower center", frameon=False)
    return figure
