"""Checks of what the user has typed."""

from oli import InputError


def check_range(flag: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:  # NaN fails too
        raise InputError(f"{flag} {value:g}: must be from {least:g} to {most:g}")


def pick(names: list[str], clip: str | None) -> list[str]:
    """The one that --clip names, or all."""
    if clip is None:
        return names
    if clip not in names:
        raise InputError(f"--clip {clip}: no such clip; choose from {', '.join(names)}")
    return [clip]
