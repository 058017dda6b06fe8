"""A table's state as the API gives it, on its own and in a metric collection."""

from typing import Annotated

import msgspec
from pydantic import AfterValidator, BaseModel, Field

from rdi.redaction import redact
from rdi.supervisor.table_states import State, TableState

Message = Annotated[str, AfterValidator(redact)]


class Copy(BaseModel):
    reason: Message
    phase: str = Field(description="waiting, reading or removing")
    rows: int | None
    expected_rows: int | None
    seconds_left: int | None
    waits_for: Message | None


class Problem(BaseModel):
    message: Message
    remediation: Message | None


class Rejected(BaseModel):
    records: int
    rows: int = Field(description="Whose keys may be out of date")
    exact: bool = Field(description="If false, there may be more rows")


class Table(BaseModel):
    state: State
    copying: Copy | None
    problems: list[Problem]
    rejected: Rejected | None = None


def table_of(table: TableState) -> Table:
    own = table.rejections
    return Table(
        state=table.state,
        copying=Copy(**msgspec.structs.asdict(table.copy)) if table.copy else None,
        problems=[Problem(message=each.message, remediation=each.remedy) for each in table.problems],
        rejected=Rejected(records=own.records, rows=own.rows, exact=own.is_exact) if own else None,
    )
