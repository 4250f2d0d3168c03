import pytest
from tiny_backbone import draw_classes, tiny_machine, tiny_settings, write_weights

from sptnet.export.exporter import export
from sptnet.training.run import train


@pytest.fixture(scope="session")
def large_run(tmp_path_factory):
    """Has enough labelled images to judge variants."""
    folder = tmp_path_factory.mktemp("large")
    labelled = draw_classes(folder / "labelled", range(6), count=60)
    settings = tiny_settings(write_weights(folder / "tiny.safetensors"), "frozen")
    return train(labelled, None, folder / "run", settings, tiny_machine(folder))


@pytest.fixture(scope="session")
def fast_model(large_run):
    return export(large_run.path, large_run.path.parent / "model")
