from hypothesis import given
from hypothesis import strategies as st

from rdi.service.explain.key_values import Slot, readings, spell

A, B = Slot("a"), Slot("b")
TEXT = st.text("x:", max_size=4)


@given(TEXT, TEXT, st.sampled_from([("k:", A, ":", B), (A, B, ":"), (A, ":x:", B, "x")]))
def test_the_readings_of_a_key_are_the_values_that_spell_it(a, b, template):
    key = spell(template, {"a": a, "b": b})
    found = readings(template, key)
    assert {"a": a, "b": b} in found
    assert {spell(template, each) for each in found} == {key}


def test_computed_parts_name_no_column():
    assert readings((Slot(None), ":", A), "x:y:z") == [{"a": "y:z"}, {"a": "z"}]
    assert readings(("k:", Slot(None)), "j:1") == []


def test_a_key_that_can_be_cut_in_too_many_ways_stands_for_any_row():
    template = tuple(part for name in "abcdefgh" for part in (Slot(name), ":"))
    assert readings(template, ":" * 500) == [{}]
    assert readings(template, ":" * 500 + "x") == []
