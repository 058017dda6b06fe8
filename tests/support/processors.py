"""Marks that choose a test's processors. Each Flink run starts a cluster, so only key tests ask for one."""

import pytest

FLINK = pytest.param("flink", marks=[pytest.mark.flink, pytest.mark.timeout(400)])

both_processors = pytest.mark.parametrize("processor", ["classic", FLINK])
