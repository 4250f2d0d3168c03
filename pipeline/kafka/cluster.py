"""How to reach a Kafka cluster, and the topics that a stream uses there."""

import json
import logging
import os
import pkgutil
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError, TopicAlreadyExistsError

from sptnet.formats.errors import UserError

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 32 * 2**20
_LARGE = {"max.message.bytes": str(MAX_MESSAGE_BYTES)}
_COMPACTED = {
    "cleanup.policy": "compact",
    "segment.bytes": str(2**25),
    "min.cleanable.dirty.ratio": "0.1",
}
# The partitions and settings of a topic that sptnet has to create.
TOPICS: dict[str, tuple[int, dict[str, str]]] = {
    "images": (12, _LARGE),
    "results": (12, {}),
    "classes": (1, {"retention.ms": "-1"}),
    "dead-letters": (1, _LARGE),
    "observations": (4, {}),
    "catalog": (1, _COMPACTED),
}
_SECRETS = {
    "sasl_plain_username": "SPTNET_KAFKA_USERNAME",
    "sasl_plain_password": "SPTNET_KAFKA_PASSWORD",
    "ssl_password": "SPTNET_KAFKA_KEY_PASSWORD",
}
_DEFAULTS = {
    "client_id": "sptnet",
    "metrics_enabled": False,
    "reconnect_backoff_max_ms": 2000,
    "metadata_max_age_ms": 60_000,
    "session_timeout_ms": 15_000,
    "heartbeat_interval_ms": 1500,
    "fetch_max_bytes": 2**24,
    "isolation_level": "read_committed",
    "max_request_size": MAX_MESSAGE_BYTES,
    "batch_size": 2**18,
    "linger_ms": 2,
    "max_block_ms": 10_000,
}
# Delivery rests on these, so they are not the operator's to change.
_FIXED = ("acks", "auto_offset_reset", "bootstrap_servers", "enable_auto_commit", "group_id")
_CLIENTS = (KafkaConsumer, KafkaProducer, KafkaAdminClient)


@dataclass(frozen=True)
class Cluster:
    servers: str
    prefix: str = "sptnet"
    options: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def configure(cls, servers: str, prefix: str, options_json: str | None) -> Self:
        """Combine kafka-python settings given as JSON with the secrets in the environment."""
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", prefix):
            raise UserError("A topic prefix may hold only letters, digits, '.', '_' and '-'.")
        if not all(re.fullmatch(r"[^/@\s]+:\d+", part.strip()) for part in servers.split(",")):
            raise UserError("--kafka takes HOST:PORT, or several of them with commas between.")
        options = _parse_options(options_json or "{}")
        options |= {name: os.environ[var] for name, var in _SECRETS.items() if os.environ.get(var)}
        # Credentials never travel in the clear, or go unused, for want of another setting.
        if "sasl_plain_username" in options or "sasl_mechanism" in options:
            options = {"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN"} | options
        elif any(name.startswith("ssl_") for name in options):
            options = {"security_protocol": "SSL"} | options
        return cls(servers, prefix, options)

    def topic(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    def consumer(self, **settings: Any) -> KafkaConsumer:
        return self._client(KafkaConsumer, enable_auto_commit=False, **settings)

    def producer(self) -> KafkaProducer:
        return self._client(KafkaProducer, acks="all")

    def ensure_topics(self, *names: str) -> None:
        with closing(self.consumer()) as consumer, self.explaining():
            existing = consumer.topics()
        for name in names:
            if self.topic(name) not in existing:
                self._create_topic(name)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except KafkaTimeoutError as error:
            raise UserError(
                f"Kafka at {self.servers} does not answer. Check the address, TLS and SASL."
            ) from error
        except KafkaError as error:
            raise UserError(f"Kafka at {self.servers}: {error}") from error

    def _create_topic(self, name: str) -> None:
        topic, (partitions, configs) = self.topic(name), TOPICS[name]
        try:
            with closing(self._client(KafkaAdminClient)) as admin:
                request = {topic: {"num_partitions": partitions, "configs": configs}}
                admin.create_topics(request, wait_for_metadata=True)
            log.info("Created the topic %s", topic)
        except TopicAlreadyExistsError:
            pass
        except (KafkaError, UserError) as refusal:
            try:  # Some brokers refuse the request, and create any topic that is asked about.
                with closing(self.producer()) as producer:
                    producer.partitions_for(topic)
            except KafkaError as error:
                raise UserError(
                    f"The topic {topic} is missing, and the broker would not create it "
                    f"({type(refusal).__name__}). Create it, with {configs or 'any settings'}."
                ) from error
            log.warning("The broker created %s with its own default settings", topic)

    def _client(self, kind: Any, **settings: Any) -> Any:
        given = _DEFAULTS | self.options
        usable = {name: value for name, value in given.items() if name in kind.DEFAULT_CONFIG}
        servers = [server.strip() for server in self.servers.split(",")]
        with self.explaining():
            return kind(**usable | settings, bootstrap_servers=servers)


def _parse_options(text: str) -> dict[str, Any]:
    try:
        options = dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise UserError(
            'Kafka options must be a JSON object, such as {"ssl_cafile": "ca.pem"}.'
        ) from error
    for name in options:
        if name in _SECRETS:
            raise UserError(f"Set {_SECRETS[name]} in the environment, in place of {name}.")
        if name in _FIXED:
            raise UserError(f"The Kafka option {name} is sptnet's to set.")
        if not any(name in kind.DEFAULT_CONFIG for kind in _CLIENTS):
            raise UserError(f"kafka-python has no option {name!r}.")
    if isinstance(options.get("api_version"), list):
        options["api_version"] = tuple(options["api_version"])
    try:
        if assignors := options.get("partition_assignment_strategy"):
            options["partition_assignment_strategy"] = [*map(pkgutil.resolve_name, assignors)]
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"partition_assignment_strategy lists importable classes: {error}"
        ) from error
    return options
