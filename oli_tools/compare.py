"""`oli compare`: experiments side by side, over seeds."""

import sys
from dataclasses import dataclass
from json import dumps, loads
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from oli import InputError
from oli.folder import read_checkpoint, read_run
from oli.limits import check_names
from oli.motions import read_clips
from oli_tools import curves, groups, score
from oli_tools.statistics import summarize

MEASURES = {  # each one's title and decimals. Only of the returns is more better
    "velocity_error": ("velocity error, m/s", 3),
    "falls": ("share that falls", 2),
    "return": ("return", 2),
    "yaw_rate_error": ("yaw rate error, rad/s", 3),
    "joint_error": ("joint error, rad", 3),
    "training_return": ("training return, with exploration noise", 1),
}


@dataclass
class Entry:
    """One run."""

    experiment: groups.Experiment
    seed: int
    steps: int
    curves: dict[str, curves.Curve]
    folder: Path | None = None  # where its policies are, unless they have been scored
    conditions: dict[str, Any] | None = None  # under which they were


def compare(
    runs: list[Path],
    /,
    baseline: str | None = None,
    measure: str | None = None,
    out: Path = Path("compare.png"),
    json: bool = False,
) -> None:
    """Group runs, pair them by seed, and print final scores, AUCs and steps, with 95 % intervals.

    Args:
        runs: runs' folders, folders that hold runs, or files that --json has printed
        baseline: the first words of a group's name; by default, the first group of ppo.py
        measure: for the AUC and the steps; by default, the first of those that every run has:
            velocity_error, falls, return, yaw_rate_error, joint_error, training_return
        out: the picture to write: .png, .svg or .pdf
        json: print JSON, with every measure and curve, in place of the table
    """
    curves.check_picture(out)
    check_names("--measure", [measure] if measure else [], MEASURES)
    entries = []
    for path in groups.find_runs(runs):
        entries += read_report(path) if path.is_file() else [read_folder(path)]
    tasks = {str(entry.experiment.get("task")) for entry in entries}
    if len(tasks) != 1:
        raise InputError(f"name the runs of one task; these are of {sorted(tasks)}")

    by_group = pair_by_seed(entries, baseline)
    entries = [entry for group in by_group.values() for entry in group.values()]
    steps = min(entry.steps for entry in entries)
    for entry in entries:
        smooth_training_return(entry, steps)
    conditions = add_scores(entries, steps)
    measures = [name for name in MEASURES if all(name in entry.curves for entry in entries)]
    if not measures:
        raise InputError("some run has no policy, and has finished no episode; train it further")
    check_names("--measure", [measure] if measure else [], measures)
    with_auc = [x for x in measures if all(entry.curves[x].shape[1] > 1 for entry in entries)]
    measure = measure or measures[0]

    rows = [describe(name, group) for name, group in by_group.items()]
    panels: curves.Panels = {}
    for name in dict.fromkeys([measure, *measures]):
        own = [{seed: x.curves[name] for seed, x in group.items()} for group in by_group.values()]
        for row, summary in zip(rows, summarize(own, more_is_better="return" in name)):
            row["measures"][name] = summary
        if len(panels) < 3 and name in with_auc:
            panels[MEASURES[name][0]] = {x: list(y.values()) for x, y in zip(by_group, own)}
    report = {"measure": measure, "steps": steps, "conditions": conditions, "groups": rows}
    print(dumps(plain(report)) if json else table(report))
    if panels:
        curves.draw(panels, "steps", standard_error, out)
        print(f"The curves are in {out}. Each band is one standard error.", file=sys.stderr)


def read_folder(folder: Path) -> Entry:
    run = read_run(folder)
    logs = curves.read_logs(folder)
    steps = read_checkpoint(folder)["progress"][1]
    entry = Entry(groups.experiment(run), run["args"]["seed"], steps, {})
    if "charts/episodic_return" in logs:
        entry.curves["training_return"] = logs["charts/episodic_return"]
    entry.folder = None if "no_policy" in run else folder
    return entry


def smooth_training_return(entry: Entry, budget: int) -> None:
    """The means of equal parts of the budget, so that no run lags another."""
    points = entry.curves.get("training_return", np.zeros((2, 0)))
    points = points[:, points[0] <= budget]
    if points.shape[1] > score.MOST_POLICIES:
        parts = np.array_split(points, score.MOST_POLICIES, axis=1)
        entry.curves["training_return"] = np.transpose([(x[-1], y.mean()) for x, y in parts])


