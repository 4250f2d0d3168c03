import pytest
from tiny_backbone import tiny_run


@pytest.fixture(scope="session")
def full_run(tmp_path_factory):
    """A finished run of all stages. Its images, weights and cache lie beside it."""
    return tiny_run(tmp_path_factory.mktemp("full"), "full")
