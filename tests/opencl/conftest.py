import pytest
from support import opencl_device


@pytest.fixture(autouse=True)
def device():
    return opencl_device()
