"""The names of one pipeline's keys in the RDI database. docs/internals/architecture.md describes each."""

import re
from dataclasses import dataclass

from rdi.transform.outputs.locator import BOOKKEEPING_PREFIX

FORMAT_VERSION = 2
GROUP = "openrdi"
HASH_TAGS = "openrdi:hash-tags"
PIPELINES = "openrdi:pipelines"
DELETIONS = "openrdi:deletions"


def glob_escape(text: str) -> str:
    return re.sub(r"([\\*?\[\]])", r"\\\1", text)


def is_text(name: str) -> bool:
    """Whether a name that was decoded with `surrogateescape` is UTF-8."""
    return not re.search("[\udc80-\udcff]", name)


class _OwnKey:
    """An attribute of Keys that gives `name` under the pipeline's or the source's prefix."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, keys: "Keys", _: type) -> str:
        return keys.own_prefix + self._name


@dataclass(frozen=True)
class Keys:
    tag: str
    scope: str = ""

    state = _OwnKey("state")
    meta = _OwnKey("meta")
    lease = _OwnKey("lease")
    key_shapes = _OwnKey("key-shapes")
    due = _OwnKey("due")  # how many entries each stream should hold; a shorter one has lost some
    surplus = _OwnKey("surplus")  # how many more rows than entries each stream holds
    dlq_sizes = _OwnKey("dlq-sizes")
    rejected_rows = _OwnKey("rejected-rows")  # by stream: the fingerprints of their keys
    conditions = _OwnKey("conditions")
    tables = _OwnKey("tables")  # those that the processor has seen, with their outputs' recipes
    inherited = _OwnKey("inherited")  # the streams of format 1, until their tables' keys are on record
    losses = _OwnKey("losses")  # what the witness has found, for the processor to act on
    markers = _OwnKey("markers")  # what each target's markers must hold at least
    requests = _OwnKey("requests")  # a source's
    sweeps = _OwnKey("sweeps")  # the streams whose table has keys that are being removed
    verification = _OwnKey("verification")  # the latest one, and each table's last result
    tallies = _OwnKey("tallies")  # what the latest verification has found
    news = _OwnKey("news")  # a stream that wakes the reader when a table's stream is created

    def of_source(self, source: str) -> "Keys":
        """Returns the keys of a source's collector, which has its own `meta`, `lease` and `state`."""
        return Keys(self.tag, f"source:{source}:")

    @property
    def own_prefix(self) -> str:
        return f"openrdi:{{{self.tag}}}:{self.scope}"

    @property
    def fence_prefix(self) -> str:
        """The prefix of the pipeline's fence keys, which are in the targets."""
        return f"{BOOKKEEPING_PREFIX}fence:{self.tag}:"

    @property
    def stream_prefix(self) -> str:
        return f"data:{{{self.tag}}}:"

    @property
    def stream_pattern(self) -> str:
        return glob_escape(self.stream_prefix) + "*"

    def counters(self, stream: str) -> str:
        return f"{self.own_prefix}counters:{stream.removeprefix(self.stream_prefix)}"

    def passed(self, barrier_id: str) -> str:
        return f"{self.own_prefix}passed:{barrier_id}"

    def fetched(self, table: str) -> str:
        """A source's stream of the fetches that it has served, while the table is being verified."""
        return f"{self.own_prefix}fetched:{table}"

    @staticmethod
    def dlq(stream: str) -> str:
        return f"dlq:{stream}"
