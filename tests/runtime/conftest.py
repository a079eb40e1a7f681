import pytest
from runtime.models import Gate, loaded

import nnkiln


@pytest.fixture
def runtime():
    return nnkiln.Runtime()


@pytest.fixture
def linear(runtime):
    return loaded(runtime, "simple_linear")


@pytest.fixture
def gated(runtime):
    return loaded(runtime, "gate", loop_timeout=120)


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()
