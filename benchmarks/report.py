"""Redraw the figures and tables of docs/results.md from the grid's curves.

    python benchmarks/report.py [--curves runs/grid/curves.csv] [--page docs/results.md]

Intervals are 95 % bootstrap intervals over seeds, which are resampled in pairs.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy import stats

from grid import read_rows
from studies import MAIN, NO_MIRROR, PAIR, PVP_SWEEP, SWEEP, TRIES, TUNED

PANELS = {  # of each picture: a study, a column and the arms
    "comparison": [(task, "score", [*MAIN]) for task in ("velocity", "mimic")],
    "indicators": [
        *(("velocity", column, [*MAIN]) for column in ("fell", "planar_velocity", "action_penalty")),
        *(("mimic", column, [*MAIN]) for column in ("waist_pitch", "feet_distance", "joint_position")),
    ],
    "ablations": [
        ("mimic-ablations", "score", [*PAIR, "pvp-interval-50", "pvp-interval-100"]),
        ("mimic-ablations", "score", [*PAIR, "pvp-data-10", "pvp-data-50", "pvp-value"]),
        ("velocity-ablations", "score", [*PAIR, "pvp-value"]),
    ],
    "causes": [
        ("velocity-ablations", "score", [*PAIR, *TUNED]),
        ("velocity-ablations", "score", [*NO_MIRROR]),
        ("velocity-unaided", "score", [*PAIR]),
    ],
}
Arm = dict[str, np.ndarray]  # column -> [seeds, stages]
Runs = dict[str, Arm]
Cells = list[tuple[str, str]]  # a heading and a text each
Part = Callable[[Arm, Arm], Cells]  # of a table's row, from its arm and that of the first row


def read(file: Path) -> dict[str, Runs]:
    """Each study's runs. Pairs need equal runs, so an arm that lacks a seed or a stage of PPO's is left out."""
    rows: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(read_rows(file), key=lambda row: (int(row["seed"]), int(row["steps"]))):
        task, arm = row.pop("task"), row.pop("arm")
        rows[task][arm].append({name: float(x or "nan") for name, x in row.items()})
    tasks: dict[str, Runs] = defaultdict(dict)
    for task, arms in rows.items():
        wanted = [(row["seed"], row["steps"]) for row in arms.get("ppo", [])]
        seeds, stages = (len(set(values)) for values in zip(*wanted)) if wanted else (0, 0)
        for arm, own in arms.items():
            if [(row["seed"], row["steps"]) for row in own] == wanted and len(own) == seeds * stages:
                tasks[task][arm] = {name: np.reshape([row[name] for row in own], (seeds, -1)) for name in own[0]}
            else:
                print(f"{task} {arm} is left out: it or ppo is unfinished", file=sys.stderr)
    return tasks


def interval(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> np.ndarray:
    """The statistic of the means over seeds (axis 0), and its bounds. All samples get the same draws of seeds.

    With three seeds, the bootstrap's own percentiles miss the truth one time in four. They are widened by the factor
    that turns a normal interval into Student's.
    """
    n, middle = len(samples[0]), statistic(*(x.mean(0)[None] for x in samples))[0]
    draws = np.random.default_rng(0).integers(n, size=(4000, n))
    bounds = np.quantile(statistic(*(x[draws].mean(1) for x in samples)), [0.025, 0.975], 0, method="nearest")
    widening = stats.t.ppf(0.975, n - 1) / 1.96 * (n / (n - 1)) ** 0.5 if n > 1 else np.nan
    return np.array([middle, *(bounds if np.isinf(middle).any() else middle + widening * (bounds - middle))])


def steps_to_reach(curves: np.ndarray, goals: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Where each of the curves [n, stages] first meets its goal, between two stages; infinite if it never does."""
    reached, each = curves >= goals[:, None], np.arange(len(curves))
    after = reached.argmax(1)
    before = np.maximum(after - 1, 0)
    rise = curves[each, after] - curves[each, before]
    share = np.divide(goals - curves[each, before], rise, out=np.zeros_like(rise), where=rise > 0)
    return np.where(reached.any(1), steps[before] + share * (steps[after] - steps[before]), np.inf)


