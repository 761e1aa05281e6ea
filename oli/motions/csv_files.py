"""Read a table of Oli's motion: a row for each frame, under a header or none."""

import re
from itertools import zip_longest
from typing import Any

import numpy as np

from oli import InputError, robot
from oli.motions.text import parse_numbers, snake_case

COLUMNS = ["x", "y", "z", "qx", "qy", "qz", "qw", *robot.JOINTS]
LAYOUT = (
    "give only the base's position in metres, its quaternion and the 31 angles in radians "
    "(no times or frame numbers, centimetres, Euler angles or degrees)"
)
NUMBER = re.compile(r"[-+.,\de]*\d", re.IGNORECASE)
PANDAS_HEADER = [str(column) for column in range(38)]
# The words of a header's cell. Those left, without units and fillers, must spell a column's name.
UNITS = {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001}
UNITS |= {"rad": 1.0, "radians": 1.0, "deg": np.pi / 180, "degrees": np.pi / 180}
FILLERS = "root base pelvis link pos position trans translation qpos joint dof angle".split()
WORDS = dict.fromkeys([*UNITS, *FILLERS], "") | {"l": "left", "r": "right"}
WORDS |= dict.fromkeys("quat quaternion rot rotation ori orientation".split(), "q")
SPELLINGS = {
    start + name.replace("_", ""): name for start in ("p", "q", "t", "") for name in COLUMNS
}
SPELLINGS["w"] = "qw"
NUMBERED = re.compile(r"(?:q|j|col|column)?(\d+)")


def read_csv(text: str) -> dict[str, Any]:
    """The table's arrays, under the keys of GMR's pickles, and what its header says of them."""
    delimiter = ";" if ";" in text else "\t" if "\t" in text.replace(",\t", ",") else ","
    lines = [line.rstrip(f"{delimiter} ") for line in text.split("\n")]
    rows = [[cell.strip(' \t"') for cell in line.split(delimiter) if line] for line in lines]
    start = next((i for i, row in enumerate(rows) if is_data(row)), None)
    if start is None:
        raise InputError("it has no row of numbers; write one for each frame, with commas between")
    # Several rows of a header, such as names and units, are read as one.
    stacks = zip_longest(*filter(is_header, rows[:start]), fillvalue="")
    header = [" ".join(stack).strip() for stack in stacks] or PANDAS_HEADER
    names, scales = read_header(header)
    width = len(rows[start])
    if width != 38:
        raise InputError(
            f"line {start + 1} has {width} values, so {max(width - 7, 0)} joints and Oli has 31; "
            f"retarget its source to Oli, or {LAYOUT}"
        )
    if len(header) != width:
        raise InputError(f"its header has {len(header)} names for {width} columns; name each once")
    filled = [name or default for name, default in zip(names, COLUMNS)]
    if missing := [name for name in COLUMNS if name not in filled]:
        raise InputError(f"its header names no column {', '.join(missing)}; name each once")

    cells = ([cell.replace(",", ".") or "nan" for cell in row] for row in rows[start:])
    table = parse_numbers(cells, width, start + 1) * scales
    table = table[:, [filled.index(name) for name in COLUMNS]]
    return {
        "root_pos": table[:, :3],
        "root_rot": table[:, 3:7],
        "dof_pos": table[:, 7:],
        "dof_names": robot.JOINTS if set(names) & set(robot.JOINTS) else None,
        "quaternion_is_named": "qw" in names,
    }


def is_data(row: list[str]) -> bool:
    return row != PANDAS_HEADER and any(map(NUMBER.fullmatch, row))


def is_header(row: list[str]) -> bool:
    """Whether a row above the numbers speaks of the columns, and is no title."""
    words = snake_case(" ".join(row))
    return len(row) >= 7 or sum(joint in words for joint in robot.JOINTS) > 1


def read_header(header: list[str]) -> tuple[list[str], list[float]]:
    """Each column's name in `COLUMNS`, or "" if it is only numbered, and its unit in SI."""
    names: list[str] = []
    scales = []
    last = -1  # numbers must count up, or they too tell of another order
    for cell in header:
        words = re.findall(r"\d+|[^\d_]+", snake_case(cell.replace("°", " deg")))
        scales.append(next((UNITS[word] for word in words if word in UNITS), 1.0))
        spelling = "".join(WORDS.get(word, word) for word in words)
        number = NUMBERED.fullmatch(spelling)
        if spelling in SPELLINGS:
            repeated = spelling in names  # as in x, y, z, w, x, y, z
            names.append(f"q{spelling}" if repeated else SPELLINGS[spelling])
        elif number and (last < 0 or int(number[1]) in (0, 1, last + 1)):
            last = int(number[1])
            names.append("")
        else:
            raise InputError(
                f"its header's {cell!r} is not understood; name the columns x, y, z, qx, qy, qz, "
                f"qw and as Oli's joints, and {LAYOUT}"
            )
    return names, scales
