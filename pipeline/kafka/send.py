"""Sending files, and links, to the images topic."""

import logging
import threading
import time
from contextlib import closing
from pathlib import Path

from sptnet.formats.errors import UserError
from sptnet.formats.links import Link
from sptnet.formats.listing import ContextOptions, Describer, ListedImage, Place, list_place
from sptnet.formats.progress import progress
from sptnet.formats.scenes import complete

from ..monitoring.health import LoopHealth
from .cluster import Cluster
from .publisher import Publisher, Record, TooLargeError
from .topics import MAX_MESSAGE_BYTES

log = logging.getLogger(__name__)

# kafka-python does not bound what waits to be sent.
_BATCH_BYTES = 2**24
_BATCH_FILES = 1000


def send_folder(
    folder: Place | None,
    cluster: Cluster,
    rate: float | None = None,
    options: ContextOptions | None = None,
) -> None:
    """Send each image under its id as the key, at most `rate` a second. Raises if any failed.

    Without a folder, they are the images of the table. Links are sent, and not fetched.
    """
    describer = Describer(options or ContextOptions())
    files = describer.describe(list_place(folder)) if folder else describer.table_images()
    if not files:
        raise UserError(f"{folder} holds no files.")
    files = describer.with_scenes(files)
    cluster.ensure_topics("images")
    topic, failures = cluster.topic("images"), 0
    publisher = Publisher(cluster, threading.Event(), LoopHealth("send"))
    with cluster.explaining(), closing(publisher):
        batch, started = _Batch(publisher), time.monotonic()
        for number, image in enumerate(progress(files, "Sending")):
            if rate and (early := started + number / rate - time.monotonic()) > 0:
                batch.flush()
                time.sleep(early)
            try:
                batch.add(_record(topic, image))
            except (OSError, TooLargeError) as error:
                failures += 1
                log.error("%s was not sent: %s", image.place, getattr(error, "strerror", error))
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
        size += sum(len(name) + len(value) for name, value in record.headers or [])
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


def _record(topic: str, image: ListedImage) -> Record:
    if isinstance(image.place, Link):
        value, context = image.place.secret.encode(), image.context
    else:
        value = _read(image.place)
        context = complete(image.context, image.name, value)
    return Record(topic, image.id.encode(), value, context.to_headers())


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_MESSAGE_BYTES:
        raise TooLargeError(f"It is over the limit of {MAX_MESSAGE_BYTES:,} bytes.")
    if not path.is_file():
        raise OSError(0, "not a file")
    return path.read_bytes()
