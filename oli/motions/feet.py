"""Turn a human's steps into steps for Oli's rigid soles: planted while they bear weight, clear of the floor if not."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from oli import shapes
from oli.motions.clip import rate_of_change
from oli.motions.human import Human
from oli.motions.signals import RATE, bridge, length, spans
from oli.motions.skeleton import SIDES

WIDENING = 0.04  # m: each of Oli's hips is about this much further out than a human's, so each foot is too
CONTACT_HEIGHT, CONTACT_SPEED = 0.05, 0.25  # m, m/s: a foot this low and this slow is on the floor
PIVOT_RATE = 1.5  # rad/s: a foot that turns faster on the floor is let turn
FLAT_PITCH = 0.15  # rad: a foot that is pitched less than this is flat, and the pitch is the capture's error
CLEARANCE = 0.035  # m, under a swinging sole
HEEL, TOE = shapes.SOLE_CORNERS[:2].mean(0), shapes.SOLE_CORNERS[2:].mean(0)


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


def plan_feet(human: Human) -> tuple[list[Foot], np.ndarray]:
    """Oli's left and right foot, and the height [frames] of the capture's floor, which is seldom level."""
    ankles = [f"{side}_ankle" for side in SIDES]
    feet = [Foot(human.position[ankle], human.rotation[ankle], np.empty(0)) for ankle in ankles]
    heights = np.array([np.minimum(foot.point(HEEL), foot.point(TOE))[:, 2] for foot in feet])
    nearby_floor = ndimage.percentile_filter(heights.min(0), 25, size=RATE + 1)  # no jump lasts a second
    pace = length(rate_of_change(human.position["pelvis"], RATE)[:, :2])  # a runner's feet are never quite still
    for foot, height, side, sign in zip(feet, heights, SIDES, (1, -1)):
        points = foot.point(HEEL), foot.point(TOE), human.position[f"{side}_toe"]
        speed = np.min([length(rate_of_change(point, RATE)) for point in points], axis=0)
        down = (height < nearby_floor + CONTACT_HEIGHT) & (speed < CONTACT_SPEED + 0.2 * pace)
        foot.contact = ndimage.median_filter(down, size=5, mode="nearest")
        foot.position = foot.position + human.rotation["pelvis"].apply([0, sign * WIDENING, 0]) * [1, 1, 0]

    contacts = np.array([foot.contact for foot in feet])
    floor = bridge(np.where(contacts, heights, np.inf).min(0)[:, None], contacts.any(0))[:, 0]
    planted = [plant(foot) for foot in feet]
    for foot, other in zip(planted, planted[::-1]):
        lift(foot, other)
    return planted, ndimage.gaussian_filter1d(floor, 0.2 * RATE)


def plant(foot: Foot) -> Foot:
    """On the floor, a sole lies flat or rolls over its heel or toe, and stays put. Swings make up the difference."""
    left, forward = foot.rotation.apply([0, 1, 0]), foot.rotation.apply([1, 0, 0])
    yaw = np.unwrap(np.arctan2(-left[:, 0], left[:, 1]))
    pitch = np.arctan2(-forward[:, 2], forward[:, 0] * np.cos(yaw) + forward[:, 1] * np.sin(yaw))
    pitch *= np.clip(np.abs(pitch) / FLAT_PITCH - 1, 0, 1)
    stances = spans(foot.contact & (np.abs(rate_of_change(yaw, RATE)) < PIVOT_RATE))
    held = np.zeros_like(foot.contact)
    for stance in stances:
        held[stance] = True

    def hold(values: np.ndarray) -> np.ndarray:
        """The change [frames, n] that keeps these values at their median throughout each stance."""
        change = np.zeros_like(values)
        for stance in stances:
            change[stance] = np.median(values[stance], axis=0) - values[stance]
        return bridge(change, held)

    heading = Rotation.from_euler("z", yaw[:, None] + hold(yaw[:, None]))
    level = heading * Rotation.from_euler("y", pitch[:, None])
    turn = bridge((foot.rotation.inv() * level).as_rotvec(), foot.contact)
    rotation = foot.rotation * Rotation.from_rotvec(turn)

    edge = np.where(pitch[:, None] > 0, TOE, HEEL)
    footprint = foot.position + rotation.apply(edge) - heading.apply(edge * [1, 1, 0])  # under the ankle, once flat
    shift = np.column_stack([hold(footprint[:, :2]), bridge(-footprint[:, 2:], foot.contact)])
    return Foot(foot.position + shift, rotation, foot.contact)


def lift(foot: Foot, other: Foot) -> None:
    """Raise a swinging foot clear of the floor. People pass it by a centimetre or two, and Oli's sole cannot bend."""
    speed = length(rate_of_change(foot.position, RATE))
    airborne = ndimage.distance_transform_cdt(~foot.contact) / RATE if foot.contact.any() else np.inf
    wanted = CLEARANCE * np.minimum(airborne / 0.08, 1) * np.minimum(speed / CONTACT_SPEED, 1)
    wanted *= ndimage.uniform_filter1d(other.contact.astype(float), 5)  # or feet that glide would both leave the floor
    foot.position[:, 2] += np.maximum(wanted - foot.height(), 0)
