"""The Lua merge against a plain model, in lupa and in Redis."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from classic.merge import SCRIPT
from classic.merge_preview import merged
from tests.support import contents

NAMES = st.sampled_from(
    [
        "a",
        "b",
        "",
        "a.b",
        "$",
        "*",
        "..",
        "'",
        '"',
        "\\",
        "\n",
        "é",
        "😀",
        "]",
        '"]["',
        "0",
        ":?",
        "a,b",
        "\x7f",
        " ",
    ]
)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.sampled_from([0.1, 1.0, -2.5e-7, 1e300])
    | NAMES
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=8,
)
DOCUMENTS = st.dictionaries(NAMES, VALUES, max_size=5)


def model(stored, patch):
    if not (isinstance(stored, dict) and isinstance(patch, dict)):
        return patch
    return stored | {name: model(stored.get(name), value) for name, value in patch.items()}


def text(value):
    """Tells 1, 1.0 and true apart."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, sort_keys=True)


def test_nulls_are_stored_and_other_values_stay():
    stored = '{"n": 9007199254740993, "e": [], "o": {"a": 1, "b": 2}}'
    assert merged(stored, '{"o": {"a": null}}') == '{"n":9007199254740993,"e":[],"o":{"a":null,"b":2}}'


@pytest.mark.parametrize(
    "name", [" a", "a ", "a  b", "\ta", "\u00a0a", "a'", "''", "a,b", "a.b", "*", "\\a", "@", "?(a)"]
)
def test_an_awkward_name_changes_only_its_own_member(json_target, name):
    stored = {"a": {"x": 1}, "a b": 1, name: {"x": 2}}
    for patch in (stored, {name: {"y": None}}):
        json_target.client.eval(SCRIPT.source, 1, "k", text(patch))
    assert contents.dump(json_target.client) == {"k": stored | {name: {"x": 2, "y": None}}}


@settings(max_examples=200)
@given(stored=st.none() | DOCUMENTS, patch=DOCUMENTS)
def test_in_lupa(stored, patch):
    result = merged(None if stored is None else json.dumps(stored), json.dumps(patch))
    assert text(json.loads(result)) == text(model(stored, patch))


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(patches=st.lists(DOCUMENTS, min_size=1, max_size=3))
def test_in_redis(json_target, patches):
    client, expected = json_target.client, None
    client.delete("k")
    for patch in patches:
        client.eval(SCRIPT.source, 1, "k", text(patch))
        expected = model(expected, patch)
    assert text(contents.dump(client)["k"]) == text(expected)
