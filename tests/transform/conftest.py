import contextlib

import pytest

from tests.transform.harness import Bench


@pytest.fixture
def bench(tmp_path, rdi_db, target):
    with contextlib.closing(Bench(tmp_path, rdi_db, target)) as made:
        yield made


@pytest.fixture
def json_bench(tmp_path, rdi_db, json_target):
    with contextlib.closing(Bench(tmp_path, rdi_db, json_target)) as made:
        yield made
