"""Where Oli's centre of mass must be for its feet to carry it.

The body is taken as an inverted pendulum: a centre of mass c at height h presses on the floor at
p = c - (h / g) c'', and p must lie under the feet. Points here are [frames, 3], on the floor.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage
from scipy.spatial.transform import Rotation

from oli import robot, shapes
from oli.motions.signals import RATE

LAG = 0.88 / 9.81 * RATE**2  # h / g, in frames squared
SAFE_SOLE = np.array([0.05, 0.015, 0.0])  # m: the pressure's room about the middle of a sole
FLATTEN = np.array([1.0, 1.0, 0.0])


@dataclass
class Foot:
    position: np.ndarray  # [frames, 3], of the ankle
    rotation: Rotation
    contact: np.ndarray  # [frames], bool

    def point(self, local: np.ndarray) -> np.ndarray:
        """[frames, 3]: where a point of the foot is."""
        return self.position + self.rotation.apply(local)

    def height(self) -> np.ndarray:
        """[frames]: of the sole's lowest corner."""
        return np.min([self.point(corner)[:, 2] for corner in shapes.SOLE_CORNERS], axis=0)

    def airborne(self) -> np.ndarray:
        """[frames]: seconds to the nearest contact, before or after."""
        frames = ndimage.distance_transform_cdt(~self.contact)  # -1 throughout if there is none
        return np.where(frames < 0, np.inf, frames / RATE)


def pressure_under(centre: np.ndarray) -> np.ndarray:
    """Where a centre of mass on this path presses on the floor."""
    acceleration = np.pad(np.diff(centre, 2, axis=0), ((1, 1), (0, 0)), mode="edge")
    return (centre - LAG * acceleration) * FLATTEN


def centre_over(pressure: np.ndarray) -> np.ndarray:
    """The path of the centre of mass that presses on these points, and starts and ends at rest."""
    bands = np.tile([[-LAG], [1 + 2 * LAG], [-LAG]], len(pressure))
    bands[1, [0, -1]] -= LAG
    return linalg.solve_banded((1, 1), bands, pressure)


def loads(pressure: np.ndarray, feet: list[Foot]) -> np.ndarray:
    """[2, frames]: each foot's share of the weight, if both are on the floor."""
    left, right = (foot.point(robot.SOLE_CENTRE) * FLATTEN for foot in feet)
    on_right = ((pressure - left) * (right - left)).sum(1) / (((right - left) ** 2).sum(1) + 1e-9)
    return np.clip([1 - on_right, on_right], 0, 1)


def rebalance(pressure: np.ndarray, feet: list[Foot]) -> np.ndarray:
    """The shift of a centre of mass that brings its pressure under these feet."""
    contacts = np.array([foot.contact for foot in feet])
    shares = np.where(contacts.all(0), loads(pressure, feet), contacts)[..., None]
    soles = [foot.point(robot.SOLE_CENTRE) * FLATTEN for foot in feet]
    support = shares[0] * soles[0] + shares[1] * soles[1]
    correction = np.zeros_like(pressure)
    for foot, share in zip(feet, shares):
        lean = np.clip(foot.rotation.apply(pressure - support, inverse=True), -SAFE_SOLE, SAFE_SOLE)
        correction += share * (support + foot.rotation.apply(lean) - pressure)
    return centre_over(correction * FLATTEN)
