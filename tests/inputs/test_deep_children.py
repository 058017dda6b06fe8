"""A nested row that only just fits RedisJSON's limit must not make its parent too deep to be written."""

import contextlib
import json

import pytest

from tests.transform.harness import UNSENT, Bench, create, delete, job, nest, update, write


@pytest.mark.parametrize("lua", [False, True])
@pytest.mark.parametrize("depth", [124, 125])
def test_a_deep_child_hurts_only_itself(tmp_path, rdi_db, json_target, depth, lua):
    deep = json.loads('{"a":' * depth + "1" + "}" * depth)
    with contextlib.closing(Bench(tmp_path, rdi_db, json_target)) as bench:
        bench.configure(job(write("json")), nest(), lua=lua)
        bench.apply(create({"id": 1, "n": 1, "text": "x"}), create({"id": 1, "t_id": 1, "a": deep}, "line"))
        bench.faults.clear()
        bench.apply(update(None, {"id": 1, "n": 2, "text": UNSENT}), create({"id": 2, "t_id": 1}, "line"))
        parent = bench.apply(delete({"id": 1, "n": 2}), create({"id": 1, "n": 3}))["t:id:1"]
        assert (parent["n"], bench.faults) == (3, [])
