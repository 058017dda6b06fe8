"""An explanation as the API gives it."""

import math
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from rdi.redaction import redact
from rdi.service.tables import Table

_MOST_LEVELS = 100  # pydantic cannot write a value that is much deeper


def shown(value: Any, levels: int = _MOST_LEVELS) -> Any:
    """A value that JSON can hold. Bytes that are not UTF-8 are spelled as `\\xff`."""
    match value:
        case bytes():
            return redact(value.decode(errors="backslashreplace"))
        case str():
            try:
                return shown(value.encode(errors="surrogateescape"))
            except UnicodeEncodeError:
                return shown(value.encode(errors="backslashreplace"))
        case dict() if levels:
            return {shown(str(name)): shown(each, levels - 1) for name, each in value.items()}
        case list() | tuple() if levels:
            return [shown(each, levels - 1) for each in value]
        case dict() | list() | tuple():
            return "..."
        case float() if not math.isfinite(value):
            return str(value)
    return value if isinstance(value, int | float | None) else str(value)


Text = Annotated[str, BeforeValidator(shown)]
Value = Annotated[Any, BeforeValidator(shown)]
Fields = Annotated[dict[str, Any], BeforeValidator(shown)]

Verdict = Literal["right", "differs", "behind", "rejected", "changing", "left_out", "not_ours", "unknown"]
WriteState = Literal["right", "shared", "missing", "different", "other_type", "changing", "left_out"]
StrayState = Literal["extra", "stale", "changing", "kept", "unknown", "of_another_pipeline", "unrecorded"]


class Step(BaseModel):
    name: Text
    outcome: Literal["passed", "changed", "filtered", "rejected"]
    expression: Text | None = Field(default=None, description="A filter's")
    sets: Fields = {}
    removes: list[Text] = []
    reason: Text | None = None


class Difference(BaseModel):
    field: Text = Field(description="Empty for the whole value")
    expected: Text | None
    stored: Text | None


class Write(BaseModel, validate_assignment=True):
    output: Text
    target: Text
    key: Text
    member: Text | None
    data_type: str
    state: WriteState | None = Field(default=None, description="None for a key that was not asked about")
    expected: Value = None
    stored: Value = None
    differences: list[Difference] = []
    reason: Text | None = None


class Rejection(BaseModel):
    table: Text
    id: str
    time: datetime
    opcode: str
    step: Text
    reason: Text


class Row(BaseModel):
    table: Text
    key: Fields
    values: Fields
    job: Text | None
    outcome: Literal["written", "filtered", "rejected"]
    steps: list[Step]
    writes: list[Write]
    rejections: list[Rejection] = Field(description="Its newest records in the dead-letter queue")


class Stray(BaseModel):
    """A key, member or child that a target holds, and that no row gives.

    It is stale if rows give it, but it was last written for one that no longer does.
    """

    target: Text
    key: Text
    member: Text | None
    data_type: str
    state: StrayState
    reason: Text
    table: Text | None = Field(default=None, description="Whose record has it")
    row: Fields | None = Field(default=None, description="The key of the row that wrote it, if that is known")
    stored: Value = None
    rejections: list[Rejection] = []


class Explanation(BaseModel):
    verdict: Verdict
    summary: Text
    remedies: list[Text]
    waiting: Text | None = Field(description="Why changes have not reached the target")
    rows: list[Row] = Field(description="Those that are wrong come first")
    row_count: int = Field(description="Of all rows that were checked, which may be more than are listed")
    strays: list[Stray]
    stray_count: int
    notes: list[Text]
    tables: dict[str, Table] = Field(description="Those concerned that are not in step")
