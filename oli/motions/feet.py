"""A human's steps for Oli's rigid soles: planted while they bear weight, else off the floor."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from oli import shapes
from oli.motions.balance import FLATTEN, Foot, loads
from oli.motions.clip import rate_of_change
from oli.motions.human import Human
from oli.motions.signals import RATE, UP, bridge, length, spans, unit
from oli.shapes import SIDES

WIDENING = 0.04  # m: each of Oli's hips is this much further out than a human's, so each foot is
CONTACT_HEIGHT = 0.03  # m: a foot this low is on the floor,
CONTACT_SPEED = 0.25  # m/s: if it is also this slow
PIVOT_RATE = 1.5  # rad/s: a foot that turns faster on the floor is let turn
MOST_SLIDE = 0.06  # m: a foot that creeps further than this is meant to
MOST_TWIST = 0.2  # rad: likewise
FOOT_ROOM = 0.11  # m, between the middle lines of two soles on the floor
FLAT_PITCH = 0.15  # rad: a smaller pitch of a foot is the capture's error
CLEARANCE = 0.035  # m, under a swinging sole
LIFT_SECONDS = 0.08  # to reach it
HEEL = shapes.SOLE_CORNERS[:2].mean(0)
TOE = shapes.SOLE_CORNERS[2:].mean(0)


def plan_feet(human: Human, pressure: np.ndarray) -> tuple[list[Foot], np.ndarray]:
    """Oli's left and right foot, and the height [frames] of the capture's uneven floor."""
    ankles = [f"{side}_ankle" for side in SIDES]
    feet = [Foot(human.position[ankle], human.rotation[ankle], np.empty(0)) for ankle in ankles]
    heights = np.array([np.minimum(foot.point(HEEL), foot.point(TOE))[:, 2] for foot in feet])
    # No jump lasts a second.
    nearby_floor = ndimage.percentile_filter(heights.min(0), 20, size=int(RATE) + 1)

    # A capture's errors grow with the pace. And a still foot that the weight leans on is down, even
    # if it looks high.
    slack = 1 + 0.8 * length(rate_of_change(human.position["pelvis"], RATE))
    load = ndimage.gaussian_filter1d(loads(pressure, feet), 0.06 * RATE)
    leaned_on = np.clip(4 * load - 0.8, 0, 1)
    for foot, height, weight, side in zip(feet, heights, leaned_on, SIDES):
        points = foot.point(HEEL), foot.point(TOE), human.position[f"{side}_toe"]
        speeds = [length(rate_of_change(point, RATE) * [1, 1, 0.5]) for point in points]
        slow = np.min(speeds, axis=0) < CONTACT_SPEED * slack
        low = height - nearby_floor < CONTACT_HEIGHT * (np.sqrt(slack) + 2 * weight)
        foot.contact = ndimage.median_filter(low & slow, size=5, mode="nearest")
    contacts = np.array([foot.contact for foot in feet])
    footing = np.where(contacts, heights, np.inf).min(0)
    floor = bridge(footing[:, None], contacts[0] | contacts[1])[:, 0]

    left = human.rotation["pelvis"].apply([0, 1, 0]) * FLATTEN
    width = ((feet[0].position - feet[1].position) * left).sum(1, keepdims=True)
    widening = left * np.interp(width, [0.2, 0.45], [WIDENING, 0])  # a wide stance needs none
    feet[0].position = feet[0].position + widening
    feet[1].position = feet[1].position - widening
    feet = [plant(foot, slack) for foot in feet]
    feet = [lift(make_room(*pair)) for pair in (feet, feet[::-1])]
    return feet, ndimage.gaussian_filter1d(floor, 0.2 * RATE)


def plant(foot: Foot, slack: np.ndarray) -> Foot:
    """A sole on the floor stays put, flat or rolling over heel or toe. Swings make up the rest."""
    left = foot.rotation.apply([0, 1, 0])
    forward = foot.rotation.apply([1, 0, 0])
    yaw = np.unwrap(np.arctan2(-left[:, 0], left[:, 1]))
    pitch = np.arctan2(-forward[:, 2], forward[:, 0] * np.cos(yaw) + forward[:, 1] * np.sin(yaw))
    pitch *= np.clip(np.abs(pitch) / FLAT_PITCH - 1, 0, 1)
    stances = spans(foot.contact & (np.abs(rate_of_change(yaw, RATE)) < PIVOT_RATE * slack))
    held = np.zeros_like(foot.contact)
    for stance in stances:
        held[stance] = True

    def hold(values: np.ndarray, most: float) -> np.ndarray:
        """The change [frames, n] that keeps these values at their median throughout each stance."""
        change = np.zeros_like(values)
        for stance in stances:
            change[stance] = np.median(values[stance], axis=0) - values[stance]
        return bridge(np.clip(change, -most, most), held)

    heading = Rotation.from_euler("z", yaw[:, None] + hold(yaw[:, None], MOST_TWIST))
    level = heading * Rotation.from_euler("y", pitch[:, None])
    turn = bridge((foot.rotation.inv() * level).as_rotvec(), foot.contact)
    rotation = foot.rotation * Rotation.from_rotvec(turn)

    edge = np.where(pitch[:, None] > 0, TOE, HEEL)
    # The point under the ankle, once the sole is flat.
    footprint = foot.position + rotation.apply(edge) - heading.apply(edge * FLATTEN)
    slide = hold(footprint[:, :2], MOST_SLIDE)
    rise = bridge(-footprint[:, 2:], foot.contact)
    return Foot(foot.position + np.hstack([slide, rise]), rotation, foot.contact)


def make_room(foot: Foot, other: Foot) -> Foot:
    """Where Oli's long footprints would overlap, move this one half of the way clear."""
    own = np.array([foot.point(point) for point in np.linspace(HEEL, TOE, 7)])
    others = np.array([other.point(point) for point in np.linspace(HEEL, TOE, 7)])
    gaps = (own[:, None] - others).reshape(-1, *foot.position.shape)
    gap = gaps[length(gaps).argmin(0), np.arange(len(foot.position))]
    overlap = np.maximum(FOOT_ROOM - length(gap), 0)
    push = unit(gap * FLATTEN) * (overlap / 2 * other.contact)[:, None]
    for stance in spans(foot.contact):
        push[stance] = push[stance][length(push[stance]).argmax()]
    return Foot(foot.position + bridge(push, foot.contact), foot.rotation, foot.contact)


def lift(foot: Foot) -> Foot:
    """Raise a swinging foot. People clear the floor by a centimetre, but Oli's sole cannot bend."""
    clearance = CLEARANCE if foot.contact.any() else 0  # on a treadmill no foot is ever still
    shortfall = clearance * np.minimum(foot.airborne() / LIFT_SECONDS, 1) - foot.height()
    return Foot(foot.position + np.maximum(shortfall, 0)[:, None] * UP, foot.rotation, foot.contact)
