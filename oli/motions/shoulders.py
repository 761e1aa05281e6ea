"""Choose the shoulder's angles for a whole clip at once.

Pitch, roll and yaw reach most poses in two ways, which meet where the arm points straight out to
the side. A solver that goes frame by frame takes whichever is nearer there, and later flips or
sticks at a limit.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from oli import robot

CHOICES = 60  # of pitch, across its range
MOVE_COST = 20.0  # of the squared change of pitch in a frame, beside the arm's squared miss
PITCH_COST = 0.0003  # of the squared pitch: it settles a tie


def shoulder_angles(arm: Rotation, side: str) -> np.ndarray:
    """[frames, 3]: pitch, roll and yaw for an upper arm turned by `arm` in the chest's frame."""
    first = robot.JOINTS.index(f"{side}_shoulder_pitch")
    lower = robot.LOWER[first : first + 3]
    upper = robot.UPPER[first : first + 3]
    matrix = arm.as_matrix()

    def within(angle: np.ndarray, joint: int) -> tuple[np.ndarray, np.ndarray]:
        """The nearest angle that the joint allows, and by how much it misses."""
        middle = (lower[joint] + upper[joint]) / 2
        angle = (angle - middle + np.pi) % (2 * np.pi) - np.pi + middle
        allowed = np.clip(angle, lower[joint], upper[joint])
        return allowed, angle - allowed

    def complete(pitch: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best roll and yaw for these pitches [frames, n], and the squared miss."""
        # The rows of the arm's rotation less the pitch: a roll and a yaw, if the pitch is right.
        x, y, z = matrix.transpose(1, 2, 0)[..., None]
        forward = np.cos(pitch) * x - np.sin(pitch) * z
        up = np.sin(pitch) * x + np.cos(pitch) * z
        roll, roll_miss = within(np.arctan2(-y[2], up[2]), 1)
        yaw, yaw_miss = within(np.arctan2(-forward[1], forward[0]), 2)
        pitch_miss = np.arcsin(np.clip(forward[2], -1, 1))
        return roll, yaw, pitch_miss**2 + roll_miss**2 + 0.5 * yaw_miss**2

    # Viterbi's algorithm: the cheapest path through the frames' choices.
    pitches = np.linspace(lower[0], upper[0], CHOICES)
    costs = complete(pitches[None])[2] + PITCH_COST * pitches**2
    moves = MOVE_COST * (pitches[:, None] - pitches) ** 2
    for i in range(1, len(costs)):
        costs[i] += (costs[i - 1] + moves).min(1)
    path = [costs[-1].argmin()]
    for cost in costs[-2::-1]:
        path.append((cost + moves[path[-1]]).argmin())

    # The path is coarse and sluggish. Move it to the exact pitch, except where the arm is so far
    # out that any will do.
    pitch = ndimage.gaussian_filter1d(pitches[path[::-1]], 5, mode="nearest")[:, None]
    forward = matrix[:, :1, 2]
    up = matrix[:, 2:, 2]
    # To the nearer of the two ways, without a jump.
    miss = np.arcsin(np.sin(2 * (np.arctan2(forward, up) - pitch))) / 2
    leverage = (forward**2 + up**2) ** 3
    pitch = np.clip(pitch + miss * leverage / (leverage + 0.03), lower[0], upper[0])
    return np.hstack([pitch, *complete(pitch)[:2]])
