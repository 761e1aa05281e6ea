"""A clip of Oli's motion, and the rows that a policy is asked to follow."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oli import InputError

Span = tuple[float, float]  # the seconds at which a part of a recording starts and ends

MIN_SECONDS = 0.1
MAX_SECONDS = 3600.0
MIN_FPS = 1.0
MAX_FPS = 2000.0


@dataclass(frozen=True, eq=False)
class Clip:
    name: str
    fps: float
    # [frames, 38]: the base's position, its wxyz quaternion, and the angles of `robot.JOINTS`.
    qpos: np.ndarray

    @property
    def seconds(self) -> float:
        return (len(self.qpos) - 1) / self.fps


def excerpt(rows: np.ndarray, fps: float, span: Span | None) -> np.ndarray:
    """The frames within `span`, or all of them, if they can make a clip."""
    if not MIN_FPS <= fps <= MAX_FPS:
        raise InputError(f"its frame rate is {fps:g}; give one from {MIN_FPS:g} to {MAX_FPS:g}")
    start, end = span or (0, np.inf)
    frames = np.arange(len(rows))
    kept = (start * fps - 0.01 <= frames) & (frames <= end * fps + 0.01)
    seconds = max(kept.sum() - 1, 0) / fps
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        part = f"--motion-span leaves {seconds:.2f} s of its" if span else "it lasts"
        raise InputError(
            f"{part} {max(len(rows) - 1, 0) / fps:.2f} s; "
            f"give a file or a --motion-span of {MIN_SECONDS:g} to {MAX_SECONDS:g} s"
        )
    if (broken := kept & ~np.isfinite(rows).all(1)).any():
        raise InputError(
            f"frame {broken.argmax()}, at {broken.argmax() / fps:.2f} s, has a value that is not "
            "finite; repair it, or take another part with --motion-span START END"
        )
    return rows[kept]


def rate_of_change(values: np.ndarray, fps: float) -> np.ndarray:
    """The time derivative along the first axis, by central differences."""
    return np.gradient(values, 1 / fps, axis=0)


def interpolate(values: np.ndarray, fps: float, rate: float) -> np.ndarray:
    """[frames, n] at `fps` -> at `rate`, by Catmull-Rom cubics so that velocities are smooth."""
    # The allowance keeps the last frame of a file whose frame time is rounded, such as 0.0083333.
    frame = np.arange(int((len(values) - 1) / fps * rate + 0.01) + 1) * (fps / rate)
    i = np.minimum(frame.astype(int), len(values) - 2)
    t = (frame - i)[:, None]
    slope = rate_of_change(values, 1)
    chord = values[i + 1] - values[i]
    bulge = (1 - t) * (slope[i] - chord) - t * (slope[i + 1] - chord)
    return values[i] + t * chord + t * (1 - t) * bulge


def continuous(quats: np.ndarray) -> np.ndarray:
    """[frames, ..., 4] without flips from q to -q, through which no curve can be drawn."""
    flipped = (quats * np.concatenate([quats[:1], quats[:-1]])).sum(-1, keepdims=True) < 0
    return quats * np.cumprod(np.where(flipped, -1, 1), axis=0)


def resample(clip: Clip, rate: float) -> Clip:
    """The same motion at `rate` frames a second."""
    qpos = clip.qpos.copy()
    qpos[:, 3:7] = continuous(qpos[:, 3:7])
    qpos = interpolate(qpos, clip.fps, rate)
    qpos[:, 3:7] /= np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    return Clip(clip.name, rate, qpos)


def reference_rows(clip: Clip, rate: float) -> np.ndarray:
    """[steps, 69], one row for each policy step at `rate` Hz.

    A row holds 31 joint angles, 31 joint velocities, the base's height, roll and pitch (of
    yaw-pitch-roll angles), its velocity in its own frame, and its rate of turn about its z axis.
    """
    qpos = resample(clip, rate).qpos
    change = rate_of_change(qpos, rate)
    w, x, y, z = qpos[:, 3:7].T
    dw, dx, dy, dz = change[:, 3:7].T
    roll = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    pitch = np.arcsin(np.clip(2 * (w * y - z * x), -1, 1))
    twist = 2 * np.cross(qpos[:, 4:7], change[:, :3])
    velocity = change[:, :3] - w[:, None] * twist + np.cross(qpos[:, 4:7], twist)  # q* v q
    yaw_rate = 2 * (w * dz - x * dy + y * dx - z * dw)  # the z part of 2 q* dq/dt
    columns = [qpos[:, 7:], change[:, 7:], qpos[:, 2], roll, pitch, velocity, yaw_rate]
    return np.column_stack(columns).astype(np.float32)


def save_clips(clips: list[Clip], path: Path) -> None:
    """Write the clips exactly, as one .npz without pickles."""
    with open(path, "wb") as file:
        names, fps, frames = zip(*[(clip.name, float(clip.fps), len(clip.qpos)) for clip in clips])
        qpos = np.concatenate([clip.qpos for clip in clips])
        np.savez(file, names=names, fps=fps, frames=frames, qpos=qpos)


def read_clips(path: Path) -> list[Clip]:
    """The clips that `save_clips` wrote."""
    try:
        with open(path, "rb") as file, np.load(file) as saved:
            parts = np.split(saved["qpos"], np.cumsum(saved["frames"])[:-1])
            return list(map(Clip, saved["names"].tolist(), saved["fps"].tolist(), parts))
    except Exception as error:  # NumPy and zipfile have many ways to say that a file is damaged
        raise InputError(
            f"{path}: cannot read its clips ({error}); restore the file from a copy"
        ) from error
