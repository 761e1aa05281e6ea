"""Text files and their tables of numbers, with faults named by line."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from oli import InputError


def read_text(path: Path) -> str:
    try:
        return unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text; save it as UTF-8") from error


def snake_case(name: str) -> str:
    """mixamorig:LeftUpLeg -> mixamorig_left_up_leg"""
    return re.sub(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def parse_numbers(lines: Iterable[list[str]], width: int, first_line: int = 1) -> np.ndarray:
    """[rows, width] from lines that are split into words. Blank lines are passed over."""
    rows = []
    for number, words in enumerate(lines, first_line):
        if not words:
            continue
        if len(words) != width:
            raise InputError(
                f"line {number} has {len(words)} values, not {width}; "
                "if it is cut off, export it again"
            )
        try:
            rows.append(np.array(words, dtype=float))
        except ValueError as error:
            raise InputError(
                f"line {number}: {error}; write plain numbers with a decimal point"
            ) from error
    return np.reshape(rows, (len(rows), width))
