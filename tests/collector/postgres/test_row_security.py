"""Row security is accepted exactly where it provably hides nothing."""

import pytest

from rdi.collector.postgres import collector
from rdi.collector.tables.browsing import sample
from tests.collector.postgres.items import ITEMS, names
from tests.collector.postgres.surveying import Surveyor, new_login

OPEN = "CREATE POLICY open ON item FOR SELECT USING (true)"
THEIRS = {"publication.name": "theirs"}


@pytest.fixture
def login(postgres):
    postgres.sql(f"""{ITEMS}; ALTER TABLE item ENABLE ROW LEVEL SECURITY; GRANT SELECT ON item TO PUBLIC;
                     CREATE PUBLICATION theirs FOR TABLE item""")
    return new_login(postgres, "REPLICATION")


@pytest.mark.postgres_versions
def test_which_policies_hide_nothing(postgres, login):
    us = f'"{login["user"]}"'
    verdicts = {
        (): False,
        ("USING (true)",): True,
        (f"FOR SELECT TO {us} USING (true)", "USING (id = 1)"): True,
        ("USING (true)", "AS RESTRICTIVE USING (true)", "AS RESTRICTIVE WITH CHECK (false)"): True,
        ("USING (true)", "AS RESTRICTIVE FOR UPDATE USING (false)"): True,
        ("USING (true)", "AS RESTRICTIVE TO pg_monitor USING (false)"): True,
        ("USING (true)", "AS RESTRICTIVE USING (id = 1)"): False,
        ("AS RESTRICTIVE USING (true)",): False,
        ("TO pg_monitor USING (true)",): False,
        ("FOR UPDATE USING (true)",): False,
        ("WITH CHECK (true)",): False,
        ("USING (false)",): False,
        ("USING (NULL)",): False,
        ("USING (true AND id = 1)",): False,
    }
    surveyor = Surveyor(postgres, connection=login, advanced=THEIRS)
    for policies, is_open in verdicts.items():
        made = [f"CREATE POLICY p{number} ON item {policy}" for number, policy in enumerate(policies)]
        postgres.sql(";".join([*(f"DROP POLICY IF EXISTS p{number} ON item" for number in range(3)), *made]))
        with postgres.connect(**login) as reader:
            assert (reader.execute("TABLE item").rowcount == 2) == is_open, policies
        assert bool(surveyor.survey().tables) == is_open, policies


def test_an_open_table_is_sampled_and_copied(postgres, login, pipeline):
    postgres.sql(OPEN)
    source = Surveyor(postgres, connection=login).pipeline.config.sources["pg"]
    with collector.browse("pg", source) as browser:
        assert b"two" in sample(browser, "item", {"id": "2"})[2]
    pipeline.configure(sources={"pg": postgres.source(login, advanced={"source": THEIRS})})
    assert names(pipeline.drain()) == {"item:id:1": "one", "item:id:2": "two"}


@pytest.mark.strain
def test_a_snapshot_query_that_joins_a_table_with_hidden_rows(postgres, login, pipeline):
    postgres.sql(f"""{OPEN}; CREATE TABLE stock AS SELECT 1 AS id; GRANT SELECT ON stock TO PUBLIC;
                     ALTER TABLE stock ENABLE ROW LEVEL SECURITY""")
    tables = {"item": {"snapshot_sql": "SELECT * FROM item JOIN stock USING (id)"}}
    pipeline.configure(sources={"pg": postgres.source(login, tables=tables, advanced={"source": THEIRS})})
    pipeline.start().wait_for_log("public.item waits: row security on stock")
