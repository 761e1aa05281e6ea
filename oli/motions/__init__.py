"""Motion clips for Oli: read from files, retargeted from humans, or generated."""

from oli.motions.clip import Clip, read_clips, reference_rows, resample, save_clips
from oli.motions.faults import check_exportable, print_faults
from oli.motions.load import load_motions

__all__ = [
    "Clip",
    "check_exportable",
    "load_motions",
    "print_faults",
    "read_clips",
    "reference_rows",
    "resample",
    "save_clips",
]