def cell(values: np.ndarray, style: str) -> str:
    texts = ["never" if np.isinf(x) else format(x, style) for x in values]
    if np.isnan(values[0]):
        return "–"
    return texts[0] if np.isnan(values[1]) else "{} ({} to {})".format(*texts)  # one seed gives no interval


def mean(x: np.ndarray, style: str) -> str:
    """A style with a sign is for a difference. Other bounds stop at 0, unless a seed's own figure is negative."""
    return cell(interval(lambda m: m, x).clip(-np.inf if "+" in style or x.min() < 0 else 0), style)


def area(own: Arm, base: Arm) -> Cells:
    lead = "" if own is base else mean((own["score"] - base["score"]).mean(1), "+.2f")
    return [("Area", mean(own["score"].mean(1), ".2f")), ("Lead", lead)]


def final(own: Arm, base: Arm) -> Cells:
    lead = "" if own is base else mean((own["score"] - base["score"])[:, -1], "+.2f")
    return [("Final score", mean(own["score"][:, -1], ".2f")), ("Lead", lead)]


def samples(own: Arm, base: Arm) -> Cells:
    millions = own["steps"][0] / 1e6
    needed = interval(lambda a, b: steps_to_reach(a, b[:, -1], millions), own["score"], base["score"])
    needed[needed > millions[-1] + 1e-9] = np.inf  # a widened bound may lie beyond the run's end
    return [("Million steps to PPO's final", cell(needed.clip(0), ".2f"))]


def seconds(own: Arm, base: Arm) -> Cells:
    return [("CPU seconds", mean(own["cpu_seconds"].sum(1), ".0f"))]


def rate(own: Arm, base: Arm) -> Cells:
    return [("Mean rate", mean(own["learning_rate"].mean(1), ".4f"))]


LAST = {  # a column of the curves, whose last stage a table can show: its heading and style
    "fell": ("Share fallen", ".2f"),
    "action_penalty": ("Action penalty", ".3f"),
    "planar_velocity": ("Velocity, m/s", ".3f"),
    "yaw_rate": ("Yaw rate, rad/s", ".3f"),
    "waist_pitch": ("Waist pitch, rad", ".3f"),
    "feet_distance": ("Feet, m", ".3f"),
    "joint_position": ("Joints, rad", ".3f"),
    "eval_falls": ("Falls", ".1f"),
    "eval_velocity_error": ("Velocity, m/s", ".3f"),
    "eval_yaw_rate_error": ("Yaw rate, rad/s", ".3f"),
    "eval_joint_position_error": ("Joints, rad", ".3f"),
    "eval_target_acceleration": ("Targets, rad/s²", ".0f"),
    "probe_r2": ("Probe R²", ".2f"),
    "effective_rank": ("Rank", ".0f"),
    "value_effective_rank": ("Critic's rank", ".0f"),
    "spread": ("Spread", ".2f"),
    "value_spread": ("Critic's spread", ".2f"),
    "view_gap": ("View gap", ".3f"),
}


def last(*columns: str) -> Part:
    return lambda own, base: [(LAST[x][0], mean(own[x][:, -1], LAST[x][1])) for x in columns if x in own]


