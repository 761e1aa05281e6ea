"""Inverse kinematics: the angles that bring Oli nearest to its targets, within its limits."""

import mink
import numpy as np
from scipy.spatial.transform import Rotation
from tqdm import tqdm

from oli import robot, shapes
from oli.motions.balance import Foot
from oli.motions.signals import RATE, lowpass

# fmt: off
LINK_COSTS = {  #     per metre, and per radian about the link's x, y and z
    "base":          (12.0, (4.0, 4.0, 4.0)),
    "ankle_roll":    (5.0,  (0.8, 0.8, 0.4)),
    "hip_yaw":       (0.0,  (0.5, 0.5, 0.5)),
    "waist_pitch":   (0.0,  (4.0, 4.0, 4.0)),
    "head_pitch":    (0.0,  (0.3, 0.5, 0.5)),
    "wrist_roll":    (0.0,  (0.3, 0.3, 0.3)),
}
# fmt: on
CENTRE_COST = 50.0  # per metre of the centre of mass, over the floor
# The body gives way to a foot on the floor, and a foot in the air gives way to the body.
STANCE_FACTOR = 50.0  # times the cost above
FADE_SECONDS = 0.08  # the factor fades with the time from a contact,
FADE_HEIGHT = 0.015  # m: and with the sole's height
GAP = 0.015  # m, kept between the body's shapes
MARGIN = 0.02  # rad, kept from the joints' limits
STRAIGHTEST_KNEE = 0.1  # rad: at 0 a knee cannot change the leg's length, and snaps
SPEED_SHARE = 0.8  # of the motors' top speed
# The first guess, in which no two shapes touch.
START = robot.HOME + robot.per_joint({"left_shoulder_roll": 0.3, "right_shoulder_roll": -0.3})
DAMPING = 0.1  # on each step of every joint
CUTOFF = 8.0  # Hz: smooths the kinks where a limit takes hold


def solve(
    links: dict[str, tuple[np.ndarray, Rotation]],
    feet: list[Foot],
    centre: np.ndarray,
    angles: np.ndarray,
    angle_costs: np.ndarray,
) -> np.ndarray:
    """qpos [frames, 38] from targets for links (the base at least), feet, centre and angles."""
    model = shapes.build_model()
    straightest = robot.per_joint({"knee": STRAIGHTEST_KNEE}, -np.inf)
    model.jnt_range[1:, 0] = np.maximum(robot.LOWER + MARGIN, straightest)
    model.jnt_range[1:, 1] = robot.UPPER - MARGIN
    # mink's limits are per call of `solve_ik` when its dt is 1.
    top_steps = SPEED_SHARE * robot.SPEED_LIMIT / RATE
    steps = {f"{joint}_joint": step for joint, step in zip(robot.JOINTS, top_steps)}
    # The negative relaxation eases apart shapes that have crept inside the gap.
    apart = mink.CollisionAvoidanceLimit(
        model, shapes.APART, 0.5, GAP, 0.08, bound_relaxation=-0.001
    )
    limits = [mink.ConfigurationLimit(model), mink.VelocityLimit(model, steps), apart]

    links = links | {name: (foot.position, foot.rotation) for name, foot in zip(robot.FEET, feet)}
    poses = {}
    tasks = {}
    for name, (position, rotation) in links.items():
        poses[name] = np.hstack([rotation.as_quat(scalar_first=True), position])
        costs = LINK_COSTS[name.removeprefix("left_").removeprefix("right_")]
        tasks[name] = mink.FrameTask(f"{name}_link", "body", *costs)
    swing_cost = tasks[robot.FEET[0]].cost.copy()
    freedom = [
        np.minimum(foot.airborne() / FADE_SECONDS, np.abs(foot.height()) / FADE_HEIGHT)
        for foot in feet
    ]
    firmness = 1 + STANCE_FACTOR * np.exp(-np.array(freedom))
    balance = mink.ComTask([CENTRE_COST, CENTRE_COST, 0])
    posture = mink.PostureTask(model, np.r_[np.zeros(6), angle_costs])

    qpos = np.column_stack([poses["base"][:, 4:], poses["base"][:, :4], angles])
    state = mink.Configuration(model, np.r_[qpos[0, :7], START])
    # One step a frame is enough, once the first is found.
    frames = [0] * 40 + list(range(len(qpos)))
    # The centre of mass decides where the base is over the floor, so the base's target yields.
    drift = np.zeros(7)
    for i in tqdm(frames, desc="Fitting", unit="frame", delay=2, leave=False, disable=None):
        for name, task in tasks.items():
            task.set_target(mink.SE3(poses[name][i] + drift if name == "base" else poses[name][i]))
        for name, factor in zip(robot.FEET, firmness[:, i]):
            tasks[name].cost = swing_cost * factor
        balance.set_target(centre[i])
        posture.set_target(np.r_[state.data.qpos[:7], angles[i]])
        goals = [*tasks.values(), balance, posture]
        step = mink.solve_ik(state, goals, 1.0, "daqp", DAMPING, limits=limits)
        state.integrate_inplace(step, 1.0)
        qpos[i] = state.q
        drift[4:6] = qpos[i, :2] - poses["base"][i, 4:6]

    qpos = lowpass(qpos, CUTOFF)
    qpos[:, 3:7] /= np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    qpos[:, 7:] = np.clip(qpos[:, 7:], robot.LOWER, robot.UPPER)
    return qpos
