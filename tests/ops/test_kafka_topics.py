"""The settings of the topics that sptnet creates, and of those that it finds."""

from contextlib import closing

import pytest
from kafka_admin_server import AdminServer

from sptnet.pipeline.kafka.cluster import Cluster
from sptnet.pipeline.kafka.topics import TOPICS


def ensure_topics(server, caplog):
    """Return the warnings."""
    with closing(server):
        Cluster.configure(server.address, "sptnet", None).ensure_topics(*TOPICS)
    return [record.message for record in caplog.records if record.name.startswith("sptnet")]


def settings(server, name):
    return server.defaults | server.topics[f"sptnet.{name}"].overrides


@pytest.fixture(autouse=True)
def only_warnings(caplog):
    caplog.set_level("WARNING", "sptnet")


@pytest.mark.parametrize(
    ("brokers", "replicas", "in_sync"), [(1, 1, "1"), (2, 2, "1"), (3, 3, "2"), (5, 3, "2")]
)
def test_new_topics_are_replicated_or_else_flushed(brokers, replicas, in_sync, caplog):
    server = AdminServer(brokers)
    assert not ensure_topics(server, caplog)
    for name, spec in TOPICS.items():
        topic = server.topics[f"sptnet.{name}"]
        assert (topic.partitions, topic.replicas) == (spec.partitions, replicas)
        assert settings(server, name)["min.insync.replicas"] == in_sync
        assert (settings(server, name)["flush.messages"] == "1") == (replicas == 1)


@pytest.mark.parametrize("auto_created", [False, True])
@pytest.mark.parametrize("defaults", [{}, {"retention.bytes": "9999", "cleanup.policy": "compact"}])
def test_no_broker_default_expires_class_events_or_the_catalog(auto_created, defaults, caplog):
    server = AdminServer(3, defaults)
    for name in TOPICS if auto_created else ():
        server.add(f"sptnet.{name}", replicas=3)
    assert not ensure_topics(server, caplog)
    kept = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
    assert kept.items() <= settings(server, "classes").items()
    assert settings(server, "catalog")["cleanup.policy"] == "compact"
    assert server.topics["sptnet.results"].overrides == {"min.insync.replicas": "2"}


def test_an_operators_own_settings_stay_and_a_risky_one_is_named(caplog):
    server = AdminServer(3, {"cleanup.policy": "compact"})
    own = {"retention.ms": "1000", "min.insync.replicas": "3"}
    server.add("sptnet.classes", 3, own)
    (warning,) = ensure_topics(server, caplog)
    assert "sptnet.classes can lose records" in warning and "retention.ms=-1" in warning
    assert server.topics["sptnet.classes"].overrides == own


def test_an_unreplicated_topic_on_a_larger_cluster_is_flushed_and_named(caplog):
    server = AdminServer(3)
    server.add("sptnet.images")
    (warning,) = ensure_topics(server, caplog)
    assert "sptnet.images has a replication factor of 1. Raise it to 3" in warning
    assert server.topics["sptnet.images"].overrides == {"flush.messages": "1"}


@pytest.mark.parametrize(
    ("denied", "advice"),
    [("DescribeConfigs", "Allow DescribeConfigs"), ("IncrementalAlterConfigs", "retention.ms=-1")],
)
def test_a_stream_starts_with_a_warning_where_acls_forbid_the_fix(denied, advice, caplog):
    server = AdminServer(1, {"flush.messages": "1"}, [denied])
    server.add("sptnet.classes")
    (warning,) = ensure_topics(server, caplog)
    assert "sptnet.classes" in warning and advice in warning
