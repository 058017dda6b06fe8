"""`${NAME}` references. A resolved value is text: it is never parsed, searched again or shown."""

import re
from collections.abc import Mapping
from typing import Any

from rdi.pipeline.draft import Draft
from rdi.pipeline.problems import Place, Problem, closest

# A second `$` in front makes it literal text.
_REFERENCE = re.compile(r"(\$?)\$\{([^${}]+)\}")
_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*|secret:.*")


def resolve(draft: Draft, variables: Mapping[str, str]) -> tuple[dict[str, Any], dict[Place, list[Problem]]]:
    """The draft's content with its references replaced, and the problems of each value that kept one."""
    unresolved: dict[Place, list[Problem]] = {}

    def replacement(match: re.Match[str], place: Place) -> str:
        escape, name = match.groups()
        if escape:
            return match[0][1:]
        if _is_expression(place):
            # Pasted in, a value would be code. Left as it is, it would silently end up in keys.
            if not _VARIABLE_NAME.fullmatch(name):
                return match[0]
            message = f"holds ${{{name}}}, but references are not replaced in expressions"
            fix = f"write the value itself, or $${{{name}}} for that very text"
        elif name in variables:
            return variables[name]
        else:
            message, fix = _not_set(name, variables)
        unresolved.setdefault(place, []).append(draft.problem(place, message, fix))
        return match[0]

    def visit(value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            return {key: visit(member, (*place, key)) for key, member in value.items()}
        if isinstance(value, list):
            return [visit(item, (*place, index)) for index, item in enumerate(value)]
        if isinstance(value, str):
            return _REFERENCE.sub(lambda match: replacement(match, place), value)
        return value

    return visit(draft.content, ()), unresolved


def names_in(text: str) -> list[str]:
    return [name for escape, name in _REFERENCE.findall(text) if not escape]


def _not_set(name: str, variables: Mapping[str, str]) -> tuple[str, str]:
    bare_name, has_default, _ = name.partition(":-")
    if has_default:
        return f"gives ${{{bare_name}}} a default, which references cannot have", "remove the `:-` part"
    near = closest(name, variables, cutoff=0.85)
    fix = "set it in the environment, or as a secret of the pipeline"
    return (
        f"refers to ${{{name}}}, which is not set",
        f"did you mean ${{{near}}}? If not, {fix}" if near else fix,
    )


def _is_expression(place: Place) -> bool:
    match place:
        case ("jobs", _, "transform", _, "with", "args", *_):
            return True
        case ("jobs", _, _, _, "with", *inside):
            return "expression" in inside and inside[0] != "mapping"
    return False
