"""The figures of `oli retarget`: how well a clip suits Oli, and how near it stays to its human."""

import numpy as np

from oli.motions import body
from oli.motions.clip import Clip
from oli.motions.faults import LESSER, clip_faults, on_floor
from oli.motions.signals import length

GROUPS = {
    "feet": ["left_ankle", "right_ankle"],
    "hands": ["left_wrist", "right_wrist"],
    "pelvis": ["pelvis"],
}
LEGEND = (
    "Heights, overlap and distances from the scaled human (feet, hands, pelvis) are in cm, slip\n"
    "in cm/s, and past_limit and too_fast in per cent of the frames. docs/motions.md defines them."
)


def measure(clip: Clip, human: body.Landmarks | None = None) -> dict[str, float]:
    """The figures of the report, which docs/motions.md defines."""
    position, quat = body.link_poses(clip.qpos)
    height, speed = body.footing(body.sole_corners(position, quat), clip.fps)
    stance = height.min(1)  # of the lower sole
    faults = clip_faults(clip)
    figures = {
        "sole_min": stance.min(),
        "sole_low": np.percentile(stance, 10),
        "sole_high": np.percentile(stance, 95),
        "slip": speed[on_floor(height)].mean(),
        "past_limit": faults["past limits"].mean(),
        "too_fast": faults["too fast"].mean(),
        "overlap": body.penetration(clip.qpos)[0].max(),
    }
    if human:
        fit = body.landmarks(position)
        for name, parts in GROUPS.items():
            figures[name] = np.mean([length(fit[part] - human[part]) for part in parts])
    return {"seconds": clip.seconds} | {name: 100 * float(value) for name, value in figures.items()}


def warnings(clip: Clip) -> list[str]:
    """The names of the clip's lesser faults."""
    return [name for name, found in clip_faults(clip).items() if name in LESSER and found.any()]


def table(reports: dict[Clip, dict[str, float]]) -> str:
    """A Markdown table with a row for each clip's figures."""
    columns = list({column: None for figures in reports.values() for column in figures})
    rows = [["clip", *columns, "warnings"]]
    for clip, figures in reports.items():
        cells = [f"{figures[column]:z.1f}" if column in figures else "" for column in columns]
        rows.append([clip.name, *cells, ", ".join(warnings(clip))])
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
