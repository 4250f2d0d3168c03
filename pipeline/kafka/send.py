"""Sending a folder's files to the images topic."""

import logging
import threading
import time
from contextlib import closing
from pathlib import Path

from sptnet.formats.errors import UserError
from sptnet.formats.files import image_id, list_images
from sptnet.formats.progress import progress

from ..monitoring.health import LoopHealth
from .cluster import Cluster
from .publisher import Publisher, Record, TooLargeError
from .topics import MAX_MESSAGE_BYTES

log = logging.getLogger(__name__)

# kafka-python does not bound what waits to be sent.
_BATCH_BYTES = 2**24
_BATCH_FILES = 1000


def send_folder(folder: Path, cluster: Cluster, rate: float | None = None) -> None:
    """Send each file under its path as the key, at most `rate` a second. Raises if any failed."""
    files = list_images(folder)
    if not files:
        raise UserError(f"{folder} holds no files.")
    cluster.ensure_topics("images")
    topic, failures = cluster.topic("images"), 0
    publisher = Publisher(cluster, threading.Event(), LoopHealth("send"))
    with cluster.explaining(), closing(publisher):
        batch, started = _Batch(publisher), time.monotonic()
        for number, path in enumerate(progress(files, "Sending")):
            if rate and (early := started + number / rate - time.monotonic()) > 0:
                batch.flush()
                time.sleep(early)
            try:
                batch.add(Record(topic, image_id(path, folder).encode(), _read(path)))
            except (OSError, TooLargeError) as error:
                failures += 1
                log.error("%s was not sent: %s", path, getattr(error, "strerror", error))
        batch.flush()
    if failures:
        raise UserError(f"{failures} of {len(files)} files were not sent.")
    log.info("Sent %d files to %s", len(files), topic)


class _Batch:
    """Buffers records. The largest so far is sent alone, so that a size error names one file."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._records: list[Record] = []
        self._bytes = self._largest_accepted = 0

    def add(self, record: Record) -> None:
        size = len(record.key) + len(record.value or b"")
        if size > self._largest_accepted:
            self.flush()
            self._publisher.publish([record])
            self._largest_accepted = size
            return
        self._records.append(record)
        self._bytes += size
        if self._bytes >= _BATCH_BYTES or len(self._records) >= _BATCH_FILES:
            self.flush()

    def flush(self) -> None:
        try:
            self._publisher.publish(self._records)
        except TooLargeError as error:  # The limit was lowered, and no one file is to blame.
            raise UserError(str(error)) from error
        self._records, self._bytes = [], 0


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_MESSAGE_BYTES:
        raise TooLargeError(f"It is over the limit of {MAX_MESSAGE_BYTES:,} bytes.")
    if not path.is_file():
        raise OSError(0, "not a file")
    return path.read_bytes()
