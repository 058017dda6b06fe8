"""A pipeline's streams in the RDI database, through plain Redis commands."""

from typing import Any, NamedTuple

from rdi.errors import ConfigurationError
from rdi.pipeline.names import DEFAULT_PIPELINE
from rdi.store.keys import Keys, glob_escape

EntryId = tuple[int, int]


class Stream(NamedTuple):
    length: int
    last_id: EntryId  # of the last entry ever added
    first_id: EntryId | None  # of the oldest that is still there


def _entry_id(text: str) -> EntryId:
    milliseconds, sequence = text.split("-")
    return int(milliseconds), int(sequence)


def scan(client: Any, pattern: str) -> list[str]:
    """To cursor 0, past any page that is empty."""
    return sorted(set(client.scan_iter(pattern, count=1000, _type="stream")))


def find_tag(client: Any, pipeline: str) -> str:
    if pipeline == DEFAULT_PIPELINE:
        return "rdi"
    # No pipeline's name has an underscore, so this prefix is this pipeline's alone.
    names = scan(client, glob_escape(f"data:{{{pipeline}_") + "*}:*")
    tags = sorted({name.partition("{")[2].partition("}")[0] for name in names})
    if len(tags) != 1:
        found = f"streams under the hash tags {', '.join(tags)}" if tags else "no streams"
        raise ConfigurationError(
            f"the RDI database has {found} for the pipeline {pipeline}", "check --rdi-url, or pass --hash-tag"
        )
    return tags[0]


class Streams:
    def __init__(self, client: Any, tag: str) -> None:
        self._client = client
        self.tag = tag
        self._keys = Keys(tag)

    def inputs(self) -> dict[str, Stream]:
        """By name, without the prefix."""
        return self._look(self._keys.stream_prefix)

    def dlqs(self) -> dict[str, Stream]:
        found = self._look(self._keys.dlq(self._keys.stream_prefix))
        return found | self._look(f"dlq:{{data:{self.tag}:")  # as some versions of RDI name them

    def _look(self, prefix: str) -> dict[str, Stream]:
        names = scan(self._client, glob_escape(prefix) + "*")
        requests = self._client.pipeline(transaction=False)
        for name in names:
            requests.xlen(name).xinfo_stream(name)
        replies = requests.execute()
        return {
            name.removeprefix(prefix).removesuffix("}" if prefix.startswith("dlq:{") else ""): Stream(
                length,
                _entry_id(info["last-generated-id"]),
                _entry_id(info["first-entry"][0]) if info["first-entry"] else None,
            )
            for name, length, info in zip(names, replies[::2], replies[1::2], strict=True)
        }
