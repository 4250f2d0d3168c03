import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from kafka.protocol.broker_version_data import BROKER_API_VERSIONS
from kafka_broker import MockBroker
from kafka_stream import KafkaStream

from sptnet.pipeline.kafka.cluster import Cluster

_METADATA, _OFFSET_FOR_LEADER_EPOCH = 3, 23


@pytest.fixture
def mock():
    """A stream on the mock broker, for tests that make the broker itself misbehave."""
    with closing(MockBroker()) as broker, closing(KafkaStream(broker)) as stream:
        yield stream


@pytest.fixture
def cluster(mock):
    """Return the product's view of `mock`, with more kafka-python options."""

    def configure(address=mock.broker.address, prefix=mock.prefix, **options):
        options = json.loads(mock.environment["SPTNET_KAFKA_OPTIONS"]) | options
        return Cluster.configure(address, prefix, json.dumps(options))

    return configure


@pytest.fixture
def leader_epochs(monkeypatch):
    """Clients trust leader epochs from Metadata v9, and the mock fails other requests of 2.4."""
    monkeypatch.setitem(BROKER_API_VERSIONS[2, 3], _METADATA, (0, 9))
    monkeypatch.setitem(BROKER_API_VERSIONS[2, 3], _OFFSET_FOR_LEADER_EPOCH, (0, 2))


@pytest.fixture
def with_faults(kafka):
    """The environment of `kafka`, for a process that loads faults/sitecustomize.py."""
    folders = [str(Path(__file__).with_name("faults")), kafka.environment.get("PYTHONPATH", "")]
    return kafka.environment | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


@pytest.fixture(scope="session")
def program():
    """Return the path of an outside program. Its absence skips a test, but never in CI."""

    def find(*names):
        if path := next(filter(None, map(shutil.which, names)), None):
            return path
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")

    return find
