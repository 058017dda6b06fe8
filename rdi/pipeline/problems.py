"""Mistakes in a pipeline, in the form that users read."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from rdi.errors import ConfigurationError

# A place in the pipeline's document, such as ("jobs", 0, "source", "table").
Place = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    """`file` is relative to the folder. For a document it is the path in the document, with no line."""

    file: str
    line: int | None
    message: str
    fix: str = ""

    def __str__(self) -> str:
        where = self.file if self.line is None else f"{self.file}:{self.line}"
        return f"{where}: {self.message}" + (f"\n    {self.fix}" if self.fix else "")


class InvalidPipeline(ConfigurationError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line or 0))
        count = len(self.problems)
        heading = f"The pipeline has {count} problem{'' if count == 1 else 's'}:"
        super().__init__("\n".join([heading, *map(str, self.problems)]))


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    match = closest(word, choices)
    return f"did you mean `{match}`?" if match else f"use one of: {', '.join(choices)}"


def dotted(place: Place) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).removeprefix(".")
