"""The jobs that are measured. Both contenders take the same blocks."""

from typing import NamedTuple

from scripts.bench.workload import KEY_PREFIX, is_cancelled

BATCH_SIZE = 2000
KEY = {"language": "jmespath", "expression": f"concat(['{KEY_PREFIX}', id])"}


class Scenario(NamedTuple):
    title: str
    transform: list
    drops_cancelled: bool = False

    def expected_keys(self, events):
        kept = (n for n in range(1, events + 1) if not (self.drops_cancelled and is_cancelled(n)))
        return {f"{KEY_PREFIX}{order_id}" for order_id in kept}


def _blocks(language, keep, full_name, country_code):
    fields = [
        {"field": "full_name", "language": language, "expression": full_name},
        {"field": "country_code", "language": language, "expression": country_code},
    ]
    return [
        {"uses": "filter", "with": {"language": language, "expression": keep}},
        {"uses": "add_field", "with": {"fields": fields}},
        {"uses": "rename_field", "with": {"from_field": "email", "to_field": "contact"}},
        {"uses": "remove_field", "with": {"field": "internal_note"}},
    ]


SCENARIOS = {
    "plain": Scenario("Plain hashes", []),
    "jmespath": Scenario(
        "JMESPath job",
        _blocks(
            "jmespath", "status != 'cancelled'", "concat([first_name, ' ', last_name])", "upper(country)"
        ),
        drops_cancelled=True,
    ),
    "sql": Scenario(
        "SQL job",
        _blocks("sql", "status <> 'cancelled'", "first_name || ' ' || last_name", "UPPER(country)"),
        drops_cancelled=True,
    ),
}
