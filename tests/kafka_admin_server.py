"""A server for Kafka's topic admin requests, which librdkafka's mock lacks. It holds no records."""

import socketserver
import struct
import threading
from contextlib import suppress
from types import SimpleNamespace

from kafka import errors
from kafka.protocol import admin, metadata
from secure_gateway import read_frame, write_frame

# Apache Kafka's defaults.
DEFAULTS = {
    "cleanup.policy": "delete",
    "flush.messages": str(2**63 - 1),
    "min.insync.replicas": "1",
    "retention.bytes": "-1",
    "retention.ms": "604800000",
}
_TOPIC_OVERRIDE, _DEFAULT = 1, 5
_APIS = {
    3: (metadata, "Metadata"),
    18: (metadata, "ApiVersions"),
    19: (admin, "CreateTopics"),
    32: (admin, "DescribeConfigs"),
    44: (admin, "IncrementalAlterConfigs"),
}


class AdminServer(socketserver.ThreadingTCPServer):
    """It plays `brokers` brokers at one address, and refuses the requests named in `denied`."""

    daemon_threads = True

    def __init__(self, brokers, defaults=(), denied=()):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.brokers, self.defaults, self.denied = brokers, DEFAULTS | dict(defaults), denied
        self.topics = {}
        self.address = "{}:{}".format(*self.server_address)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def add(self, topic, replicas=1, overrides=(), partitions=1):
        self.topics[topic] = SimpleNamespace(
            replicas=replicas, overrides=dict(overrides), partitions=partitions
        )

    def close(self):
        self.shutdown()
        self.server_close()

    def ApiVersions(self, request, error):
        return {"api_keys": [(key, 0, 7 if key == 3 else 4 if key == 19 else 1) for key in _APIS]}

    def Metadata(self, request, error):
        def describe(name):
            nodes = [*range(self.topics[name].replicas)]
            numbers = range(self.topics[name].partitions)
            return 0, name, False, [(0, number, 0, 0, nodes, nodes, []) for number in numbers]

        names = self.topics if request.topics is None else [topic.name for topic in request.topics]
        return {
            "brokers": [(node, *self.server_address, None) for node in range(self.brokers)],
            "controller_id": 0,
            "topics": [describe(name) for name in names if name in self.topics],
        }

    def CreateTopics(self, request, error):
        for topic in request.topics:
            assert topic.replication_factor <= self.brokers
            overrides = {config.name: config.value for config in topic.configs}
            self.add(topic.name, max(1, topic.replication_factor), overrides, topic.num_partitions)
        return {"topics": [(topic.name, 0, None) for topic in request.topics]}

    def DescribeConfigs(self, request, error):
        def describe(name):
            overrides = self.topics[name].overrides
            return [
                (key, value, False, _TOPIC_OVERRIDE if key in overrides else _DEFAULT, False, [])
                for key, value in (self.defaults | overrides).items()
                if not error
            ]

        names = [resource.resource_name for resource in request.resources]
        return {"results": [(error, None, 2, name, describe(name)) for name in names]}

    def IncrementalAlterConfigs(self, request, error):
        for resource in [] if error else request.resources:
            self.topics[resource.resource_name].overrides |= {
                config.name: config.value for config in resource.configs
            }
        return {"responses": [(error, None, 2, r.resource_name) for r in request.resources]}


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            while True:
                frame = read_frame(self.request)
                key, version, correlation_id = struct.unpack_from(">hhi", frame)
                module, name = _APIS[key]
                request = getattr(module, f"{name}Request").decode(frame, version, header=True)
                error = errors.TopicAuthorizationFailedError.errno * (name in self.server.denied)
                fields = getattr(self.server, name)(request, error)
                response = getattr(module, f"{name}Response")[version](**fields)
                response.with_header(correlation_id)
                write_frame(self.request, response.encode(header=True))
