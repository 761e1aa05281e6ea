"""Small tools for signals with one row a frame, at the rate at which clips are made."""

import numpy as np

RATE = 50.0  # Hz, the rate of the quick preset's policy
UP = np.array([0.0, 0.0, 1.0])


def lowpass(values: np.ndarray, cutoff: float, fps: float = RATE) -> np.ndarray:
    """Remove what is faster than `cutoff` Hz. The filter runs both ways, so nothing is delayed."""
    from scipy import signal  # slow to import, and clips from the cache do without

    sections = signal.butter(2, min(cutoff, 0.45 * fps), fs=fps, output="sos")
    padding = min(len(values) - 1, round(2 * fps / cutoff))
    return signal.sosfiltfilt(sections, values, axis=0, padlen=padding)


def spans(mask: np.ndarray) -> list[slice]:
    """The stretches of frames in which `mask` holds."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2)]


def bridge(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[frames, n]: `values` where `known`, and straight lines between. Zeros if none is known."""
    if not known.any():
        return np.zeros_like(values)
    frames = np.arange(len(values))
    return np.column_stack([np.interp(frames, frames[known], column[known]) for column in values.T])


def length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(length(vectors), 1e-12)[..., None]
