"""The volumes that Oli's links fill, so that clips can be kept from passing through themselves.

The capsules follow the collision shapes in LimX's MJCF, with the gaps at the joints closed so that
a hand cannot catch in one. A hand's capsule spans the mesh of LimX's hand. The table's limbs are
the left ones.
"""

import itertools

import mujoco
import numpy as np

from oli import robot

# fmt: off
CAPSULES = {  #   link             from                     to                       radius
    "pelvis":    ("base",          (0.015, -0.08, 0.028),   (0.015, 0.08, 0.028),    0.06),
    "back":      ("base",          (-0.06, 0, 0.03),        (-0.06, 0, 0.08),        0.05),
    "chest":     ("waist_pitch",   (-0.006, -0.055, 0.257), (-0.006, 0.055, 0.257),  0.11),
    "waist":     ("waist_pitch",   (-0.03, -0.06, 0.07),    (-0.03, 0.06, 0.07),     0.06),
    "belly":     ("waist_pitch",   (0.065, -0.05, 0.1),     (0.065, 0.05, 0.1),      0.03),
    "head":      ("head_pitch",    (0.008, -0.05, 0.072),   (0.008, 0.05, 0.072),    0.065),
    "hip":       ("hip_pitch",     (-0.051, 0, -0.092),     (0.029, 0, -0.092),      0.055),
    "thigh":     ("hip_yaw",       (0, 0, 0.12),            (0.028, 0, -0.17),       0.05),
    "shin":      ("knee",          (0.033, 0, -0.02),       (0.001, 0, -0.34),       0.035),
    "foot":      ("ankle_roll",    (-0.08, 0, -0.04),       (0.115, 0, -0.04),       0.05),
    "upper_arm": ("shoulder_roll", (0, 0, -0.08),           (0, 0, -0.2),            0.04),
    "forearm":   ("elbow",         (0, 0, 0),               (0, 0, -0.15),           0.05),
    "hand":      ("wrist_roll",    (0.005, -0.005, 0),      (0.005, -0.005, -0.195), 0.045),
}
# fmt: on
TRUNK = ["pelvis", "back", "chest", "waist", "belly", "head"]
SIDES = ("left", "right")
LEGS = [[f"{side}_{part}" for part in ("thigh", "shin", "foot")] for side in SIDES]
ARMS = [[f"{side}_{part}" for part in ("upper_arm", "forearm", "hand")] for side in SIDES]
HIPS = ["left_hip", "right_hip"]
# Groups of shapes that can meet, and must not.
APART = [
    (LEGS[0], LEGS[1]),
    (ARMS[0], ARMS[1]),
    (ARMS[0] + ARMS[1], TRUNK + HIPS + LEGS[0] + LEGS[1] + ["floor"]),
]

# [4, 3]: the corners of a sole's underside, in the foot's frame.
SOLE_CORNERS = robot.SOLE_CENTRE + robot.SOLE_HALF_SIZE * np.array(
    list(itertools.product((-1, 1), (-1, 1), (-1,)))
)


def build_model() -> mujoco.MjModel:
    """The robot with all of its shapes, for kinematics and distances, not for simulation."""
    spec = robot.build_spec()
    for name, (link, start, end, radius) in CAPSULES.items():
        for side, flip in {"": 1}.items() if name in TRUNK else {"left_": 1, "right_": -1}.items():
            ends = (np.array([start, end]) * [1, flip, 1]).ravel()
            body = spec.body(f"{side}{link}_link")
            capsule = mujoco.mjtGeom.mjGEOM_CAPSULE
            body.add_geom(name=side + name, type=capsule, fromto=ends, size=[radius, 0, 0])
    spec.geom("floor").conaffinity = 1
    return spec.compile()
