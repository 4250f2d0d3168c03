"""Clients for a Kafka cluster, and plain messages for the ways in which they fail."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import (
    AuthorizationError,
    KafkaError,
    KafkaTimeoutError,
    RetriableError,
    SaslAuthenticationFailedError,
    TopicAlreadyExistsError,
    UnsupportedSaslMechanismError,
)
from kafka.net import KafkaConnectionManager, NetworkSelector

from sptnet.formats.errors import UserError

from .client_options import client_options
from .internals import keep_leader_epochs, read_in_large_pieces
from .topics import (
    MAX_MESSAGE_BYTES,
    TOPICS,
    TopicSpec,
    configure_topics,
    create_topic,
    format_configs,
)

log = logging.getLogger(__name__)

_DEFAULTS = {
    "client_id": "sptnet",
    "metrics_enabled": False,
    "bootstrap_timeout_ms": 15_000,
    "reconnect_backoff_max_ms": 2000,
    "metadata_max_age_ms": 60_000,
    "session_timeout_ms": 15_000,
    "heartbeat_interval_ms": 1500,
    "fetch_max_bytes": 2**24,
    # A busy partition is not fetched again while a fetch of the idle ones waits.
    "fetch_max_wait_ms": 50,
    "isolation_level": "read_committed",
    "max_request_size": MAX_MESSAGE_BYTES,
    "batch_size": 2**18,
    "linger_ms": 2,
    "max_block_ms": 10_000,
    # A record that expired and was sent again could be written twice, or out of order.
    "delivery_timeout_ms": 2**31 - 1,
}
_CONNECT_MS = 5000


class RefusedError(UserError):
    """The broker rejects these credentials or settings, so a retry cannot succeed."""


@dataclass(frozen=True)
class Cluster:
    servers: str
    prefix: str = "sptnet"
    options: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def configure(cls, servers: str, prefix: str, options_json: str | None) -> Self:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", prefix):
            raise UserError("A topic prefix may hold only letters, digits, '.', '_' and '-'.")
        addresses = [re.fullmatch(r"[^/@\s]+:(\d+)", part.strip()) for part in servers.split(",")]
        if not all(address and int(address[1]) < 2**16 for address in addresses):
            raise UserError("--kafka takes HOST:PORT, or several of them with commas between.")
        return cls("".join(servers.split()), prefix, client_options(options_json or "{}"))

    def topic(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    def consumer(self, *, member: bool = False, **settings: Any) -> KafkaConsumer:
        """Return a consumer. Only a group `member` gets the configured `group_instance_id`."""
        read_in_large_pieces()
        identity = {} if member else {"group_instance_id": None}
        consumer = self._client(KafkaConsumer, enable_auto_commit=False, **identity, **settings)
        keep_leader_epochs(consumer)
        return consumer

    def producer(self) -> KafkaProducer:
        return self._client(KafkaProducer, acks="all")

    def ensure_topics(self, *names: str) -> None:
        """Wait a little for the broker, then create missing topics and configure the others."""
        deadline = time.monotonic() + self._settings["bootstrap_timeout_ms"] / 1000
        while problem := self.diagnose():
            if isinstance(problem, RefusedError) or time.monotonic() > deadline:
                raise problem
            time.sleep(0.5)
        specs = {self.topic(name): TOPICS[name] for name in names}
        with closing(self._client(KafkaAdminClient)) as admin, self.explaining():
            existing = {t["name"] for t in admin.describe_topics() if not t["error_code"]}
            for topic in [*specs]:
                if topic not in existing and self._create_topic(admin, topic, specs[topic]):
                    del specs[topic]
            try:
                if specs:
                    configure_topics(admin, specs)
            except KafkaError as error:  # Not every server of the protocol has these requests.
                log.warning("Cannot check the topics' settings (%s)", type(error).__name__)

    def diagnose(self) -> UserError | None:
        """Say why no connection can be made. The clients report any cause as a time-out."""
        with self._checking_options(), closing(NetworkSelector()) as network:
            manager = KafkaConnectionManager(network, **self._settings)
            with closing(manager):
                for server in manager.cluster.bootstrap_brokers():
                    try:
                        connection = manager.get_connection(
                            server.node_id, _CONNECT_MS, refresh_metadata_on_err=False
                        )
                        network.run(manager.wait_for, connection.init_future, _CONNECT_MS)
                        return None
                    except KafkaError as error:
                        failure = error
        return self._explain(failure)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except RetriableError as error:
            raise self.diagnose() or self._explain(error) from error
        except KafkaError as error:
            raise self._explain(error) from error

    @property
    def _settings(self) -> dict[str, Any]:
        return _DEFAULTS | self.options | {"bootstrap_servers": self.servers.split(",")}

    def _explain(self, error: KafkaError) -> UserError:
        where, text = f"Kafka at {self.servers}", str(error)
        if isinstance(error, SaslAuthenticationFailedError):
            return RefusedError(f"{where} refuses the SASL user name or password.")
        if isinstance(error, UnsupportedSaslMechanismError):
            return RefusedError(f"{where} does not offer {self.options['sasl_mechanism']}.")
        if isinstance(error, AuthorizationError):
            return RefusedError(f"{where} denies access ({text}). Check this user's ACLs.")
        if (tls := re.search(r"\[SSL: (\w+)\] ?([^(]*)", text)) and "EOF" not in tls[1]:
            return RefusedError(
                f"TLS with {where} fails: {tls[2].strip(' .')}. "
                "Check the port, ssl_cafile and ssl_certfile."
            )
        if "DNS" in text:
            return UserError(f"{where}: the host name is unknown.")
        if "ECONNREFUSED" in text:
            return UserError(f"{where} does not answer: nothing listens there.")
        if isinstance(error, KafkaTimeoutError):
            return UserError(
                f"{where} does not answer in time. Check the address, and the one it advertises."
            )
        if isinstance(error, RetriableError):
            return UserError(
                f"{where} does not answer ({text}). Check the port, and whether it wants TLS, "
                "a client certificate (ssl_certfile) or SASL."
            )
        return UserError(f"{where}: {text}")

    def _create_topic(self, admin: KafkaAdminClient, topic: str, spec: TopicSpec) -> bool:
        """Return whether the topic has sptnet's settings, and not the broker's or another's."""
        try:
            create_topic(admin, topic, spec)
            return True
        except TopicAlreadyExistsError:
            pass
        except KafkaError as refusal:
            try:  # Some brokers refuse the request, and create any topic that is asked about.
                with closing(self.producer()) as producer:
                    producer.partitions_for(topic)
            except KafkaError as error:
                wanted = format_configs({**spec.initial, **spec.required})
                raise UserError(
                    f"The topic {topic} is missing, and the broker would not create it "
                    f"({type(refusal).__name__}). Create it, with {wanted or 'any settings'}."
                ) from error
            log.warning("The broker created %s with its own default settings", topic)
        return False

    def _client(self, kind: Any, **settings: Any) -> Any:
        usable = {key: value for key, value in self._settings.items() if key in kind.DEFAULT_CONFIG}
        with self.explaining(), self._checking_options():
            return kind(**usable | settings)

    @contextmanager
    def _checking_options(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            raise UserError(f"kafka-python refuses the Kafka options: {error}") from error
