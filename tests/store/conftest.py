import pytest

from tests.store.harness import QUICK, Store


@pytest.fixture
async def store(tmp_path, rdi_db, target):
    with Store(tmp_path, rdi_db, target) as store:
        store.configure(**QUICK)
        yield store
