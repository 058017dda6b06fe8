"""One log format for every process."""

import logging


def set_up(level: int | str) -> None:
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(message)s")
