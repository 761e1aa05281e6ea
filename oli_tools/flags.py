"""The check of a number that the user has typed."""

from oli import InputError


def check_range(flag: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:  # NaN fails too
        raise InputError(f"{flag} {value:g}: must be from {least:g} to {most:g}")
