"""With no Oracle or SQL Server at hand, their real connectors judge the properties and try to connect."""

import socket
import sys
from contextlib import closing

import msgspec
import pytest
import trustme

from rdi.collector.cycles import Outage
from rdi.collector.debezium.engine import Engine
from rdi.collector.debezium.upstream import connector_for
from rdi.errors import ConfigurationError
from rdi.pipeline.sources import Source
from tests.debezium.bridged import QUICK_JAVA
from tests.support.processes import Process

pytestmark = pytest.mark.sources

PASSWORD = "s3cret;pa$$"
TABLES = {
    "shop.order$items": {"columns": ["qty", "a,b"], "keys": ["line"], "snapshot_sql": "SELECT *\nFROM x"},
    "people": None,
}
# Asks the connector's own configuration class what it makes of the properties.
ASK = """
import json, os, pathlib, sys
from jpype import JClass
from rdi.collector.debezium import jvm
jvm.start(pathlib.Path(sys.argv[1]), [], "error")
Id = JClass("io.debezium.relational.TableId")
for properties in json.loads(os.environ["PROPERTIES"]):
    given = JClass("java.util.Properties")()
    given.putAll(properties)
    given = JClass("io.debezium.config.Configuration").from_(given)
    config = JClass(properties["connector.class"] + "Config")(given)
    takes = config.getColumnFilter().matches
    fold = str.upper if "oracle" in properties["connector.class"] else str
    names = [fold(each).split(".") for each in ("shop.order$items", "shop.order", "shop.people", "hr.people")]
    allows = config.getTableFilters().dataCollectionFilter().isIncluded
    columns = [(*each, fold(name)) for each in (names[0], names[2]) for name in ("qty", "a,b", "line", "a")]
    editor = JClass("io.debezium.relational.Table").editor().tableId(Id("DB", *names[0]))
    for name in ("qty", "line"):
        editor.addColumn(JClass("io.debezium.relational.Column").editor().name(fold(name)).create())
    keys = config.getKeyMapper().getKeyKolumns(editor.create()) if config.getKeyMapper() else []
    print(json.dumps({
        "tables": [".".join(each).lower() for each in names if allows(Id("DB", *each))],
        "columns": [".".join(each[1:]).lower() for each in columns if takes("DB", *each)],
        "keys": [str(each.name()).lower() for each in keys],
        "query": str(config.getSnapshotSelectOverridesByTable().get(Id(None, *names[0]))),
    }), flush=True)
os._exit(0)
"""


@pytest.fixture
def closed_port():
    """Bound, so nothing else can listen on it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def described(kind, port, settings=None, java_options=QUICK_JAVA, **more):
    connection = {"type": kind, "host": "127.0.0.1", "port": port, "database": "DB"}
    return {
        "connection": connection | {"user": "c##rdi", "password": PASSWORD},
        "advanced": {"source": settings or {}, "java_options": java_options},
    } | more


def connector(*arguments, **more):
    return connector_for("db", Source.model_validate(described(*arguments, **more)))


def start(connector):
    with closing(Engine(connector, None, "")) as engine:
        engine.next_batch()


def test_the_connectors_read_the_selection_as_it_is_meant(closed_port, tmp_path):
    properties = [
        connector(kind, closed_port, schemas=["shop"], tables=tables).properties
        for tables in (TABLES, {})
        for kind in ("oracle", "sqlserver")
    ]
    env = {"PROPERTIES": msgspec.json.encode(properties).decode()}
    with Process([sys.executable, "-c", ASK, tmp_path], tmp_path / "log", env) as asking:
        asking.require_success()
    answers = [msgspec.json.decode(line) for line in asking.log.splitlines() if line.startswith("{")]
    columns = ["order$items.qty", "order$items.a,b", "order$items.line"]
    columns += ["people.qty", "people.a,b", "people.line", "people.a"]
    listed = {"tables": ["shop.order$items", "shop.people"], "columns": columns, "keys": ["line"]}
    assert answers[:2] == 2 * [listed | {"query": "SELECT *\nFROM x"}]
    assert [each["tables"] for each in answers[2:]] == 2 * [["shop.order$items", "shop.order", "shop.people"]]


def test_sql_server_gets_as_far_as_a_refused_connection(closed_port, pipeline):
    settings = {"database.encrypt": True, "database.loginTimeout": 1}
    source = described("sqlserver", closed_port, settings, schemas=["shop"], tables=TABLES)
    pipeline.configure(sources={"db": source | {"logging": {"level": "trace"}}})
    run = pipeline.start()
    run.wait_for_log("trying again, nothing is lost", 60)
    (outage,) = (line for line in run.log.splitlines() if "trying again, nothing is lost" in line)
    assert f"port {closed_port}" in outage and "Connection refused" in outage
    assert PASSWORD not in run.log
    assert run.stop() == 0


@pytest.mark.parametrize("with_tls", [False, True])
def test_oracle_gets_as_far_as_a_refused_connection(closed_port, with_tls, tmp_path, caplog):
    settings = {"database.pdb.name": "PDB1", "lob.enabled": True}
    if with_tls:
        trustme.CA().cert_pem.write_to_path(tmp_path / "ca")
        settings["database.sslrootcert"] = str(tmp_path / "ca")
    with pytest.raises(Outage, match=r"Unable to connect.*Connection refused"):
        start(connector("oracle", closed_port, settings, schemas=["shop"], tables=TABLES))
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(
    ("kind", "settings", "java_options", "told"),
    [
        ("oracle", {"decimal.handling.mode": "guess"}, QUICK_JAVA, "decimal.handling.mode"),
        ("sqlserver", {"snapshot.isolation.mode": "none"}, QUICK_JAVA, "snapshot.isolation.mode"),
        ("oracle", {}, "-XX:NoSuchOption", "check advanced.java_options"),
    ],
)
def test_what_debezium_or_java_refuses_is_not_retried(closed_port, kind, settings, java_options, told):
    with pytest.raises(ConfigurationError, match=told):
        start(connector(kind, closed_port, settings, java_options))
