"""The rows that mariadb.sql leaves, under their default keys."""

from tests.data.debezium.spelling import binary, bits, by_id, days, duration, microseconds, milliseconds

# Each column's value in rows 1 and 2 of all_types.
_COLUMNS = {
    "c_tinyint": (127, -128),
    "c_tinyint_u": (255, 0),
    "c_smallint": (32767, -32768),
    "c_mediumint": (8388607, -8388608),
    "c_int": (2147483647, -2147483648),
    "c_int_u": (4294967295, 0),
    "c_bigint": (9007199254740993, -9223372036854775808),
    "c_bigint_u": ("18446744073709551615", "0"),
    "c_dec_scale": ("1234567890123456.7800", "-0.0001"),
    "c_dec_int": ("42", "0"),
    "c_float": (1.1, -3.4e38),
    "c_double": (0.1, 1e300),
    "c_bool": (1, 0),
    "c_bit1": (True, False),
    "c_bit12": (bits("101000000011", 2), bits("0", 2)),
    "c_date": (days("2024-02-29"), days("1969-12-31")),
    "c_time": (microseconds("1970-01-01 13:14:15.123456"), -duration(hours=838, minutes=59, seconds=59)),
    "c_year": (2024, 1901),
    "c_datetime": (milliseconds("2024-02-29 13:14:15"), milliseconds("1900-01-01 00:00:00")),
    "c_datetime6": (microseconds("2024-02-29 13:14:15.123456"), microseconds("1969-12-31 23:59:59.999999")),
    "c_timestamp": ("2024-02-29T13:14:15.123456Z", "1970-01-01T00:00:01Z"),
    "c_json": ('{"b": 1,  "a": {"n": null, "s": "é"}}', "[]"),
    "c_binary": (binary(b"\x00\xff\x00\x00"), binary(bytes(4))),
    "c_varbinary": (binary(b"\x00\xff\x10\xfe"), ""),
    "c_blob": (binary(b"\x00\xff\x10\xfe"), ""),
    "c_enum": ("happy", "sad"),
    "c_set": ("a,c", ""),
    "c_char": ("ab", ""),
    "c_varchar": ("Zoë 日本語 😀", ""),
    "c_text": ('line1\nline2\t"q" \\ end', ""),
    "c_latin1": ("café", ""),
}
_FIRST, _SECOND = ({name: values[row] for name, values in _COLUMNS.items()} for row in (0, 1))
_NULLS = dict.fromkeys(_COLUMNS)

ROWS = {
    **by_id(
        "all_types",
        _FIRST | {"id": 1, "c_int": 1},
        _SECOND | {"id": 2},
        _NULLS | {"id": 3},
        _FIRST | {"id": 101, "c_text": None, "c_json": None, "c_dec_scale": None},
        _NULLS | {"id": 103},
        # Debezium sends zero dates as null, but a zero timestamp from the binlog as the epoch.
        _NULLS | {"id": 4},
        _NULLS | {"id": 104, "c_timestamp": "1970-01-01T00:00:00.000000Z"},
    ),
    "composite_key:id:1:region:eu": {"region": "eu", "id": 1, "val": "a2"},
    "composite_key:id:2:region:apac": {"region": "apac", "id": 2, "val": "c"},
    **by_id("parent", {"id": 1, "name": "one", "note": None}, {"id": 30, "name": "three", "note": "n3"}),
    # MariaDB logs no cascaded deletes, so no event tells that 11 and 12 are gone.
    **by_id(
        "child",
        {"id": 11, "parent_id": 2, "qty": 6},
        {"id": 12, "parent_id": 2, "qty": 7},
        {"id": 13, "parent_id": 1, "qty": 8},
    ),
    **by_id("big_value", {"id": 1, "n": 1, "big_text": "t" * 2500}),
    **by_id(
        "with_default",
        {"id": 1, "status": "new", "n": 7},
        {"id": 2, "status": None, "n": None},
        {"id": 3, "status": None, "n": None},
    ),
    **by_id("to_truncate", {"id": 999}),
}


def _still_in_bytes(row):
    if row.get("c_bigint_u") is None:
        return row
    number = int(row["c_bigint_u"])
    return row | {"c_bigint_u": binary(number.to_bytes(number.bit_length() // 8 + 1))}


# An unsigned bigint is sent as a decimal in bytes, which only the schema reveals.
ROWS_WITHOUT_SCHEMAS = {key: _still_in_bytes(row) for key, row in ROWS.items()}
