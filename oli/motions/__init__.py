"""Motion clips for Oli: read from files, retargeted from humans, or generated."""

from oli.motions.clip import Clip, read_clips, reference_rows, resample, save_clips
from oli.motions.load import load_motions

__all__ = ["Clip", "load_motions", "read_clips", "reference_rows", "resample", "save_clips"]
