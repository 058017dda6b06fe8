"""A pipeline's desired state. A service stores it in the RDI database; `run` keeps it in memory."""

from typing import Literal

import msgspec

from rdi.pipeline.document import Document
from rdi.pipeline.secrets.references import references_in
from rdi.store.target.record.kept import Kept


class Teardown(msgspec.Struct, frozen=True):
    """State to remove, once the processes that use it have stopped."""

    kind: Literal["reset", "remove", "delete"]
    source: str | None  # None for the whole pipeline
    document: Document | None = None  # says how to reach a source that is no longer deployed
    leave_slots: bool = False  # the user has given up on a server that is down
    is_forced: bool = False  # of a reset: it also removes the keys whose removal waits
    predates_offers: bool = True  # as in Record, of `document`
    purges: bool = False  # of a delete: it also removes what the pipeline wrote


class DeployOptions(msgspec.Struct, frozen=True):
    """As in Deployment. The flags hold until the next deploy. `recopies` restarts no process."""

    recopies: bool = True
    keeps_old_keys: bool = False
    kept: dict[str, Kept] = {}


class Record(msgspec.Struct, frozen=True):
    document: Document
    active: bool
    teardowns: tuple[Teardown, ...] = msgspec.field(default=(), name="chores")  # its stored name
    version: int = 0  # rises with each change, so a change that the RDI database lost is noticed
    is_outdated: bool = False  # the latest change was lost, and no service had a copy to store again
    # Release 0.1.0 let a pipeline refer to any variable, and only its records lack this member.
    predates_offers: bool = True
    options: DeployOptions = DeployOptions()

    @property
    def deletion(self) -> Teardown | None:
        return next((teardown for teardown in self.teardowns if teardown.kind == "delete"), None)

    @property
    def is_deleted(self) -> bool:
        return self.deletion is not None

    def is_from_before_offers(self, document: Document) -> bool:
        """Whether a document may keep the variables that it refers to, though they are not offered."""
        earlier = [each.document for each in self.teardowns if each.predates_offers and each.document]
        earlier += [self.document] if self.predates_offers else []
        return any({*references_in(document)} <= {*references_in(each)} for each in earlier)
