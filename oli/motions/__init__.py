"""Motion clips for Oli: reading them, retargeting human recordings and generating the synthetic ones."""

from oli.motions.clip import Clip, read_clips, reference_rows, resample, save_clips
from oli.motions.load import load_motions

__all__ = ["Clip", "load_motions", "read_clips", "reference_rows", "resample", "save_clips"]
