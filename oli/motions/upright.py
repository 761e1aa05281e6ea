"""Find which way is up in a recording: the axis first, then the tilt of its floor.

Positions here are in the file's axes, in metres at Oli's size, with one row a frame at `RATE`.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from oli import InputError
from oli.motions.body import PARTS, Landmarks, centre_of_mass
from oli.motions.clip import rate_of_change
from oli.motions.signals import RATE, UP, length, unit
from oli.shapes import SIDES

AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)}
AXES |= {f"-{name}": (-x, -y, -z) for name, (x, y, z) in AXES.items()}
LEAN_WEIGHT = 0.2  # m a radian: what a body's lean counts for, beside the heights of its footprints
MISFIT = 0.03  # m: a floor that fits no worse than this is the capture's error


def standing(at: Landmarks, up: np.ndarray) -> np.ndarray:
    """[frames]: whether the legs are stretched along `up`, with the spine over them."""
    legs = at["pelvis"] - (at["left_ankle"] + at["right_ankle"]) / 2
    return (legs @ up > 0.6) & (unit(at["chest"] - at["pelvis"]) @ up > 0.7)


def on_zero(at: Landmarks, up: np.ndarray) -> bool:
    """Whether the body mostly rests on a floor at 0: its lowest joint stays just there."""
    lowest = np.min([at[part] @ up for part in PARTS], axis=0)
    steady = np.abs(lowest - np.median(lowest)) < 0.04
    inner = np.min([at[part] @ up for part in ("pelvis", "left_ankle", "right_ankle")], axis=0)
    return np.mean(steady & (np.abs(lowest) < 0.15) & (inner > 0.03)) > 0.6


def evidence(at: Landmarks, rest: Landmarks, up: np.ndarray) -> int:
    """The weight of the signs that this axis is up. A body that lies also stands, sideways."""
    path = at["pelvis"][standing(at, up)]
    body = (at["chest"] - (at["left_ankle"] + at["right_ankle"]) / 2).mean(0)
    stands = len(path) > RATE / 2 or body @ up == np.abs(body).max()
    walks = len(path) > RATE / 2 and np.ptp(np.cross(path, up), axis=0).max() > 0.5
    built_upright = standing(rest, up).all()
    # Any wall at 0 may be touched by chance, so it counts only where programs put a floor.
    usual = stands or built_upright or up[1] + up[2] > 0
    return int(stands) + int(built_upright) + 2 * int(walks) + 2 * int(usual and on_zero(at, up))


def up_axis(at: Landmarks, rest: Landmarks) -> np.ndarray:
    """The axis that points up, given the motion and the skeleton's rest pose."""
    signs = {name: evidence(at, rest, np.array(axis)) for name, axis in AXES.items()}
    best = [name for name in AXES if signs[name] == max(signs.values())]
    if len(best) > 1:
        raise InputError(
            f"up could be {' or '.join(best)}, so the body may be lying or upside down; "
            "export it with the floor at 0 and an upright rest pose, or with some steps in it"
        )
    return np.array(AXES[best[0]], float)


def fit_floor(at: Landmarks, up: np.ndarray) -> tuple[np.ndarray, bool]:
    """The normal of the floor near `up`, and whether it fits well and clearly better than `up`.

    Footprints in a line or in one place fix no plane, so the fit also asks that the centre of mass
    be over them. On stairs and slopes the two disagree, and nothing fits.
    """
    feet = np.array([0.75 * at[f"{side}_ankle"] + 0.25 * at[f"{side}_toe"] for side in SIDES])
    speeds = np.array([length(rate_of_change(foot, RATE)) for foot in feet])
    heights = feet @ up
    planted = standing(at, up) & (speeds < 0.3) & (heights < heights.min(0) + 0.05)
    if planted.sum() < 5:
        return up, False
    lean = unit((centre_of_mass(at) - feet)[planted].mean(0))
    # For a normal n, n' M n is the squared misfit.
    spread = np.cov(feet[planted].T)
    misfit = spread + LEAN_WEIGHT**2 * (np.eye(3) - np.outer(lean, lean))
    values, vectors = np.linalg.eigh(misfit)
    normal = vectors[:, 0] * np.sign(vectors[:, 0] @ up)
    gain = up @ misfit @ up - values[0]
    # A walker's lean is the mean of many stances, so a close fit can show a smaller tilt.
    walks = spread.trace() > 0.5**2
    enough = min(MISFIT**2, 0.015**2 + 10 * values[0]) if walks else MISFIT**2
    return normal, values[0] < MISFIT**2 and gain > enough


def find_upright(at: Landmarks, rest: Landmarks, notes: list[str]) -> np.ndarray:
    """The rotation matrix that turns the file's axes so that z is up."""
    up = up_axis(at, rest)
    turn = Rotation.align_vectors(UP, up)[0]
    normal, tilted = fit_floor(at, up)
    if tilted:
        normal = fit_floor(at, normal)[0]  # now it is clearer which feet are down
        level = Rotation.align_vectors(up, normal)[0]
        degrees = np.degrees(level.magnitude())
        notes.append(f"its floor is tilted by {degrees:.0f} degrees, and was levelled")
        turn = turn * level
    return turn.as_matrix()
