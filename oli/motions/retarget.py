"""Retargeting: Oli's version of a human's motion."""

import numpy as np

from oli import robot
from oli.motions import body, ik
from oli.motions.balance import pressure_under, rebalance
from oli.motions.faults import Faults, lasting, nearby
from oli.motions.feet import plan_feet
from oli.motions.human import Human
from oli.motions.shoulders import shoulder_angles
from oli.motions.signals import RATE, UP, length
from oli.shapes import SIDES

# The link that turns as each part of the human does.
LINKS = {"pelvis": "base", "chest": "waist_pitch", "head": "head_pitch"} | {
    f"{side}_{part}": f"{side}_{link}"
    for side in SIDES
    for part, link in {"hip": "hip_yaw", "wrist": "wrist_roll"}.items()
}
# Knees, elbows and shoulders take the human's angles. A faint pull to zero settles the others.
ANGLE_COSTS = robot.per_joint({"knee": 1.0, "elbow": 1.5, "shoulder": 1.5, "wrist": 0.1}, 0.05)
STEP = 0.1  # m in a second: a floor that changes by less is the capture's drift
LEGS_FAR = 0.3  # m, from a part of the human to Oli's
ARMS_FAR = 0.5  # m, above the hips, where builds differ more


def retarget(human: Human) -> tuple[np.ndarray, Faults]:
    """qpos [frames, 38] at the human's frame rate, and where it is not what the human did."""
    centre = body.centre_of_mass(human.position)
    pressure = pressure_under(centre)
    feet, floor = plan_feet(human, pressure)
    move = rebalance(pressure, feet) - floor[:, None] * UP
    links = {
        link: (human.position[part] + move, human.rotation[part]) for part, link in LINKS.items()
    }
    straight = np.zeros(len(centre))
    angles = np.column_stack([human.bend.get(joint, straight) for joint in robot.JOINTS])
    for side in SIDES:
        first = robot.JOINTS.index(f"{side}_shoulder_pitch")
        arm = human.rotation["chest"].inv() * human.rotation[f"{side}_shoulder"]
        angles[:, first : first + 3] = shoulder_angles(arm, side)
    qpos = ik.solve(links, feet, centre + move, angles, ANGLE_COSTS)

    fit = body.landmarks(body.link_poses(qpos)[0] + floor[:, None, None] * UP)
    far = np.zeros(len(qpos), bool)
    for part, position in fit.items():
        low = part.endswith(("pelvis", "hip", "knee", "ankle"))
        far |= length(position - human.position[part]) > (LEGS_FAR if low else ARMS_FAR)
    return qpos, {
        "climbs": np.ptp(nearby(floor, RATE), axis=1) > STEP,
        "strays": lasting(far, RATE / 2),
    }
