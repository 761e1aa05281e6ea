"""A clip that starts in the standing pose and ends there at rest, as LimX's controller plays it.

The clip itself is kept whole. After it come steps that brake and bring the feet side by side. The
way in is the way out of the reversed clip, reversed, since a pendulum swings alike in both.
"""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from oli import robot
from oli.motions import body, ik
from oli.motions.balance import FLATTEN, LAG, Foot, centre_over
from oli.motions.clip import Clip, resample
from oli.motions.signals import RATE, UP
from oli.motions.synthetic import ANGLE_COSTS, ease

STANDING = np.array([0, 0, robot.STANDING_HEIGHT, 1, 0, 0, 0, *robot.HOME])
SWING = 0.36  # s, with a foot in the air
FIRST_SWINGS = np.arange(0.3, 0.6, 0.02)  # s, to choose from, since a clip ends at any phase
TRANSFER = 0.1  # s, with both on the floor
SHIFT = 1.2  # s, to put the weight on one foot, from rest
SETTLE = 0.6  # s, after the last step
SEAM = 0.2  # s, over which the clip's last velocities die away
BRAKING = 0.35  # m/s that one step takes off
LONGEST_STEP = 0.7  # m
NUDGE = 0.15  # m: the furthest that footprints are moved to catch the body
NARROWEST = 0.2  # m, between the ankles
STEP_HEIGHT = 0.06  # m
CROUCH = 0.02  # m, while stepping
JOINT_SPEED = 1.5  # rad/s, on average, of the joint that has furthest to go
FOOT_SPEED = 0.4  # m/s, of a foot that comes down while the body balances on the other
WINDOW = 0.3  # s, over which the clip's last speed is taken
SLOW = 0.2  # m/s
NEAR = 0.04  # m: feet this near to their standing places need no step
TIME_CONSTANT = np.sqrt(LAG) / RATE  # s, of the body as an inverted pendulum


class Step(NamedTuple):
    side: int  # of the foot that swings
    lift: float  # s
    land: float  # s
    pose: np.ndarray  # on which it lands, as `foot_poses` gives them


def from_rest_to_rest(clip: Clip, rate: int) -> Clip:
    """At `rate` frames a second."""
    qpos = resample(clip, rate).qpos
    before = way_out(qpos[::-1], rate)[::-1]
    return Clip(clip.name, rate, np.concatenate([before, qpos, way_out(qpos, rate)]))


def way_out(qpos: np.ndarray, rate: int) -> np.ndarray:
    """The frames that lead on from the last of `qpos` to the standing pose."""
    last = qpos[-1]
    velocity = (last - qpos[-2]) * rate
    if np.abs(last - standing_at(last)).max() < 1e-3 and np.abs(velocity).max() < 1e-2:
        return qpos[:0]
    centre = centre_of_mass(last)
    back = min(round(WINDOW * rate), len(qpos) - 1)
    speed = (centre - centre_of_mass(qpos[-1 - back])) * rate / back
    seconds = max(SETTLE, np.abs(last[7:] - robot.HOME).max() / JOINT_SPEED)
    astray = np.abs(foot_poses(last) - foot_poses(standing_at(last)))[:, :3]
    if astray.max() < NEAR and np.linalg.norm(speed) < SLOW:
        path = ease([(0, last), (seconds, standing_at(last))], np.arange(0, seconds, 1 / RATE))
    else:
        path = steps(last, centre, speed, seconds)
    path = resample(Clip("", RATE, path), rate).qpos
    path[:, 3:7] *= np.sign(path[0, 3:7] @ last[3:7])  # q and -q are one rotation

    # Inverse kinematics only comes near both ends, so the rest is faded in
    t = np.arange(len(path))[:, None] / rate
    kink = velocity - (path[1] - path[0]) * rate
    path += (last - path[0] + t * kink) * fade(t / SEAM)
    path += (standing_at(path[-1]) - path[-1]) * fade(t[::-1] / SETTLE)
    path[:, 3:7] /= np.linalg.norm(path[:, 3:7], axis=1, keepdims=True)
    path[:, 7:] = path[:, 7:].clip(robot.LOWER, robot.UPPER)
    return np.concatenate([path[1:], path[-1:]])  # twice, so that the last velocity is 0


