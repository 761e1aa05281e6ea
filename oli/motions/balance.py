"""Where Oli's centre of mass must be for its feet to carry it.

The body is taken as an inverted pendulum: a centre of mass c at height h presses on the floor at p = c - (h / g) c'',
and p must lie under the feet.
"""

import numpy as np
from scipy import linalg

from oli import robot
from oli.motions.feet import Foot
from oli.motions.signals import RATE

LAG = 0.88 / 9.81 * RATE**2  # h / g, in frames squared
SAFE_SOLE = np.array([0.06, 0.015, 0.0])  # m: how far from the middle of a sole the pressure is let go


def centre_over(pressure: np.ndarray) -> np.ndarray:
    """[frames, 2]: the path of the centre of mass that presses on these points, and starts and ends at rest."""
    bands = np.tile([[-LAG], [1 + 2 * LAG], [-LAG]], len(pressure))
    bands[1, [0, -1]] -= LAG
    return linalg.solve_banded((1, 1), bands, pressure)


def rebalance(centre: np.ndarray, feet: list[Foot]) -> np.ndarray:
    """[frames, 2]: the shift of a centre of mass that brings its pressure under these feet, wherever it is not."""
    pressure = centre - LAG * np.pad(np.diff(centre, 2, axis=0), ((1, 1), (0, 0)), mode="edge")
    pressure[:, 2] = 0
    left, right = (foot.point(robot.SOLE_CENTRE) * [1, 1, 0] for foot in feet)
    between = ((pressure - left) * (right - left)).sum(1) / (((right - left) ** 2).sum(1) + 1e-9)
    on_right = np.where(feet[0].contact & feet[1].contact, np.clip(between, 0, 1), feet[1].contact)[:, None]
    support = left + on_right * (right - left)
    allowed = support.copy()
    for foot, load in zip(feet, (1 - on_right, on_right)):
        lean = np.clip(foot.rotation.apply(pressure - support, inverse=True), -SAFE_SOLE, SAFE_SOLE)
        allowed += load * foot.rotation.apply(lean)
    grounded = feet[0].contact | feet[1].contact
    return centre_over((allowed - pressure)[:, :2] * grounded[:, None])
