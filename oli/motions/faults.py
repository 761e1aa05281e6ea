"""Check a motion against the floor and the robot, and say what is wrong with it, and when."""

import sys

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oli import InputError, robot
from oli.motions import body
from oli.motions.clip import Clip, Span, rate_of_change
from oli.motions.signals import UP, length, spans, unit

Faults = dict[str, np.ndarray]  # by name, the frames that have each

GRAVE = {  # the task cannot represent these
    "lies": "the body is not on its feet (it lies, kneels, crawls or is upside down)",
    "leans": "the weight is not over the feet (it sits, or rests on its hands)",
    "leaps": "the root jumps faster than a body can",
    "buried": "a link is under the floor (z = 0)",
    "flies": "it hovers or stands on something, with both soles off the floor",
    "climbs": "the feet change level (it climbs stairs or a slope, or hovers)",
    "pinned": "the root never moves while the feet walk (it was exported in place)",
    "strays": "the fit is far from the human",
}
LESSER = {
    "hovers": "both soles hover a little over the floor",
    "sinks": "a sole or a hand sinks into the floor",
    "slips": "a sole slips on the floor",
    "past limits": "a joint is past its limit",
    "too fast": "a joint is faster than its motor",
    "overlaps": "a limb passes through the body",
}
TOUCH = 0.01  # m: shapes this near to each other touch, and this deep do not yet overlap
OFF_FLOOR = 0.07  # m: a sole this far over or under the floor is not on it
LONGEST_FLIGHT = 1.0  # s: a jump of 1.2 m
LOWEST_JOINT = 0.065  # m over the ankles: a knee, a hip or a head this low is on the floor
FOOT_REACH = 0.22  # m from the ankles: the feet cannot hold a centre of mass further out
SLIP = 0.05  # m/s
TOP_SPEED = 20.0  # m/s, of the base


def lasting(mask: np.ndarray, frames: float) -> np.ndarray:
    """`mask` where it holds for this many frames on end, or throughout."""
    kept = np.zeros_like(mask)
    for span in spans(mask):
        kept[span] = span.stop - span.start >= min(frames, len(mask))
    return kept


def nearby(values: np.ndarray, fps: float) -> np.ndarray:
    """[frames, n]: the values in the second around each frame."""
    half = round(fps / 2)
    return sliding_window_view(np.pad(values, half, mode="edge"), 2 * half + 1)


def posture_faults(at: body.Landmarks, fps: float) -> Faults:
    """Where a body, a human's or Oli's, is carried by something other than its feet."""
    left = at["left_ankle"]
    right = at["right_ankle"]
    ankle_height = nearby(np.minimum(left, right)[:, 2], fps).min(1)  # a jump may tuck the feet up
    upside_down = at["chest"][:, 2] < np.minimum(left, right)[:, 2]
    heights = [at[part][:, 2] for part in body.PARTS if not part.endswith(("ankle", "wrist"))]
    grounded = np.min(heights, axis=0) < ankle_height + LOWEST_JOINT

    stance = (right - left)[:, :2]
    centre = (body.centre_of_mass(at) - left)[:, :2]
    along = np.clip((centre * stance).sum(1) / (length(stance) ** 2 + 1e-9), 0, 1)
    overhang = length(centre - along[:, None] * stance)
    return {
        "lies": lasting(grounded, 0.4 * fps) | upside_down,
        "leans": lasting(overhang > FOOT_REACH, fps),
        "pinned": np.full(len(left), walks_in_place(at, fps)),
    }


def walks_in_place(at: body.Landmarks, fps: float) -> bool:
    """Whether the root stays put while the lower foot keeps sliding one way, as on a treadmill."""
    ankles = np.stack([at["left_ankle"], at["right_ankle"]], axis=1)
    weights = np.exp((ankles[..., 2:].min(1, keepdims=True) - ankles[..., 2:]) / 0.02)
    slide = (weights * rate_of_change(ankles, fps)).sum(1) / weights.sum(1)
    left = unit(at["left_hip"] - at["right_hip"])
    drift = [(slide * way).sum(1).mean() for way in (left, np.cross(left, UP))]
    travel = np.ptp(at["pelvis"][:, :2], axis=0).max()
    speed = np.hypot(*drift)
    return travel < 0.15 and speed > 0.1 and speed * len(slide) / fps > 0.4


