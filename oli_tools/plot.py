"""`oli plot`: training curves, as a mean and a band over the seeds of each experiment."""

from pathlib import Path
from typing import Literal

import numpy as np
from scipy.ndimage import uniform_filter1d

from oli import InputError
from oli.folder import read_run
from oli_tools import curves, groups
from oli_tools.flags import check_range


def plot(
    runs: list[Path],
    /,
    out: Path,
    tag: tuple[str, ...] = ("charts/episodic_return",),
    x: Literal["steps", "time"] = "steps",
    smooth: int = 1,
) -> None:
    """Draw logged values: each group's mean, and a band from its lowest seed to its highest.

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
    curves.check_picture(out)
    folders = groups.find_runs(runs)
    labels = groups.labels([groups.experiment(read_run(folder)) for folder in folders])

    panels: curves.Panels = {name: {} for name in tag}
    known: set[str] = set()
    for folder, label in zip(folders, labels):
        logs = curves.read_logs(folder)
        if "charts/seconds" not in logs:
            raise InputError(f"{folder} holds no training curves; wait for some, or leave it out")
        known |= set(logs)
        for name in logs.keys() & panels.keys():
            steps, values = logs[name]
            along = steps if x == "steps" else np.interp(steps, *logs["charts/seconds"]) / 60
            curve = np.array([along, uniform_filter1d(values, smooth)])
            panels[name].setdefault(label, []).append(curve)
    if unknown := sorted(set(tag) - known):
        choices = ", ".join(sorted(known))
        raise InputError(f"--tag {unknown[0]}: no run has logged it; choose from {choices}")

    curves.draw(panels, "steps" if x == "steps" else "minutes", lambda y: (y.min(0), y.max(0)), out)
    print(f"{len(folders)} run(s) in {len(set(labels))} group(s) are drawn in {out}.")
