"""pydantic's errors as problems with a line and a likely fix. No message quotes a resolved value."""

import re
from collections.abc import Container, Iterator

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rdi.pipeline.base import Stray
from rdi.pipeline.draft import Draft
from rdi.pipeline.problems import Place, Problem, closest, suggest

_MAPPING = ("must be a mapping", "write `name: value` lines indented under it, without dashes")
_NUMBER = ("must be a whole number", "write digits only, with no unit")
_BOOLEAN = ("must be true or false", "write `true` or `false`")
_EMPTY = ("is empty", "give it a value")
_BY_TYPE = {
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "model_attributes_type": _MAPPING,
    "list_type": ("must be a list", "start each item on its own line with `- `"),
    "int_type": _NUMBER,
    "int_parsing": _NUMBER,
    "int_from_float": _NUMBER,
    "bool_type": _BOOLEAN,
    "bool_parsing": _BOOLEAN,
    "string_type": ("must be text", "write one value, in quotes if it starts with `[` or `{`"),
    "string_too_short": _EMPTY,
    "too_short": _EMPTY,
    "string_too_long": ("is longer than {max_length} characters", "shorten it"),
    "greater_than_equal": ("is too small", "the least is {ge}"),
    "less_than_equal": ("is too large", "the most is {le}"),
    "less_than": ("is too large", "keep it below {lt}"),
}
_HOW_TO_ADD = {"language": "add `language: jmespath` or `language: sql`"}


def explain(
    error: ValidationError, draft: Draft, root: Place, unresolved: Container[Place]
) -> Iterator[Problem]:
    """Values whose reference is `unresolved` have been reported already."""
    details = error.errors(include_url=False)
    misplaced = {place for detail in details if (place := _intended_place(detail))}
    for detail in details:
        place = (*root, *detail["loc"])
        if detail["type"] == "missing" and detail["loc"] in misplaced:
            continue
        if detail["type"] == "union_tag_invalid":
            place = (*place, detail["ctx"]["discriminator"].strip("'"))
        found, written = draft.find(place)
        if found not in unresolved or isinstance(detail["input"], Stray):
            yield draft.problem(place, *_describe(detail, written))


def _intended_place(detail: ErrorDetails) -> Place | None:
    """The key that a misspelt one stands for, which need not be reported as missing too."""
    stray, place = detail["input"], detail["loc"]
    if isinstance(stray, Stray) and (key := closest(str(place[-1]), stray.known)):
        return (*place[:-1], key)
    return None


def _describe(detail: ErrorDetails, written: object) -> tuple[str, str]:
    kind, context, given = detail["type"], detail.get("ctx", {}), detail["input"]
    key = str(detail["loc"][-1]) if detail["loc"] else ""
    if isinstance(given, Stray):
        if given.beside_with:
            return "stands beside `uses`, where only `with` belongs", "indent it under `with:`"
        if key == "username" and "user" in given.known:
            return "repeats `user`", "keep one of the two"
        return "is not a known setting here", suggest(key, given.known)
    if kind == "mistake":
        return context["message"], context["fix"]
    if kind in ("missing", "union_tag_not_found"):
        key = context.get("discriminator", key).strip("'")
        return f"has no `{key}`", _HOW_TO_ADD.get(key, f"add `{key}:` with a value")
    if kind in ("literal_error", "union_tag_invalid"):
        choices = re.findall(r"'([^']*)'", context.get("expected") or context["expected_tags"])
        return "is not one of the allowed values", suggest(str(written), choices)
    if given is None:
        return _EMPTY
    if kind in _BY_TYPE:
        message, fix = _BY_TYPE[kind]
        return (message.format_map(context), fix.format_map(context)) if context else (message, fix)
    return f"is not valid: {detail['msg']}", "correct or remove it"
