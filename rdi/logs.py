"""One log format for every process."""

import logging
from typing import NamedTuple


class Settings(NamedTuple):
    level: str = "INFO"
    component: str = ""


_current = Settings()


def set_up(settings: Settings) -> None:
    global _current
    _current = settings
    prefix = f"{settings.component}: " if settings.component else ""
    logging.basicConfig(level=settings.level, format=f"%(asctime)s %(levelname)s {prefix}%(message)s")


def for_child(component: str) -> Settings:
    return _current._replace(component=component)
