"""Compares the target with the sources, once the migration is done. Only OpenRDI's service can.

A difference undoes nothing: it may be older than the migration, and going back would not mend it.
"""

import time

from migrate.remote.installation import Installation
from migrate.steps.verify import Verification
from rdi.client import verification
from rdi.client.output import counted
from rdi.client.replies import Json
from rdi.errors import RdiError


def compare(installation: Installation, seconds: float, into: Verification) -> None:
    if not (seconds and installation.api.is_openrdi()):
        return
    installation.console.step("compare", "Comparing the target with the sources")
    deadline = time.monotonic() + seconds
    try:
        sources = installation.state().pipeline["config"].get("sources") or {}
    except RdiError as error:
        into.add("the target equals the sources", error.message)
        return
    for source in (name for name, each in sources.items() if each.get("active") is not False):
        claim = f"the target equals the source {source}"
        try:
            report = _report(installation, source, deadline - time.monotonic())
        except RdiError as error:
            into.add(claim, error.message.partition(";")[0])
            continue
        into.add(claim, _doubt(report, f"`redis-di verify {installation.name} --source {source}`"))
        if report["status"] == "cancelled":  # also by Ctrl-C, which is meant for all sources
            deadline = 0


def _report(installation: Installation, source: str, seconds: float) -> Json:
    def show(report: Json) -> None:
        installation.console.progress(
            f"{source}: {report['rows']:,} of about {report['expected_rows']:,} rows"
        )

    return verification.verify(installation.api, installation.name, {"source": source}, seconds, show)


def _doubt(report: Json, command: str) -> str | None:
    if count := report["differences"]:
        places = counted(count, "places")
        return f"it differs in {places}; {command} shows where, and --repair mends it"
    if report["status"] != "equal":
        cause = "it was cut short" if report["status"] == "cancelled" else "not every table could be compared"
        return f"{cause}, with no difference in {report['rows']:,} rows; {command} compares all"
    if any(each["left_out"] for each in report["tables"].values()):
        return f"no difference in {report['rows']:,} rows, but a part was left out; {command} says which"
    return None