def fade(t: np.ndarray) -> np.ndarray:
    """From 1 at 0 to 0 at 1, level at both."""
    return np.cos(np.pi / 2 * t.clip(0, 1)) ** 2


def euler(quaternion: np.ndarray) -> np.ndarray:
    """Yaw, pitch and roll."""
    return Rotation.from_quat(quaternion, scalar_first=True).as_euler("ZYX")


def standing_at(qpos: np.ndarray) -> np.ndarray:
    """The standing pose, with this one's place and heading."""
    quaternion = Rotation.from_euler("z", euler(qpos[3:7])[0]).as_quat(scalar_first=True)
    quaternion *= np.sign(quaternion @ qpos[3:7])
    return np.r_[qpos[:2], robot.STANDING_HEIGHT, quaternion, robot.HOME]


def centre_of_mass(qpos: np.ndarray) -> np.ndarray:
    """Its place on the floor."""
    data = mujoco.MjData(body.shared_model())
    data.qpos = qpos
    mujoco.mj_kinematics(data.model, data)
    mujoco.mj_comPos(data.model, data)
    return data.subtree_com[0] * FLATTEN


def foot_poses(qpos: np.ndarray) -> np.ndarray:
    """[2, 6]: each ankle's position, yaw, pitch and roll. The yaws are near the base's."""
    position, quaternion = body.link_poses(qpos[None])
    feet = [body.LINK_NAMES.index(foot) for foot in robot.FEET]
    angles = euler(quaternion[0, feet])
    heading = euler(qpos[3:7])[0]
    angles[:, 0] = heading + (angles[:, 0] - heading + np.pi) % (2 * np.pi) - np.pi
    return np.hstack([position[0, feet], angles])


def middle(foot: np.ndarray) -> np.ndarray:
    """Of the sole of a foot that stands at this pose."""
    return (foot[:3] + Rotation.from_euler("z", foot[3]).apply(robot.SOLE_CENTRE)) * FLATTEN


def footprints(last: np.ndarray, support: np.ndarray, side: int, speed: np.ndarray) -> list:
    """The poses on which the feet land in turn, `side` first. Each step is shorter."""
    standing = foot_poses(standing_at(last))
    heading = Rotation.from_euler("z", euler(last[3:7])[0])
    width = np.linalg.norm(standing[0, :2] - standing[1, :2])
    stride = heading.apply(speed * (SWING + TRANSFER), inverse=True)
    count = 1 + int(np.linalg.norm(speed) / BRAKING)
    prints = [support]
    for share in np.linspace(1, 0, count + 2)[1:]:
        forward, left, _ = (share * stride).clip(-LONGEST_STEP, LONGEST_STEP)
        outward = 1 - 2 * side
        apart = np.clip(width + outward * left, NARROWEST, LONGEST_STEP)
        place = prints[-1][:2] + heading.apply([forward, outward * apart, 0])[:2]
        prints.append(np.r_[place, standing[side, 2:]])
        side = 1 - side
    return prints[1:]


def timed(prints: list, side: int, lift: float, first_swing: float) -> list[Step]:
    plan = []
    for i, pose in enumerate(prints):
        land = lift + (SWING if i else first_swing)
        plan.append(Step((side + i) % 2, lift, land, pose))
        lift = land + TRANSFER
    return plan


def pressure_keys(plan: list[Step], support: np.ndarray) -> list:
    """The centre of pressure is under the foot that stands, and at last between both."""
    soles = [middle(support), *(middle(step.pose) for step in plan)]
    keys = [(at, sole) for step, sole in zip(plan, soles) for at in (step.lift, step.land)]
    return [*keys, (plan[-1].land + TRANSFER, (soles[-2] + soles[-1]) / 2)]


