"""The catalog topic: the discoverer's fencing claims, and catalog snapshots in checksummed chunks.

It is one partition, so all readers see one order. A claim is valid until one with a higher epoch
follows. Snapshots written under any other claim are ignored, which fences a replaced discoverer.
The topic is compacted, so it also keeps the backup of the workers' offsets.
"""

import json
import logging
import time
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from kafka import TopicPartition
from kafka.errors import RetriableError

from sptnet.discovery.catalog import Catalog
from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import ModelFolder

from .cluster import Cluster
from .publisher import Publisher, Record
from .snapshots import Snapshot

log = logging.getLogger(__name__)

CHUNK_BYTES = 2**19


@dataclass(frozen=True)
class Claim:
    epoch: int
    state: str | None
    """None when a worker found the topic empty, and only pinned the stream to its model."""
    models: list[str]
    """The current model and, after a switch, the one before it."""
    first_model: str
    """Only its starting catalog has the stream's class ids."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


class CatalogLog:
    def __init__(self, cluster: Cluster, publisher: Publisher) -> None:
        self.claim: Claim | None = None
        self.snapshots: dict[str, Snapshot] = {}
        """The latest complete snapshot for each model."""
        self.worker_offsets: dict[int, int] = {}
        """The latest backup of the workers' offset in each partition of the images topic."""
        self._publisher = publisher
        self._partition = TopicPartition(cluster.topic("catalog"), 0)
        self._consumer = cluster.consumer(auto_offset_reset="earliest", fetch_max_wait_ms=200)
        self._consumer.assign([self._partition])
        self._chunks: dict[int, bytes] = {}
        self._chunks_of = ""

    def poll(self, timeout: float = 0) -> None:
        try:
            batches = self._consumer.poll(round(timeout * 1000))
        except RetriableError:
            return
        for record in batches.get(self._partition, []):
            try:
                self._read(record)
            except ValueError, KeyError, TypeError, AttributeError:
                log.warning("Skipped offset %d of %s: not sptnet's", record.offset, record.topic)

    def catch_up(self) -> None:
        """Read all that the topic holds now, waiting for the broker if it is away."""
        while True:
            try:
                end = self._consumer.end_offsets([self._partition], 3000)[self._partition]
                if self._read_until(end):
                    return
            except RetriableError:
                time.sleep(0.2)
            self._publisher.keep_waiting()

    def join(self, model: ModelFolder) -> None:
        """Return once a worker with this model would answer with the stream's class ids."""
        self.catch_up()
        if self.claim is None:
            self.write_claim(Claim(0, None, [model.id], model.id))
        while self.claim and model.id not in (self.claim.first_model, *self.snapshots):
            self.require_live(model)
            self._publisher.keep_waiting()
            self.poll(0.2)

    def require_live(self, model: ModelFolder) -> None:
        if self.claim and model.id not in self.claim.models:
            raise UserError(
                f"This stream runs model {self.claim.models[0]}, and {model.path} is model "
                f"{model.id}. Use the stream's model, or another --topic-prefix."
            )

    def write_claim(self, claim: Claim) -> None:
        """Write a claim. It was accepted if `self.claim` equals it afterwards."""
        key, value = f"claim/{claim.token}".encode(), json.dumps(asdict(claim)).encode()
        self._publisher.publish([Record(self._partition.topic, key, value, partition=0)])
        self.catch_up()

    def write_snapshot(
        self, claim: Claim, model: str, version: int, data: bytes, whole: bool = False
    ) -> None:
        """Unless it must be `whole`, only a delta is written where that is much smaller."""
        last = self.snapshots.get(model)
        snapshot = last.followed_by(version, data, whole) if last else Snapshot(version, 0, data)
        data, slot, kind = snapshot.payload, snapshot.slot, "delta" if snapshot.base else "snapshot"
        starts = range(0, len(data), CHUNK_BYTES)
        # Each chunk repeats its claim, whose own record a topic that is not compacted loses first.
        header = {"claim": asdict(claim), "model": model, "version": version, "slot": slot}
        header |= {"chunks": len(starts), "sha256": snapshot.sha256}
        header |= {"base": snapshot.base.sha256} if snapshot.base else {}
        self._publisher.publish(
            [
                Record(
                    self._partition.topic,
                    f"{kind}/{claim.state}/{model}/{slot}/{number}".encode(),
                    data[start : start + CHUNK_BYTES],
                    [(kind, json.dumps(header | {"chunk": number}).encode())],
                    partition=0,
                )
                for number, start in enumerate(starts)
            ]
        )
        self.catch_up()

    def write_worker_offsets(self, offsets: Mapping[int, int]) -> None:
        """Unlike the other methods, this one is thread-safe."""
        # Compaction drops a record only for a later one with the same partitions.
        key = "offsets/" + ",".join(map(str, sorted(offsets)))
        value = json.dumps(offsets).encode()
        self._publisher.publish([Record(self._partition.topic, key.encode(), value, partition=0)])

    def newer_catalog(self, model: str, version: int) -> Catalog | None:
        latest = self.snapshots.get(model)
        return Catalog.from_bytes(latest.data) if latest and latest.version > version else None

    def close(self) -> None:
        self._consumer.close(timeout_ms=1000)

    def _read_until(self, end: int) -> bool:
        """Return False if reading stalls."""
        before, stalls_at = -1, 0.0
        while (position := self._consumer.position(self._partition, 3000) or 0) < end:
            if position != before:
                before, stalls_at = position, time.monotonic() + 3
            if time.monotonic() > stalls_at:
                return False
            self.poll(0.2)
        return True

    def _accept(self, claim: Claim) -> bool:
        current = self.claim
        if current is None or claim.epoch > current.epoch or claim.token == current.token:
            self.claim = claim
        return self.claim is claim

    def _read(self, record: Any) -> None:
        if record.key.startswith(b"claim/"):
            self._accept(Claim(**json.loads(record.value)))
            return
        if record.key.startswith(b"offsets/"):
            self.worker_offsets |= {int(p): int(n) for p, n in json.loads(record.value).items()}
            return
        kind = "delta" if record.key.startswith(b"delta/") else "snapshot"
        header = json.loads(dict(record.headers)[kind])
        if not self._accept(Claim(**header["claim"])):
            return
        if header["sha256"] != self._chunks_of:
            self._chunks, self._chunks_of = {}, header["sha256"]
        self._chunks[header["chunk"]] = record.value
        if len(self._chunks) < header["chunks"]:
            return
        chunks, self._chunks = self._chunks, {}
        data = b"".join(chunks[number] for number in range(header["chunks"]))
        latest = self.snapshots.get(header["model"])
        base = latest and (latest.base or latest) if kind == "delta" else None
        if kind == "delta" and (base is None or base.sha256 != header["base"]):
            return  # Compaction has removed its base, so a later whole snapshot follows.
        snapshot = Snapshot(header["version"], header["slot"], data, base)
        if snapshot.sha256 != header["sha256"]:
            log.error("Catalog version %d fails its checksum, and is not used", header["version"])
        elif latest is None or header["version"] >= latest.version:
            self.snapshots[header["model"]] = snapshot
