import os

import pytest


@pytest.fixture
def rounds():
    """How many inputs a fuzz test makes. Set FUZZ_ROUNDS for a longer run."""
    return int(os.environ.get("FUZZ_ROUNDS", 300))
