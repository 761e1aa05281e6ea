"""Limits on flags. They are written as annotations, such as `gamma: Fraction[float]`."""

import math
from collections.abc import Collection, Iterable
from typing import Annotated, Any, NamedTuple, TypeVar, get_type_hints

from oli import InputError

T = TypeVar("T")


class Limit(NamedTuple):
    least: float
    most: float
    words: str = ""


LARGEST = 1e18  # so that every number fits a tensor
TINY = math.ulp(0)
Finite = Annotated[T, Limit(-LARGEST, LARGEST, "finite")]
Positive = Annotated[T, Limit(TINY, LARGEST, "more than 0, and finite")]
NonNegative = Annotated[T, Limit(0, LARGEST, "0 or more, and finite")]
Fraction = Annotated[T, Limit(0, 1)]


def as_typed(name: str, value: Any) -> str:
    """A flag and its value, as on the command line."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if isinstance(value, dict):
        value = [word for pair in value.items() for word in pair]
    words = value if isinstance(value, tuple | list) else [value]
    return " ".join([f"--{flag}", *map(str, words)])


def check_limits(flags: Any) -> None:
    """Of one dataclass. A limit on a tuple or a dictionary holds for each number in it."""
    for name, hint in get_type_hints(type(flags), include_extras=True).items():
        value = getattr(flags, name)
        numbers = value if isinstance(value, tuple) else [value]
        numbers = list(value.values()) if isinstance(value, dict) else numbers
        for limit in getattr(hint, "__metadata__", ()):
            if not isinstance(limit, Limit) or value is None:
                continue
            if not numbers and isinstance(value, tuple):
                raise InputError(f"{as_typed(name, value)}: needs one value or more")
            if not all(limit.least <= number <= limit.most for number in numbers):  # NaN fails
                words = limit.words or f"from {limit.least} to {limit.most}"
                raise InputError(f"{as_typed(name, value)}: must be {words}")


def check_names(flag: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{flag} {name}: no such name; choose from {', '.join(known)}")
