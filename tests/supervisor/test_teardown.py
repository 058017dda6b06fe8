"""A teardown's steps, with no server."""

from unittest.mock import Mock

import pytest

from rdi.errors import RdiError
from rdi.pipeline.model import Pipeline
from rdi.store.streams.keys import Keys
from rdi.supervisor import targets, teardown
from rdi.supervisor.record import Teardown


@pytest.mark.parametrize(("refusing", "waits"), [("lookups", False), ("target", True)])
def test_a_delete_needs_more_than_reads_only_where_the_pipeline_writes(monkeypatch, refusing, waits):
    def on_target(_pipeline, name, _work, only_reads=False):
        if name == refusing and not only_reads:
            raise RdiError("NOPERM")

    monkeypatch.setattr(targets, "on_target", on_target)
    monkeypatch.setattr(teardown, "forget_sources", Mock())
    monkeypatch.setattr(teardown, "cleanup", cleanup := Mock())
    server = {"connection": {"type": "redis", "host": "127.0.0.1", "port": 1}}
    config = {"sources": {"pg": {"type": "external"}}, "targets": {"target": server, "lookups": server}}
    pipeline = Pipeline.model_validate({"config": config, "jobs": []})
    client = Mock(exists=lambda _: False)
    work = teardown.Work(
        "p", Teardown("delete", None), Keys("p"), "id", client, lambda: pipeline, bool, Mock()
    )

    for step in (work.clean_up_sources, work.remove_keys):
        if waits:
            with pytest.raises(RdiError):
                step()
        else:
            step()
    assert cleanup.remove_pipeline.called != waits
