"""What a look at a SQL source's tables comes to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from rdi.collector.table_checks import Finding, KeyedTable, Problem, TableChecks, listing

Table = TypeVar("Table")

_CORRECT_QUERY = "correct the table's `snapshot_sql`"


@dataclass(frozen=True)
class Survey(Generic[Table]):
    tables: list[Table]  # those with no finding
    findings: list[Finding]


def sift(
    jobs: TableChecks, examined: Iterable[tuple[Table, KeyedTable, list[Problem]]], earlier: list[Finding]
) -> Survey[Table]:
    """Give the oldest first: a table that collides with one already being captured must not displace it."""
    findings = list(earlier)
    sound: dict[KeyedTable, Table] = {}
    for table, keyed, problems in examined:
        # Several problems may have one remedy, which is worth saying once.
        findings += map(keyed.finding, {problem.remedy: problem for problem in problems}.values())
        if not problems:
            sound[keyed] = table
    findings += [keyed.finding(problem) for keyed, problem in jobs.together(sound)]
    blamed = {finding.table for finding in findings}
    return Survey([table for table in sound.values() if str(table) not in blamed], findings)


def nothing_captured(table: object) -> Problem:
    return Problem(f"no column of {table} is captured", "capture some, or leave the table out")


def failed_query(table: object, reason: str | None) -> Problem:
    return Problem(f"the snapshot_sql of {table} fails: {reason}", _CORRECT_QUERY)


def keyless_query(table: object, lacking: set[str]) -> Iterator[Problem]:
    if lacking:
        message = f"the snapshot_sql of {table} does not return the key column {listing(lacking)}"
        yield Problem(message, _CORRECT_QUERY)
