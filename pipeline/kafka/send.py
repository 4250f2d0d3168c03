"""Sending a folder's files to the images topic."""

import logging
import time
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import Any

from kafka.errors import MessageSizeTooLargeError

from sptnet.formats.errors import UserError
from sptnet.formats.files import image_id, list_images
from sptnet.formats.progress import progress
from sptnet.pipeline.kafka.cluster import MAX_MESSAGE_BYTES, Cluster

log = logging.getLogger(__name__)

# kafka-python does not bound what waits to be sent.
_MAX_UNCONFIRMED_BYTES = 2**25
_MAX_UNCONFIRMED_FILES = 1000


def send_folder(folder: Path, cluster: Cluster, rate: float | None = None) -> None:
    """Send each file under its path as the key, at most `rate` a second. Raises if any failed."""
    files = list_images(folder)
    if not files:
        raise UserError(f"{folder} holds no files.")
    cluster.ensure_topics("images")
    unconfirmed: deque[tuple[Path, int, Any]] = deque()
    unconfirmed_bytes = failures = 0

    def fail(path: Path, error: Exception) -> None:
        nonlocal failures
        failures += 1
        reason = error.strerror if isinstance(error, OSError) else "too large for the topic"
        log.error("%s was not sent: %s", path, reason)

    def confirm_oldest() -> int:
        path, length, future = unconfirmed.popleft()
        try:
            future.get()
        except MessageSizeTooLargeError as error:
            fail(path, error)
        return length

    with cluster.explaining(), closing(cluster.producer()) as producer:
        started = time.monotonic()
        for number, path in enumerate(progress(files, "Sending")):
            if rate:
                time.sleep(max(0, started + number / rate - time.monotonic()))
            try:
                data = _read(path)
                key = image_id(path, folder).encode()
                future = producer.send(cluster.topic("images"), data, key)
            except (OSError, MessageSizeTooLargeError) as error:
                fail(path, error)
                continue
            unconfirmed.append((path, len(data), future))
            unconfirmed_bytes += len(data)
            while (
                unconfirmed_bytes > _MAX_UNCONFIRMED_BYTES
                or len(unconfirmed) > _MAX_UNCONFIRMED_FILES
            ):
                unconfirmed_bytes -= confirm_oldest()
        while unconfirmed:
            confirm_oldest()
    if failures:
        raise UserError(f"{failures} of {len(files)} files were not sent.")
    log.info("Sent %d files to %s", len(files), cluster.topic("images"))


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_MESSAGE_BYTES:
        raise MessageSizeTooLargeError
    if not path.is_file():
        raise OSError(0, "not a file")
    return path.read_bytes()
