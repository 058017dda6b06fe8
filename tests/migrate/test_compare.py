"""A migration says that the target equals a source only if all of it was compared."""

from unittest.mock import Mock

from migrate.steps.compare import compare
from migrate.steps.verify import Verification
from rdi.client.api import Client
from rdi.client.connection import Connection
from tests.support.proof import catch_up
from tests.transform.harness import job, write

EQUAL = "the target equals the source pg"


def test_each_doubt_is_named(service, pipeline, postgres, target, rdi_db):
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    sources = {"pg": postgres.source(), "app": {"type": "external"}}

    def deploy(output):
        pipeline.configure(job(output, server_name="pg"), sources=sources)
        service.deploy(pipeline)
        catch_up(service, source="pg")

    def compared(seconds=30):
        found = Verification()
        with Client(Connection(service.url, "default", rdi_db.password or "")) as api:
            installation = Mock(api=api)
            installation.name = "default"
            installation.state().pipeline = {"config": {"sources": sources}}
            compare(installation, seconds, found)
        assert found.unverified.pop().startswith("the target equals the source app: ")
        return found.verified + found.unverified

    deploy(write())
    assert compared() == [EQUAL]
    assert compared(1e-9)[0].startswith(f"{EQUAL}: it was cut short")
    target.client.delete("t:id:1")
    assert compared()[0].startswith(f"{EQUAL}: it differs in 1 ")
    deploy(write(expire=1000))
    target.client.delete("t:id:1")
    assert "a part was left out" in compared()[0]
