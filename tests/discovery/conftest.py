import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """Threads only slow down tables as small as these."""
    with threadpool_limits(1):
        yield
