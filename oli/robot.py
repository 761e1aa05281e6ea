"""The LimX Oli (HU_D04_01) as tables, and its MuJoCo model. Units are SI, x is forward and z is up.

The figures are LimX Dynamics': `links.csv` holds those of their URDF, and `MOTORS` and `HOME` those
of their walking controller. Ankles and waist are serial joints here, as in LimX's own training; the
real ones are linkages.
"""

from pathlib import Path

import mujoco
import numpy as np

# One row per link, parents first. Every link but the base hangs on one hinge, which has the link's
# name.
LINKS = np.genfromtxt(
    Path(__file__).with_name("links.csv"), delimiter=",", names=True, dtype=None, encoding="utf-8"
)
JOINTS: list[str] = LINKS["link"][
    1:
].tolist()  # the order of every [31] array in the project, and of LimX's MJCF

# fmt: off
MOTORS = {  #       kp      kd     armature   torque  speed  action scale
    "hip":         (139.41, 17.75, 0.14125,   140.0,  12.0,  0.2511),
    "knee":        (139.41, 17.75, 0.14125,   140.0,  12.0,  0.2511),
    "ankle":       (93.65,  11.92, 0.3691008, 80.0,   13.6,  0.1121),  # a linkage has two rotors
    "waist_yaw":   (93.65,  11.92, 0.1845504, 42.0,   13.6,  0.1121),
    "waist_roll":  (93.65,  11.92, 0.3691008, 80.0,   13.6,  0.1121),
    "waist_pitch": (93.65,  11.92, 0.3691008, 80.0,   13.6,  0.1121),
    "head":        (15.12,  1.93,  0.0153218, 19.0,   13.0,  0.3141),
    "shoulder":    (87.51,  11.14, 0.0886706, 42.0,   19.6,  0.1200),
    "elbow":       (87.51,  11.14, 0.0886706, 42.0,   19.6,  0.1200),
    "wrist":       (15.12,  1.93,  0.0153218, 19.0,   13.0,  0.3141),
}
# fmt: on


def columns(*names: str) -> np.ndarray:
    """[32, len(names)]: columns of the link table."""
    return np.stack([LINKS[name] for name in names], axis=1).astype(float)


def per_joint(table: dict, default: float = 0.0) -> np.ndarray:
    """[31, ...]: each joint's entry in a table whose keys are parts of joint names.

    The first match counts.
    """
    return np.array(
        [
            next((value for part, value in table.items() if part in joint), default)
            for joint in JOINTS
        ]
    )


KP, KD, ARMATURE, TORQUE_LIMIT, SPEED_LIMIT, ACTION_SCALE = per_joint(MOTORS).T.copy()
LOWER, UPPER = columns("lower", "upper")[1:].T.copy()
MASS = columns("mass")[:, 0]
OFFSET = columns("x", "y", "z")
AXIS = columns("axis_x", "axis_y", "axis_z")
COM = columns("com_x", "com_y", "com_z")
INERTIA = columns("ixx", "iyy", "izz", "ixy", "ixz", "iyz")

# In a mirror, left and right swap, and every roll and yaw changes its sign.
OTHER_SIDE = {"left": "right", "right": "left"}
MIRROR_JOINT = np.array(
    [JOINTS.index("_".join(OTHER_SIDE.get(w, w) for w in joint.split("_"))) for joint in JOINTS]
)
MIRROR_SIGN = per_joint({"roll": -1.0, "yaw": -1.0}, default=1.0)

HOME = per_joint(  # the default pose
    {
        "hip_pitch": -0.15,
        "left_hip_yaw": -0.05,
        "right_hip_yaw": 0.05,
        "knee": 0.3,
        "ankle_pitch": -0.16,
    }
    | {"shoulder_pitch": 0.1, "left_shoulder_roll": 0.1, "right_shoulder_roll": -0.1, "elbow": -0.2}
    | {"left_shoulder_yaw": -0.2, "right_shoulder_yaw": 0.2}
)
PARTS = ("hip", "knee", "ankle", "waist", "head", "shoulder", "elbow", "wrist")
WAIST = slice(12, 15)  # its yaw, roll and pitch
TORSO = 1 + JOINTS.index("waist_pitch")  # among the links
TORSO_MASS = MASS[TORSO]
CONTROLLER_RATE = 1000  # ticks a second
STANDING_HEIGHT = 0.90  # of the base, in the default pose
FEET = ("left_ankle_roll", "right_ankle_roll")
SOLE_CENTRE = np.array([0.018, 0.0, -0.0535])
SOLE_HALF_SIZE = np.array([0.13, 0.047, 0.01])  # a box on each foot


def build_spec() -> mujoco.MjSpec:
    """The robot on a floor, under PD control. Its only shapes are the two soles, which touch only
    the floor.

    Bodies are `NAME_link` and joints `NAME_joint`, as in LimX's files. `qpos` is the base's
    position, its wxyz quaternion and the 31 angles; `qvel` is its velocity (world frame), its
    angular velocity (own frame) and 31 rates.
    """
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.worldbody.add_geom(
        name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], contype=0, conaffinity=0
    )
    bodies = {"world": spec.worldbody}
    for i, (name, parent) in enumerate(LINKS[["link", "parent"]].tolist()):
        bodies[name] = bodies[parent].add_body(
            name=f"{name}_link",
            pos=OFFSET[i],
            mass=MASS[i],
            ipos=COM[i],
            fullinertia=INERTIA[i],
            explicitinertial=True,
        )
    bodies["base"].add_freejoint(name="base_joint")
    for i, name in enumerate(JOINTS):
        joint = f"{name}_joint"
        bodies[name].add_joint(
            name=joint, axis=AXIS[i + 1], range=[LOWER[i], UPPER[i]], armature=ARMATURE[i]
        )
        motor = spec.add_actuator(name=name, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        motor.set_to_position(kp=KP[i], kv=KD[i])
        motor.forcerange = [-TORQUE_LIMIT[i], TORQUE_LIMIT[i]]
    for name in FEET:
        box = {"type": mujoco.mjtGeom.mjGEOM_BOX, "pos": SOLE_CENTRE, "size": SOLE_HALF_SIZE}
        bodies[name].add_geom(name=f"{name}_sole", contype=0, conaffinity=0, **box)
        spec.add_pair(geomname1="floor", geomname2=f"{name}_sole", condim=3)
    spec.add_key(name="home", qpos=[0, 0, STANDING_HEIGHT, 1, 0, 0, 0, *HOME], ctrl=HOME)
    return spec
