"""The rows that postgres.sql leaves, under their default keys."""

from tests.data.debezium.spelling import (
    binary,
    bits,
    by_id,
    days,
    duration,
    microseconds,
    milliseconds,
    point,
)

JSON_COLUMNS = ("c_json", "c_jsonb", "big_jsonb")

# Each column's value in rows 1 and 2 of all_types.
_COLUMNS = {
    "c_smallint": (32767, -32768),
    "c_int": (2147483647, -2147483648),
    "c_bigint": (9007199254740993, -9223372036854775808),
    "c_num_scale": ("1234567890123456.7800", "-0.0001"),
    "c_num_int": ("42", "0"),
    "c_num_free": ("3.14159265358979323846264338", "100"),
    "c_money": ("12.34", "-0.01"),
    "c_real": (1.1, -3.4e38),
    "c_double": (0.1, 1e300),
    "c_bool": (True, False),
    "c_bit1": (True, False),
    "c_bit12": (bits("101000000011", 2), ""),
    "c_varbit": (bits("101", 1), ""),
    "c_date": (days("2024-02-29"), days("1969-12-31")),
    "c_time": (microseconds("1970-01-01 13:14:15.123456"), 0),
    "c_time3": (milliseconds("1970-01-01 13:14:15.123"), milliseconds("1970-01-01 23:59:59.999")),
    "c_timetz": ("11:14:15.123456Z", "00:00:00Z"),
    "c_ts": (microseconds("2024-02-29 13:14:15.123456"), microseconds("1969-12-31 23:59:59.999999")),
    "c_ts3": (milliseconds("2024-02-29 13:14:15.123"), milliseconds("1900-01-01 00:00:00")),
    "c_tstz": ("2024-02-29T11:14:15.123456Z", "1970-01-01T00:00:00.000000Z"),
    "c_interval": (
        duration(days=14 * 365.25 / 12 + 3, hours=4, minutes=5, seconds=6, milliseconds=789),
        duration(days=-1),
    ),
    "c_uuid": ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "00000000-0000-0000-0000-000000000000"),
    "c_json": ('{"b": 1,  "a": [1, null]}', "null"),
    "c_jsonb": ('{"a": {"n": null, "s": "é"}, "b": 1}', "[]"),
    "c_bytea": (binary(b"\x00\xff\x10\xfe"), ""),
    "c_int_arr": ([1, None, 3], []),
    "c_text_arr": (["a", "b,c", None, "ü"], []),
    "c_num_arr": (["1.50", "-2.25"], []),
    "c_enum": ("happy", "sad"),
    "c_char": ("ab   ", "     "),
    "c_varchar": ("Zoë 日本語 😀", ""),
    "c_text": ('line1\nline2\t"q" \\ end', ""),
    "c_inet": ("192.0.2.1/24", "::1"),
    "c_range": ("[1,10)", "empty"),
    "c_point": (point(1.5, 2.5), point(0.0, 0.0)),
    "c_xml": ("<a>1</a>", None),
}
_FIRST, _SECOND = ({name: values[row] for name, values in _COLUMNS.items()} for row in (0, 1))
_NULLS = dict.fromkeys(_COLUMNS)
_NOT_A_NUMBER = _NULLS | {"c_num_scale": "NAN", "c_num_free": "NAN", "c_real": "NaN", "c_double": "NaN"}
_NOT_A_NUMBER |= {"c_ts": 9223372036825200000, "c_tstz": "infinity"}
_INFINITE = _NULLS | {"c_num_free": "POSITIVE_INFINITY", "c_real": "Infinity", "c_double": "-Infinity"}
_INFINITE |= {"c_ts": -9223372036832400000, "c_tstz": "-infinity"}
_TOASTED = {"big_text": "t" * 2500, "big_bytea": binary(b"b" * 2500), "big_jsonb": f'{{"k": "{"j" * 2500}"}}'}

ROWS = {
    **by_id(
        "all_types",
        _FIRST | {"id": 1, "c_int": 1},
        _SECOND | {"id": 2},
        _NULLS | {"id": 3},
        _FIRST | {"id": 101, "c_text": None, "c_jsonb": None, "c_num_scale": None},
        _NULLS | {"id": 103},
        # An infinite date overflows in Debezium, differently in snapshot and stream.
        _NOT_A_NUMBER | {"id": 4, "c_date": -622191234},
        _INFINITE | {"id": 5, "c_date": -625821272},
        _NOT_A_NUMBER | {"id": 104, "c_date": -2147472692},
        _INFINITE | {"id": 105, "c_date": -2147472691},
    ),
    "composite_key:id:1:region:eu": {"region": "eu", "id": 1, "val": "a2"},
    "composite_key:id:2:region:apac": {"region": "apac", "id": 2, "val": "c"},
    **by_id("parent", {"id": 1, "name": "one", "note": None}, {"id": 30, "name": "three", "note": "n3"}),
    **by_id("child_full", {"id": 13, "parent_id": 1, "qty": 8}),
    **by_id("child_default", {"id": 13, "parent_id": 1, "qty": 8}),
    **by_id("toast_default", _TOASTED | {"id": 2, "n": 1}),
    **by_id("toast_full", _TOASTED | {"id": 1, "n": 1}),
    **by_id(
        "with_default",
        {"id": 1, "status": "new", "n": 7},
        {"id": 2, "status": None, "n": None},
        {"id": 3, "status": None, "n": None},
    ),
    **by_id("to_truncate", {"id": 999}),
}
