"""The state's format: what it stores for Kafka, and the migration from version 1."""

from contextlib import closing

from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state.checkpoints import KafkaCheckpoint
from sptnet.pipeline.state.discoverer import Discoverer
from sptnet.pipeline.state.reader import read_state


def test_an_offset_is_stored_with_its_leader_epoch(model, tmp_path):
    with closing(Discoverer(tmp_path / "state", model, StreamSettings())) as discoverer:
        discoverer.observe([], KafkaCheckpoint("topic", {0: 5, 1: 7, 2: 1}, {0: 3, 1: 3}))
        discoverer.observe([], KafkaCheckpoint("topic", {1: 9}, {1: 4}))
    with read_state(tmp_path / "state") as state:
        assert state.checkpoints.offsets("topic") == {0: 5, 1: 9, 2: 1}
        assert state.checkpoints.leader_epochs("topic") == {0: 3, 1: 4, 2: None}
