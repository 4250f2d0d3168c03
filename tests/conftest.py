import os
import signal
from contextlib import closing

# ONNX Runtime reads this as it loads, and toy_world imports it before sptnet can set it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
import toy_world
from commands import Service
from hypothesis import settings
from kafka_broker import start_broker
from kafka_stream import KafkaStream

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A shell's background job ignores SIGINT, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A model folder for the drawn classes of `toy_world`."""
    return toy_world.write_model(tmp_path_factory.mktemp("toy") / "model")


@pytest.fixture
def start(tmp_path):
    """Start sptnet-cli in the background. Whatever still runs after the test is killed."""
    services = []

    def start_service(*arguments, environment=None):
        path = tmp_path / f"service-{len(services)}"
        services.append(Service(path, *arguments, environment=environment))
        return services[-1]

    yield start_service
    for service in services:
        service.kill()


@pytest.fixture
def kafka():
    """A stream's topics on a broker of their own, or on the one at SPTNET_TEST_KAFKA."""
    with closing(start_broker()) as broker, closing(KafkaStream(broker)) as stream:
        yield stream
