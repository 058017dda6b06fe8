"""Runs a collection's records through its job, and rejects those that lack fields that the job needs."""

from rdi.pipeline import jobs
from rdi.pipeline.sources import Source
from rdi.transform.batch import FILTERED, Fault, Prepared
from rdi.transform.blocks import standard
from rdi.transform.blocks.evaluation import Evaluator
from rdi.transform.documents.changes import ID
from rdi.transform.documents.data_types import (
    PRE_IMAGES,
    DocumentChild,
    DocumentHash,
    DocumentMerge,
    DocumentReplace,
)
from rdi.transform.documents.edits import WHOLE_DOCUMENTS
from rdi.transform.documents.footprint import in_row, reads_only_id
from rdi.transform.events.decoder import Record, change_of
from rdi.transform.expressions.base import name_in
from rdi.transform.outputs.output import Output
from rdi.transform.plan import Fresh, Plan
from rdi.transform.tables import Table
from rdi.transform.values import UNAVAILABLE, UNAVAILABLE_REASON, Row, to_json

_NO_PRE_IMAGE = f"needs the old document, which the event lacks: {PRE_IMAGES}"


def looks_up(source: Source) -> bool:
    """Whether the connector fetches each updated document. An external one must be declared to."""
    settings = source.advanced.source
    mode = settings.get("capture.mode", "" if source.type == "external" else "update_full")
    return (
        "update_full" in str(mode).lower() and settings.get("capture.mode.full.update.type") != "post_image"
    )


class DocumentPlan(Plan):
    def __init__(
        self, table: Table, job: str, full_rows: bool, steps: list[standard.Block], outputs: list[Output],
        looks_up: bool,
    ) -> None:  # fmt: skip
        """With `looks_up`, an update comes without its document only if that has since been deleted."""
        super().__init__(table, job, full_rows, steps, outputs, is_external=False)
        self._decimals = None  # a document's types already mark its decimals
        self._looks_up = looks_up
        self.claims = [
            each.data_type.claim
            for each in outputs
            if isinstance(each.data_type, DocumentHash | DocumentMerge | DocumentChild)
        ]
        reads = {path for output in outputs if not output.appends for path in output.locator.reads}
        columns = self._dependencies.columns(self._dependencies.fields(reads))
        # The fields whose change moves a document in the target; None when any may.
        self._moving_fields = None if columns is None else columns - {ID}
        steps_carry_edits = all(map(self._carries_edits, steps))
        self.takes_partial_updates = steps_carry_edits and all(map(self._stores_edits, outputs))
        self._overwritten = {
            path[0]
            for step in steps
            if isinstance(step, standard.SetField) and (path := in_row(step.path, full_rows))
        }

    def need_for_pre_images(self) -> str | None:
        """Returns why the job would reject or misread some changes without pre-images, or None."""
        subject = f"job {self.job}" if self.job else "the default job"
        if self.destination_columns is None or self.destination_columns - {ID}:
            return f"{subject} places the documents of {self.table} by {_listing(self.destination_columns)}"
        if any(claim.is_shared and not claim.footprint.is_fixed for claim in self.claims):
            return f"{subject} writes all fields of {self.table} to keys that other outputs may write to"
        reads = self._dependencies.fields({("after",)}).union(
            *(step.reads for step in self.blocks if isinstance(step, standard.Filter | standard.SetField))
        )
        if self._full_rows and any(
            path[:1] == ("before",) and path[1:2] not in ((), (ID,)) for path in reads
        ):
            return f"{subject} reads the `before` of {self.table}"
        return None

    def _carries_edits(self, step: standard.Block) -> bool:
        match step:
            case standard.RemoveField():
                return self._is_top_level(step.path)
            case standard.RenameField():
                return self._is_top_level(step.source) and self._is_top_level(step.path)
            case standard.SetField() if in_row(step.path, self._full_rows) == ():
                return False
            case standard.SetField() | standard.Filter():
                return reads_only_id(step.reads, self._full_rows)
        return False

    def _is_top_level(self, path: tuple[str, ...]) -> bool:
        return len(in_row(path, self._full_rows) or ()) == 1

    def _stores_edits(self, output: Output) -> bool:
        expire = output.spec.expire
        reads = Evaluator.of(expire).reads if isinstance(expire, jobs.Expr) else frozenset()
        return isinstance(output.data_type, DocumentHash | DocumentReplace | DocumentMerge) and reads_only_id(
            self._dependencies.fields(output.locator.reads | reads), self._full_rows
        )

    async def apply(self, records: list[Record], into: Prepared, fresh: Fresh) -> None:
        self._mark_overtaken(records)
        usable = []
        for record in records:
            change = change_of(record)
            if record.key_only and record.before:
                record.before = dict.fromkeys(self.destination_columns or (), UNAVAILABLE) | record.before
            if not change.is_partial or (self.takes_partial_updates and not self._overwritten & change.held):
                usable.append(record)
            elif change.is_overtaken and not self.is_archive:
                into.outcomes[record.entry] = FILTERED
            else:
                reason = f"the update has only the changed fields, and the job needs more: {WHOLE_DOCUMENTS}"
                into.faults[record.entry] = Fault(self.job, "transform", reason)
        await super().apply(usable, into, fresh)
        for record in usable:
            if fault := into.faults.get(record.entry):
                fault.reason = fault.reason.replace(UNAVAILABLE_REASON, _NO_PRE_IMAGE)

    def _mark_overtaken(self, records: list[Record]) -> None:
        deleted_later = set()
        for record in reversed(records):
            if record.op == "d":
                deleted_later.add(to_json(record.key))
            elif (change := change_of(record)).is_partial:
                change.is_overtaken = self._looks_up or to_json(record.key) in deleted_later

    def _needs_shadow(self, record: Record) -> bool:
        if record.op != "u":
            return super()._needs_shadow(record)
        before, after = record.before or {}, record.after or {}
        fields = change_of(record).held if self.destination_columns is None else self.destination_columns
        return any(repr(_field(before, name)) != repr(_field(after, name)) for name in fields)

    async def _transform(self, records: list[Record], excluded: set[int]) -> list[Record]:
        lost = {each.entry for each in records if not each.is_shadow and self._lacks_old_destination(each)}
        records = await super()._transform(records, excluded)
        for record in records:
            if record.entry in lost:
                fields = _listing(self._moving_fields)
                record.failure = "transform", f"the job places documents by {fields}, and so {_NO_PRE_IMAGE}"
        return records

    def _lacks_old_destination(self, record: Record) -> bool:
        if record.op == "d":
            return record.key_only and self.destination_columns is None
        if record.op != "u" or record.before or self._moving_fields == set():
            return False
        changed = change_of(record).changed
        if changed is None or self._moving_fields is None:
            return True
        return any(name_in(changed, name) in changed for name in self._moving_fields)


def _field(document: Row, name: str) -> object:
    return document.get(name_in(document, name))


def _listing(fields: set[str] | None) -> str:
    return "all their fields" if fields is None else ", ".join(sorted(fields - {ID}))
