"""A Kafka-protocol server on real sockets: librdkafka's mock cluster.

Run as a script, it prints its address and the settings that it needs, and serves until stopped.
It keeps only the last 5 MiB of each partition, so senders must pace themselves.
"""

import ctypes
import json
import os
import signal
import time
from pathlib import Path

from kafka.coordinator.assignors.range import RangePartitionAssignor

PARTITIONS = {"images": 8, "observations": 16, "results": 8, "dead-letters": 4}
_PRODUCE, _UNKNOWN_TOPIC = 0, 3


class PatientAssignor(RangePartitionAssignor):
    """The mock fails a follower whose SyncGroup request comes after the leader's."""

    def assign(self, *arguments):
        time.sleep(0.3)
        return super().assign(*arguments)


class MockBroker:
    """`client_options` suit kafka-python, and `environment` suits sptnet-cli."""

    def __init__(self):
        self._library = library = _load_librdkafka()
        error = ctypes.create_string_buffer(512)
        settings = ctypes.c_void_p(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(settings, b"log_level", b"0", error, len(error))
        self._client = ctypes.c_void_p(library.rd_kafka_new(0, settings, error, len(error)))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._client, 1))
        library.rd_kafka_mock_group_initial_rebalance_delay_ms(self._cluster, 200)
        self.address = library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()
        self.client_options = {"api_version": (2, 3)}
        options = {
            "api_version": [2, 3],
            "session_timeout_ms": 4000,
            "heartbeat_interval_ms": 500,
            "partition_assignment_strategy": ["kafka_broker.PatientAssignor"],
        }
        self.environment = {
            "SPTNET_KAFKA_OPTIONS": json.dumps(options),
            "PYTHONPATH": str(Path(__file__).parent),
        }

    def create_topics(self, prefix="sptnet"):
        for name in (*PARTITIONS, "classes", "catalog"):
            topic = f"{prefix}.{name}".encode()
            self._library.rd_kafka_mock_topic_create(
                self._cluster, topic, PARTITIONS.get(name, 1), 1
            )

    def go_down(self):
        self._library.rd_kafka_mock_broker_set_down(self._cluster, 1)

    def come_up(self):
        self._library.rd_kafka_mock_broker_set_up(self._cluster, 1)

    def refuse_writes(self, *errors):
        """Answer the next produce requests with these kafka-python errors."""
        codes = (ctypes.c_int * len(errors))(*(error.errno for error in errors))
        self._library.rd_kafka_mock_push_request_errors_array(
            self._cluster, _PRODUCE, ctypes.c_size_t(len(errors)), codes
        )

    def withhold(self, topic):
        """Deny that a topic exists. The mock would create any that it is asked about."""
        self._library.rd_kafka_mock_topic_set_error(self._cluster, topic.encode(), _UNKNOWN_TOPIC)

    def delete_records(self, topic, partition, before):
        """Do what retention does."""
        delete = self._library.rd_kafka_mock_partition_delete_records
        assert not delete(self._cluster, topic.encode(), partition, ctypes.c_int64(before))

    def elect_leader(self, topic, partition):
        """Start a new leader epoch."""
        elect = self._library.rd_kafka_mock_partition_set_leader
        assert not elect(self._cluster, topic.encode(), partition, 1)

    def advertise(self, host, port):
        self._library.rd_kafka_mock_broker_set_host_port(self._cluster, 1, host.encode(), port)

    def close(self):
        self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        self._library.rd_kafka_destroy(self._client)


class OutsideBroker:
    """A broker that is already running. sptnet creates its own topics there."""

    def __init__(self, address):
        self.address = address
        self.client_options = {}
        self.environment = {"SPTNET_KAFKA_OPTIONS": os.environ.get("SPTNET_KAFKA_OPTIONS", "{}")}

    def create_topics(self, prefix="sptnet"):
        pass

    def close(self):
        pass


def start_broker():
    address = os.environ.get("SPTNET_TEST_KAFKA")
    return OutsideBroker(address) if address else MockBroker()


def _load_librdkafka():
    import confluent_kafka  # Here, since workers import this module for its assignor.

    # The extension module links librdkafka, so the library's symbols resolve through it.
    library = ctypes.CDLL(confluent_kafka.cimpl.__file__)
    for name in ("conf_new", "new", "mock_cluster_new"):
        getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return library


if __name__ == "__main__":
    broker = MockBroker()
    broker.create_topics()
    print(json.dumps({"SPTNET_KAFKA": broker.address, **broker.environment}), flush=True)
    signal.pause()