def catching(prints: list, side: int, support: np.ndarray, capture_point: np.ndarray) -> list[Step]:
    """The steps that catch a moving body: timed so that the footprints need the least shift."""

    def shift(first_swing: float) -> np.ndarray:
        keys = pressure_keys(timed(prints, side, 0, first_swing), support)
        caught = centre_over(ease(keys, np.arange(0, keys[-1][0] + SETTLE, 1 / RATE)))[0]
        return (capture_point - caught) * np.exp((first_swing + TRANSFER / 2) / TIME_CONSTANT)

    first_swing = min(FIRST_SWINGS, key=lambda x: np.linalg.norm(shift(x)))
    nudge = shift(first_swing)
    nudge *= NUDGE / max(NUDGE, float(np.linalg.norm(nudge)))
    return timed([pose + np.r_[nudge, 0, 0, 0] for pose in prints], side, 1 / RATE, first_swing)


def foot_path(keys: list, own: list[Step], time: np.ndarray) -> Foot:
    """From its first `keys`, through its `own` steps."""
    height = np.zeros(len(time))
    for _, lift, land, pose in own:
        keys = [*keys, (lift, keys[-1][1]), (land, pose)]
        height += STEP_HEIGHT * np.sin(np.pi * ((time - lift) / (land - lift)).clip(0, 1)) ** 2
    path = ease(keys, time)
    rotation = Rotation.from_euler("ZYX", path[:, 3:])
    return Foot(path[:, :3] + height[:, None] * UP, rotation, height < 1e-9)


def steps(last: np.ndarray, centre: np.ndarray, speed: np.ndarray, seconds: float) -> np.ndarray:
    """qpos [frames, 38] at RATE, of at least `seconds`, from a pose whose centre has `speed`."""
    start = foot_poses(last)
    clearance = body.sole_corners(*body.link_poses(last[None]))[0, ..., 2].min(1)
    capture_point = centre + speed * TIME_CONSTANT
    is_aloft = np.ptp(clearance) > 0.02
    distance = [np.linalg.norm(middle(foot) - capture_point) for foot in start]
    side = int(np.argmax(clearance if is_aloft else distance))
    support = start[1 - side].copy()
    support[[2, 4, 5]] = foot_poses(STANDING)[0, 2], 0, 0

    prints = footprints(last, support, side, speed)
    is_slow = np.linalg.norm(speed) < SLOW
    if not is_slow:
        plan = catching(prints, side, support, capture_point)
    elif is_aloft:
        reach = float(np.linalg.norm((prints[0] - start[side])[:3]))
        plan = timed(prints, side, 1 / RATE, max(SWING, reach / FOOT_SPEED))
    else:
        plan = timed(prints, side, SHIFT, SWING)
    pressure = [(0.0, capture_point if is_slow else middle(support)), *pressure_keys(plan, support)]

    stop = plan[-1].land + TRANSFER
    end = max(stop + SETTLE, seconds)
    time = np.arange(0, end, 1 / RATE)
    keys = [[(0.0, foot)] for foot in start]
    keys[1 - side].append((TRANSFER, support))
    feet = [foot_path(keys[i], [x for x in plan if x.side == i], time) for i in range(2)]

    # The pendulum's own decaying motion moves the path's start to where the centre is
    centres = centre_over(ease(pressure, time))
    centres += (centre - centres[0]) * np.exp(-time / TIME_CONSTANT)[:, None]
    first = np.r_[last[2], euler(last[3:7])]
    upright = np.r_[robot.STANDING_HEIGHT, first[1], 0, 0]
    crouched = upright - [CROUCH, 0, 0, 0]
    base = ease([(0, first), (plan[-1].land, crouched), (end, upright)], time)
    position = centres + (last[:3] - centre) * FLATTEN + base[:, :1] * UP
    links = {"base": (position, Rotation.from_euler("ZYX", base[:, 1:]))}
    angles = ease([(0, last[7:]), (max(stop, seconds), robot.HOME)], time)
    return ik.solve(links, feet, centres, angles, ANGLE_COSTS)
