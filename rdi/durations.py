"""Reads a duration as users write it: 90s, 2m or 1h30m."""

import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h|d)"


def seconds_of(duration: str) -> float | None:
    """None if it is no duration."""
    if not re.fullmatch(f"0|(?:{_PART})+", duration):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, duration))
