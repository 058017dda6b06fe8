"""A pipeline's status, as the API and the metrics report it."""

from dataclasses import dataclass, field
from datetime import datetime

from rdi.errors import Trouble
from rdi.pipeline.document import Document
from rdi.pipeline.model import Pipeline
from rdi.report import Report
from rdi.store.streams.keys import Keys
from rdi.supervisor.monitors.lag import Watermarks
from rdi.supervisor.monitors.traffic import Traffic
from rdi.supervisor.processes.components import Component
from rdi.supervisor.processes.supervisor import Supervised
from rdi.supervisor.record import DeployOptions


@dataclass(frozen=True)
class ComponentView:
    name: str
    type: str
    status: str
    source: str | None
    troubles: list[Trouble]
    report: Report
    restarts: int
    has_failed: bool = False  # its process last ended with an error of its own


@dataclass(frozen=True)
class View:
    name: str
    active: bool
    document: Document = field(repr=False)
    keys: Keys
    pipeline: Pipeline | None
    status: str
    changed_at: datetime
    current: bool  # the last change is in force, or has failed
    errors: list[tuple[str, Trouble]]
    components: list[ComponentView]
    warnings: list[Trouble]  # wrong, but no reason to stop the pipeline
    watermarks: Watermarks
    traffic: Traffic
    options: DeployOptions
    record_id: str


def component_view(
    name: str, component: Component, is_desired: bool, member: Supervised | None, stall: Trouble | None
) -> ComponentView:
    troubles: list[Trouble] = []
    if member is None:
        status = "starting" if is_desired else "stopped"
    elif not is_desired:
        status = "stopping"
    elif member.is_stopping or member.component.fingerprint != component.fingerprint:
        status = "updating"
    else:
        troubles = [each for each in (member.failure, *member.report.troubles) if each]
        if stall and not troubles:  # a trouble says more than the stall that it causes
            troubles = [stall]
        status = "error" if troubles else "started" if member.report.phase == "running" else "starting"
    report, restarts = (member.report, member.restarts) if member else (Report(), 0)
    has_failed = bool(member and member.error_status)
    return ComponentView(
        name, component.type, status, component.source, troubles, report, restarts, has_failed
    )


def overall_status(
    components: list[ComponentView], has_errors: bool, is_handing_over: bool
) -> tuple[str, bool]:
    """The status, and whether it is current."""
    statuses = {component.status for component in components}
    changing = next((each for each in ("updating", "starting", "stopping") if each in statuses), None)
    if has_errors:
        return "error", changing is None
    if changing:
        is_update = is_handing_over or (changing == "stopping" and "started" in statuses)
        return "updating" if is_update else changing, False
    return "started" if "started" in statuses else "stopped", True