def clip_faults(clip: Clip) -> Faults:
    """All that can be told from Oli's motion alone."""
    qpos = clip.qpos
    position, quat = body.link_poses(qpos)
    height, speed = body.footing(body.sole_corners(position, quat), clip.fps)
    in_body, in_floor = body.penetration(qpos)
    stance = height.min(1)  # of the lower sole
    depth = np.maximum(-stance, in_floor)
    touching = on_floor(height)
    # Some clips float a little throughout, so a touch is counted from where their soles are lowest.
    contact = np.clip(np.percentile(stance, 10) + 2 * TOUCH, 2 * TOUCH, OFF_FLOOR)
    aloft = lasting(stance > contact, LONGEST_FLIGHT * clip.fps)
    rates = np.abs(np.diff(qpos, axis=0, prepend=qpos[:1])) * clip.fps
    return posture_faults(body.landmarks(position), clip.fps) | {
        "leaps": length(rates[:, :3]) > TOP_SPEED,
        "buried": depth > OFF_FLOOR,
        "flies": aloft & (nearby(stance, clip.fps).mean(1) > OFF_FLOOR),
        "hovers": lasting(stance > TOUCH, LONGEST_FLIGHT * clip.fps),
        "sinks": depth > TOUCH,
        "slips": (touching & (speed > SLIP)).any(1) & (speed[touching].mean() > SLIP),
        "past limits": excess(qpos).max(1) > 1e-3,
        "too fast": (rates[:, 7:] > robot.SPEED_LIMIT).any(1),
        "overlaps": in_body > TOUCH,
    }


def on_floor(height: np.ndarray) -> np.ndarray:
    """[frames, 2]: whether each sole is as low as the soles get in this clip."""
    return height < np.percentile(height.min(1), 10) + TOUCH / 2


def excess(qpos: np.ndarray) -> np.ndarray:
    """[frames, 31]: how far each joint is past its limit."""
    return np.abs(qpos[:, 7:] - np.clip(qpos[:, 7:], robot.LOWER, robot.UPPER))


def when(mask: np.ndarray, fps: float, span: Span | None = None) -> str:
    """The seconds at which `mask` holds, such as "at 0.5-2.0 s, 7.1-7.2 s"."""
    start = span[0] if span else 0.0
    brief_gaps = ~lasting(~mask, fps / 2)
    times = []
    for stretch in spans(mask | brief_gaps):
        frames = stretch.start + np.flatnonzero(mask[stretch])
        first = np.floor(10 * (start + frames[0] / fps) + 1e-6) / 10
        last = np.ceil(10 * (start + frames[-1] / fps) - 1e-6) / 10
        times.append(f"{first:.1f}-{last:.1f} s" if last > first else f"{first:.1f} s")
    return "at " + ", ".join(times[:8]) + (f" and {len(times) - 8} more" if times[8:] else "")


def describe(faults: Faults, causes: dict[str, str], fps: float, span: Span | None) -> list[str]:
    """Each of these causes that occurs, with its seconds. A grave one explains those under it."""
    lines = []
    explained = np.zeros_like(next(iter(faults.values())))
    for name, cause in causes.items():
        if name in faults and (faults[name] & ~explained).sum() > faults[name].sum() / 2:
            lines.append(f"{cause} {when(faults[name], fps, span)}")
            if name in GRAVE:
                explained |= faults[name]
    return lines


def judge(faults: Faults, fps: float, span: Span | None) -> list[str]:
    """Refuse grave faults, and describe the lesser, in the seconds of the whole recording."""
    if grave := describe(faults, GRAVE, fps, span):
        fix = "correct the file, or take another part of it with --motion-span START END"
        raise InputError(f"{', and '.join(grave)}; {fix}")
    return describe(faults, LESSER, fps, span)


def print_faults(clips: list[Clip]) -> None:
    """Name the faults of clips that a run has stored. None is refused, so that the run opens."""
    for clip in clips:
        for line in describe(clip_faults(clip), GRAVE | LESSER, clip.fps, None):
            print(f"{clip.name}: {line}", file=sys.stderr)


def check_exportable(clips: list[Clip]) -> None:
    """Refuse clips in which the real robot would strike itself."""
    lines = []
    for clip in clips:
        depth = body.penetration(clip.qpos)[0]
        if depth.max() > TOUCH:
            cause = f"{LESSER['overlaps']} by up to {100 * depth.max():.1f} cm"
            lines.append(f"{clip.name}: {cause} {when(depth > TOUCH, clip.fps)}")
    if lines:
        fix = "export other clips with --motions, or another part with --motion-span START END"
        raise InputError(f"{'; '.join(lines)}; {fix}")