def read_report(file: Path) -> list[Entry]:
    try:
        entries = []
        report = loads(file.read_bytes())
        for group in report["groups"]:
            for run in group["runs"]:
                own = {name: np.array(x, float).reshape(2, -1) for name, x in run["curves"].items()}
                entry = Entry(dict(group["settings"]), run["seed"], run["steps"], own)
                entry.conditions = report["conditions"]
                entries.append(entry)
        return entries
    except (ValueError, LookupError, TypeError, AttributeError):
        problem = "is no run's folder, nor what `oli compare --json` prints"
        raise InputError(f"{file} {problem}") from None


def pair_by_seed(entries: list[Entry], baseline: str | None) -> dict[str, dict[int, Entry]]:
    """The baseline is first. Of two runs that repeat a seed, the longer counts."""
    by_group: dict[str, dict[int, Entry]] = {}
    for label, entry in zip(groups.labels([entry.experiment for entry in entries]), entries):
        group = by_group.setdefault(label, {})
        if entry.seed in group:
            note = f"note: {label} has seed {entry.seed} twice, and one is left out"
            print(note, file=sys.stderr)
        group[entry.seed] = max(group.get(entry.seed, entry), entry, key=lambda x: x.steps)
    starts = [x for x in by_group if f"{x} ".startswith(f"{baseline} ")]
    of_ppo = [x for x in by_group if [*by_group[x].values()][0].experiment["method"] == "ppo"]
    baseline = starts[0] if len(starts) == 1 else baseline or [*of_ppo, *by_group][0]
    check_names("--baseline", [baseline], by_group)
    return {name: dict(sorted(by_group[name].items())) for name in (baseline, *by_group)}


def add_scores(entries: list[Entry], budget: int) -> dict[str, Any] | None:
    """All meet the conditions of the first entry, and the clips of the first that has a folder."""
    unscored = [(entry, entry.folder) for entry in entries if entry.folder]
    met = [entry.conditions for entry in entries if entry.conditions]
    if unscored:
        first, folder = unscored[0]
        conditions = {name: entries[0].experiment[name] for name in score.CONDITIONS}
        clips = read_clips(folder / "clips.npz") if first.experiment["task"] == "mimic" else []
        met.append(conditions | {"clips": first.experiment["clips"]})
    if different := [name for x in met for name in x if x[name] != met[0].get(name)]:
        problem = f"a file's scores were made with another {different[0]}"
        raise InputError(f"{problem}; name its runs' folders, or its baseline as --baseline")
    for entry, folder in tqdm(unscored, desc="Scoring", unit="run", leave=False, disable=None):
        entry.curves |= score.score_run(folder, entry.steps, budget, conditions, clips)
    return met[0] if met else None


def describe(name: str, group: dict[int, Entry]) -> dict[str, Any]:
    runs = [{"seed": x.seed, "steps": x.steps, "curves": x.curves} for x in group.values()]
    return {"name": name, "measures": {}, "settings": [*group.values()][0].experiment, "runs": runs}


def plain(value: Any) -> Any:
    """As JSON can hold it. What is not finite becomes null."""
    if isinstance(value, dict):
        return {name: plain(x) for name, x in value.items()}
    if isinstance(value, list | np.ndarray):
        return [plain(x) for x in value]
    if isinstance(value, np.floating):
        return round(float(value), 5) if np.isfinite(value) else None
    return value


def standard_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    error = values.std(0) / max(1, len(values) - 1) ** 0.5
    return values.mean(0) - error, values.mean(0) + error


def cell(estimate: np.ndarray | None, form: str) -> str:
    if estimate is None:
        return ""
    middle, low, high = ("never" if x == np.inf else format(x, form) for x in estimate)
    return middle if np.isnan(estimate[1]) else f"{middle} ({low} to {high})"


def table(report: dict[str, Any]) -> str:
    """In Markdown."""
    measure = report["measure"]
    title, decimals = MEASURES[measure]
    others = [x for x in report["groups"][0]["measures"] if x not in (measure, "training_return")]
    lines = [["Group", "Seeds", "Final", "Final difference", "AUC", "AUC difference"]]
    lines[0] += ["Million steps", *(f"Final {MEASURES[name][0]}" for name in others)]
    for group in report["groups"]:
        own = group["measures"][measure]
        line = [group["name"].replace("|", r"\|"), str(len(group["runs"]))]
        for name in ("final", "auc"):
            line.append(cell(own.get(name), f".{decimals}f"))
            line.append(cell(own.get(f"{name}_difference"), f"+.{decimals}f"))
        line.append(cell(own["steps"] / 1e6 if "steps" in own else None, ".3g"))
        line += [f"{group['measures'][x]['final'][0]:.{MEASURES[x][1]}f}" for x in others]
        lines.append(line)
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    rows = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines]
    better = "higher" if "return" in measure else "lower"
    heading = f"{title.capitalize()}, over {report['steps']:,} steps; {better} is better."
    heading += " Differences are from the first group, and steps are those to its final value."
    return "\n".join([heading, "", *rows])
