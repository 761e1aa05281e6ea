"""Retargeting: Oli's version of a human's motion."""

import numpy as np

from oli import robot
from oli.motions import ik
from oli.motions.balance import rebalance
from oli.motions.feet import plan_feet
from oli.motions.human import Human
from oli.motions.skeleton import SIDES

# The link that turns as each part of the human does.
LINKS = {"pelvis": "base", "chest": "waist_pitch", "head": "head_pitch"} | {
    f"{side}_{part}": f"{side}_{link}"
    for side in SIDES
    for part, link in {"hip": "hip_yaw", "shoulder": "shoulder_yaw", "wrist": "wrist_roll"}.items()
}
# Knees and elbows bend as the human's do. The other joints are drawn faintly to zero, which settles any tie.
ANGLE_COSTS = robot.per_joint({"knee": 1.0, "elbow": 1.5, "shoulder": 0.1, "wrist": 0.1}, default=0.05)
# Rough shares of a human's mass, with each segment's shared between the joints at its ends.
MASS_SHARES = {"pelvis": 0.25, "chest": 0.25, "head": 0.08} | {
    f"{side}_{joint}": share
    for side in SIDES
    for joint, share in dict(hip=0.057, knee=0.069, ankle=0.034, shoulder=0.016, elbow=0.021, wrist=0.013).items()
}


def retarget(human: Human) -> np.ndarray:
    """qpos [frames, 38], at the human's frame rate."""
    feet, floor = plan_feet(human)
    centre = np.sum([share * human.position[part] for part, share in MASS_SHARES.items()], axis=0)
    shift = rebalance(centre, feet)
    move = np.column_stack([shift, -floor])
    links = {link: (human.position[part] + move, human.rotation[part]) for part, link in LINKS.items()}
    angles = np.column_stack([human.bend.get(joint, np.zeros(len(centre))) for joint in robot.JOINTS])
    return ik.solve(links, feet, centre[:, :2] + shift, angles, ANGLE_COSTS)
