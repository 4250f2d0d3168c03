"""A catalog topic that is not compacted loses its oldest records, the claim first."""

import threading
from contextlib import closing

from sptnet.pipeline.kafka.catalog_log import CatalogLog, Claim
from sptnet.pipeline.kafka.publisher import Publisher
from sptnet.pipeline.monitoring.health import LoopHealth


def test_a_late_reader_gets_the_catalog_though_the_claim_was_deleted(cluster):
    claim = Claim(7, "state", ["model"], "model")
    with (
        closing(Publisher(cluster(), threading.Event(), LoopHealth("discoverer"))) as publisher,
        closing(CatalogLog(cluster(), publisher)) as writer,
    ):
        writer.write_claim(claim)
        for version in range(1, 5):  # The mock keeps 5 MiB.
            writer.write_snapshot(claim, "model", version, bytes([version]) * 2_000_000)
        writer.write_snapshot(Claim(6, "displaced", ["model"], "model"), "model", 9, b"stale")
        with closing(CatalogLog(cluster(), publisher)) as late:
            late.catch_up()
            assert late.claim == claim and late.snapshots["model"].version == 4
