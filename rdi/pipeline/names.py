"""The rules for names that end up in key names, URLs and secret names."""

import re

from rdi.errors import ConfigurationError

DEFAULT_PIPELINE = "default"

_SHAPE = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")


def check_pipeline_name(name: str) -> None:
    _check("pipeline", name, shortest=3, longest=20, reserved={"rdi"})


def check_source_name(name: str) -> None:
    _check("source", name, shortest=1, longest=22, reserved={"rdi", "source", "target", "api"})


def _check(kind: str, name: str, shortest: int, longest: int, reserved: set[str]) -> None:
    if name in reserved:
        raise ConfigurationError(f"{name!r} is reserved and cannot name a {kind}")
    if not (shortest <= len(name) <= longest and _SHAPE.fullmatch(name)):
        raise ConfigurationError(
            f"{name!r} cannot name a {kind}: a name has {shortest} to {longest} lower-case letters, digits "
            "and single dashes, starts with a letter and does not end with a dash"
        )
