"""Retargeting: Oli's version of a human's motion."""

import numpy as np

from oli import robot
from oli.motions import ik
from oli.motions.balance import pressure_under, rebalance
from oli.motions.feet import plan_feet
from oli.motions.human import UP, Human
from oli.motions.shoulders import shoulder_angles
from oli.motions.skeleton import SIDES

# The link that turns as each part of the human does.
LINKS = {"pelvis": "base", "chest": "waist_pitch", "head": "head_pitch"} | {
    f"{side}_{part}": f"{side}_{link}"
    for side in SIDES
    for part, link in {"hip": "hip_yaw", "wrist": "wrist_roll"}.items()
}
# Knees, elbows and shoulders take the human's angles. A faint pull to zero settles the others.
ANGLE_COSTS = robot.per_joint({"knee": 1.0, "elbow": 1.5, "shoulder": 1.5, "wrist": 0.1}, 0.05)
# Rough shares of a human's mass, with each segment's shared between the joints at its ends.
LIMB_SHARES = dict(hip=0.057, knee=0.069, ankle=0.034, shoulder=0.016, elbow=0.021, wrist=0.013)
MASS_SHARES = {"pelvis": 0.25, "chest": 0.25, "head": 0.08} | {
    f"{side}_{joint}": share for side in SIDES for joint, share in LIMB_SHARES.items()
}


def retarget(human: Human) -> np.ndarray:
    """qpos [frames, 38], at the human's frame rate."""
    centre = np.sum([share * human.position[part] for part, share in MASS_SHARES.items()], axis=0)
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
    return ik.solve(links, feet, centre + move, angles, ANGLE_COSTS)
