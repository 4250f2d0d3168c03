import threading
from contextlib import closing

import numpy as np

from sptnet.pipeline.kafka import snapshots
from sptnet.pipeline.kafka.catalog_log import CatalogLog, Claim
from sptnet.pipeline.kafka.publisher import Publisher
from sptnet.pipeline.monitoring.health import LoopHealth


def test_small_changes_travel_as_deltas_and_any_reader_gets_each_version(
    mock, cluster, monkeypatch
):
    monkeypatch.setattr(snapshots, "MIN_BYTES_FOR_A_DELTA", 1000)
    random, claim = np.random.default_rng(0), Claim(1, "state", ["model"], "model")
    first, other = random.bytes(700_000), random.bytes(700_000)
    inserted = first[:1234] + b"a new class" + first[1234:]
    versions = [first, inserted, inserted[:9000] + inserted[12_000:], other, other + b"renamed"]
    with (
        closing(Publisher(cluster(), threading.Event(), LoopHealth("test"))) as publisher,
        closing(CatalogLog(cluster(), publisher)) as writer,
        closing(CatalogLog(cluster(), publisher)) as reader,
    ):
        for version, data in enumerate(versions, 1):
            writer.write_snapshot(claim, "model", version, data)
            reader.catch_up()
            assert (reader.snapshots["model"].version, reader.snapshots["model"].data) == (
                version,
                data,
            )
        records = mock.records("catalog")
        assert sum(len(record.value) for record in records) < 2 * 700_000 + 3000

        # What compaction leaves of a first base that is gone: deltas that nothing can be made of.
        mock.broker.delete_records(f"{mock.prefix}.catalog", 0, before=2)
        with closing(CatalogLog(cluster(), publisher)) as late:
            late.catch_up()
            assert late.snapshots["model"].data == versions[-1]
