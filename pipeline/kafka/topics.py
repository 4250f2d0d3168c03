"""A stream's topics, and the settings that keep their records from being lost."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 32 * 2**20
_REPLICATION_FACTOR = 3
_MIN_IN_SYNC = "min.insync.replicas"


class TopicSpec(NamedTuple):
    partitions: int
    initial: Mapping[str, str] = {}
    """Settings for a topic that sptnet creates."""
    required: Mapping[str, str] = {}
    """Settings for an existing topic too."""


_LARGE = {"max.message.bytes": str(MAX_MESSAGE_BYTES)}
# Class events share their class's key, so compaction would drop all but the last.
_FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# A starting worker reads the whole catalog topic, and the active segment is never compacted.
_SMALL_SEGMENTS = {"segment.bytes": str(2**25), "min.cleanable.dirty.ratio": "0.1"}
TOPICS = {
    "images": TopicSpec(12, _LARGE),
    "results": TopicSpec(12),
    "classes": TopicSpec(1, required=_FOR_EVER),
    "dead-letters": TopicSpec(1, _LARGE),
    "observations": TopicSpec(4),
    "catalog": TopicSpec(1, _SMALL_SEGMENTS, {"cleanup.policy": "compact"}),
}


def create_topic(admin: KafkaAdminClient, topic: str, spec: TopicSpec) -> None:
    replicas = _replication_factor(admin)
    configs = {**spec.initial, **spec.required, **_durability(replicas)}
    request = {"num_partitions": spec.partitions, "replication_factor": replicas}
    admin.create_topics({topic: request | {"configs": configs}}, wait_for_metadata=True)
    log.info("Created the topic %s, with a replication factor of %d", topic, replicas)


def configure_topics(admin: KafkaAdminClient, specs: Mapping[str, TopicSpec]) -> None:
    """Override the broker defaults under which existing topics can lose records."""
    resources = [ConfigResource("topic", topic) for topic in specs]
    configs = admin.describe_configs(resources, config_filter="all")["topic"]
    wanted_replicas = _replication_factor(admin)
    for description in admin.describe_topics([*specs]):
        topic, partitions = description["name"], description["partitions"]
        # kafka-python reports a refused description as an empty one.
        if not (partitions and configs[topic]):
            log.warning("Cannot check the settings of %s. Allow DescribeConfigs on it.", topic)
            continue
        replicas = min(len(partition["replica_nodes"]) for partition in partitions)
        if replicas < wanted_replicas:
            log.warning(
                "%s has a replication factor of %d. Raise it to %d with kafka-reassign-partitions.",
                *(topic, replicas, wanted_replicas),
            )
        for wanted in (specs[topic].required, _durability(replicas)):
            _override_defaults(admin, topic, configs[topic], wanted)


def format_configs(configs: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in configs.items())


def _replication_factor(admin: KafkaAdminClient) -> int:
    return min(_REPLICATION_FACTOR, len(admin.describe_cluster()["brokers"]))


def _durability(replicas: int) -> dict[str, str]:
    """A lone copy needs an fsync. Of two copies, requiring both would stall at every restart."""
    return {1: {"flush.messages": "1"}, 2: {}}.get(replicas, {_MIN_IN_SYNC: "2"})


def _override_defaults(
    admin: KafkaAdminClient, topic: str, current: Mapping[str, Any], wanted: Mapping[str, str]
) -> None:
    """Apply all of `wanted` or, if an operator gave the topic a conflicting value, none of it."""
    changes = {
        key: value
        for key, value in wanted.items()
        if key in current and not _satisfies(key, current[key]["value"], value)
    }
    if not changes:
        return
    if any(current[key]["config_source"] == "DYNAMIC_TOPIC_CONFIG" for key in changes):
        outcome = "it has settings of its own"
    else:
        resource = ConfigResource("topic", topic, dict(changes))
        outcome = admin.alter_configs([resource], raise_on_unknown=False)["topic"][topic]
    if outcome == "OK":
        log.info("Set %s on %s", format_configs(changes), topic)
    else:
        log.warning("%s can lose records (%s). Set %s.", topic, outcome, format_configs(changes))


def _satisfies(key: str, value: str, wanted: str) -> bool:
    return int(value) >= int(wanted) if key == _MIN_IN_SYNC else value == wanted
