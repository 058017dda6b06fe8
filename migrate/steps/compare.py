"""Compares the target with the sources, once the migration is done. Only OpenRDI's service can.

A difference undoes nothing: it may be older than the migration, and going back would not mend it.
"""

import time

from migrate.remote.installation import Installation
from migrate.steps.verify import Verification
from rdi.client import verification
from rdi.client.replies import Json
from rdi.errors import RdiError


def compare(installation: Installation, seconds: float, into: Verification) -> None:
    if not (seconds and installation.api.is_openrdi()):
        return
    installation.console.step("compare", "Comparing the target with the sources")
    deadline = time.monotonic() + seconds
    try:
        for name, source in (installation.state().pipeline["config"].get("sources") or {}).items():
            if source.get("active") is not False:
                into.add(f"the target equals the source {name}", _doubt(installation, name, deadline))
    except RdiError as error:
        into.add("the target equals the sources", error.message)
    except KeyboardInterrupt:
        into.add("the target equals the sources", "interrupted")


def _doubt(installation: Installation, source: str, deadline: float) -> str | None:
    def show(report: Json) -> None:
        installation.console.progress(
            f"{source}: {report['rows']:,} of about {report['expected_rows']:,} rows"
        )

    name, command = installation.name, f"`redis-di verify {installation.name} --source {source}`"
    try:
        report = verification.verify(
            installation.api, name, {"source": source}, deadline - time.monotonic(), show
        )
    except RdiError as error:
        return error.message.partition(";")[0]
    if report["differences"]:
        return (
            f"it differs in {report['differences']:,} places; {command} shows them, and --repair mends them"
        )
    if report["status"] != "equal":
        cause = "the time ran out" if report["status"] == "cancelled" else "not every table could be compared"
        return f"{cause}, with no difference in {report['rows']:,} rows; {command} compares all"
    return None