INDICATORS = last(
    "fell", "action_penalty", "planar_velocity", "yaw_rate", "waist_pitch", "feet_distance", "joint_position"
)
TRANSFER = last(*(column for column in LAST if column.startswith("eval_")))
DIAGNOSTICS = last("probe_r2", "effective_rank", "value_effective_rank", "view_gap")
VIEWS, SPREADS = last("probe_r2", "view_gap"), last("spread", "value_spread")
TABLES: dict[str, tuple[list[str], list[Part]]] = {  # "STUDY NAME": its rows and columns. A lead is over the first row
    "velocity learning": ([*MAIN], [area, final, samples, seconds]),
    "mimic learning": ([*MAIN], [area, final, samples, seconds]),
    "velocity indicators": ([*MAIN], [INDICATORS]),
    "mimic indicators": ([*MAIN], [INDICATORS]),
    "velocity transfer": ([*MAIN], [TRANSFER]),
    "mimic transfer": ([*MAIN], [last("eval_falls", "eval_joint_position_error")]),
    "velocity diagnostics": ([*MAIN], [DIAGNOSTICS, rate]),
    "mimic diagnostics": ([*MAIN], [DIAGNOSTICS, rate]),
    "velocity-ablations repeat": ([*PAIR], [area, final, samples, SPREADS]),
    "mimic-ablations repeat": ([*PAIR], [area, final, samples, SPREADS]),
    "velocity-ablations pvp": (["pvp", "pvp-value"], [area, final, last("value_spread")]),
    "mimic-ablations pvp": (["pvp", *PVP_SWEEP], [area, final, last("value_spread")]),
    "velocity-ablations no-mirror": ([*NO_MIRROR], [area, final, VIEWS]),
    "velocity-ablations tuned": (["ppo", *TUNED], [area, final, samples, VIEWS]),
    "velocity-unaided learning": ([*PAIR], [area, final, last("fell"), VIEWS]),
    "velocity-tuning tries": ([*TRIES], [area, VIEWS]),
    **{
        f"{task}-sweep {method}": ([method, *(arm for arm in SWEEP if arm.startswith(method))], [area, final, SPREADS])
        for task in ("velocity", "mimic")
        for method in ("pvp", "simsiam", "spr", "vae")
    },
}


def table(runs: Runs, arms: list[str], parts: list[Part]) -> str:
    """Without the arms that have not run, and the columns that no arm has."""
    base = runs[arms[0]]
    corner = f"Seeds: {len(base['seed'])}"
    rows = [[(corner, arm), *(x for part in parts for x in part(runs[arm], base))] for arm in arms if arm in runs]
    columns = [[cells[0][0], "---", *(text for _, text in cells)] for cells in zip(*rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*(x for x in columns if set(x[2:]) != {"–"})))


def draw(panels: list, tasks: dict[str, Runs], file: Path) -> None:
    columns, rows = min(len(panels), 3), 1 + (len(panels) - 1) // 3
    figure = Figure(figsize=(4.4 * columns, 3.3 * rows), layout="constrained")
    for i, (task, column, arms) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, i, title=task, xlabel="steps", ylabel=column.replace("_", " "))
        for colour, arm in enumerate(arms):  # PPO comes first and PvP second, so they keep their colours
            if own := tasks[task].get(arm):
                middle, low, high = interval(lambda m: m, own[column])
                axes.plot(own["steps"][0], middle, color=f"C{colour}", label=arm)
                axes.fill_between(own["steps"][0], low, high, color=f"C{colour}", alpha=0.12, linewidth=0)
        axes.xaxis.set_major_formatter(EngFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        if axes.lines:
            axes.legend(frameon=False, fontsize="small")
    figure.savefig(file, dpi=100)


def main(curves: Path = Path("results/curves.csv"), page: Path | None = None) -> None:
    """Draw the pictures beside the curves, and print the tables.

    Args:
        curves: as benchmarks/grid.py collects them
        page: put each table into this page instead, under its line <!-- STUDY NAME -->
    """
    tasks = read(curves)
    if not any(tasks.values()):
        sys.exit(f"error: --curves {curves}: it is missing, or has no finished ppo; benchmarks/grid.py makes one")
    for name, panels in PANELS.items():
        if any(arm in tasks[study] for study, _, arms in panels for arm in arms):
            draw(panels, tasks, curves.with_name(f"{name}.png"))
    tables = {
        title: table(runs, arms, parts)
        for title, (arms, parts) in TABLES.items()
        if arms[0] in (runs := tasks[title.split()[0]])
    }
    if page:
        text = page.read_text("utf-8")
        for title, new in tables.items():
            text, found = re.subn(rf"(?<=<!-- {title} -->\n)(\|.*\n)*", new, text)
            if not found:
                print(f"{page} has no line <!-- {title} -->, so that table is left out", file=sys.stderr)
        page.write_text(text, "utf-8")
    else:
        print(*(f"{title}\n\n{text}" for title, text in tables.items()), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
