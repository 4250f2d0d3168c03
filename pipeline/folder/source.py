"""A folder as a source of messages: each new or replaced file once, in name order."""

import logging
import math
import time
from collections import deque
from pathlib import Path

from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.files import image_id, list_images
from sptnet.formats.images import open_encoded
from sptnet.inference.repeats import content_key

from ..records import Message, Source
from ..state.checkpoints import FolderCheckpoint
from ..state.reader import read_state

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 1.0
_SCANNING_SHARE = 0.1


class FolderSource:
    """When watching, a file is read once it has stayed unchanged for a second."""

    def __init__(self, folder: Path, state: Path, watch: bool) -> None:
        self._folder = folder
        self._watch = watch
        with read_state(state) as reader:
            self._position: int = reader.get("position", 0)
            self._read = reader.checkpoints.files()
        # Files that were read and are not yet in the state, with the position that covers them.
        self._unsaved: deque[tuple[int, str, str, str]] = deque()
        self._settled_at = self._next_scan = math.inf
        self._scan()
        self._ready = deque(() if watch else self._changed)

    def __len__(self) -> int:
        return len(self._ready)

    def next(self) -> Message | None:
        """Return the next message, or None if there is none for now."""
        if not self._ready and time.monotonic() >= self._settled_at:
            self._settled_at = math.inf
            self._ready.extend(p for p, seen in self._changed.items() if _signature(p) == seen)
        if not self._ready and self._settled_at == math.inf and time.monotonic() >= self._next_scan:
            self._rescan()
        while self._ready:
            if message := self._open(self._ready.popleft()):
                return message
        return None

    def checkpoint(self, position: int) -> FolderCheckpoint:
        """Return the record of the messages before `position`, to be stored with them."""
        files = []
        while self._unsaved and self._unsaved[0][0] <= position:
            files.append(self._unsaved.popleft()[1:])
        return FolderCheckpoint(position, files)

    def _scan(self) -> None:
        """Note the files that are not as they were when last read, with their signatures."""
        started = time.monotonic()
        changed = {}
        for path in list_images(self._folder):
            signature = _signature(path)
            if signature != self._read.get(image_id(path, self._folder), ("",))[0]:
                changed[path] = signature
        self._changed, now = changed, time.monotonic()
        if self._watch:
            self._settled_at = now + _SETTLE_SECONDS
            self._next_scan = now + (now - started) / _SCANNING_SHARE

    def _rescan(self) -> None:
        try:
            self._scan()
        except (OSError, UserError) as error:  # A folder was moved, or its share is away.
            log.warning("Cannot list %s for now: %s", self._folder, error)
            self._next_scan = time.monotonic() + 5 * _SETTLE_SECONDS

    def _open(self, path: Path) -> Message | None:
        name, signature = image_id(path, self._folder), self._changed[path]
        try:
            with open_encoded(path) as file:
                data, refusal = file.read(), None
        except BadImageError as error:
            data, refusal = b"", str(error)
        if self._watch and _signature(path) != signature:
            return None
        key = content_key(data)
        digest = refusal or key.hex()
        # A file that was only touched or copied is not a new image.
        is_new = digest != self._read.get(name, ("", ""))[1]
        source = Source.in_folder(self._position)
        self._position += is_new
        self._read[name] = signature, digest
        self._unsaved.append((self._position, name, signature, digest))
        return Message(name, source, data, [], refusal, key) if is_new else None


def _signature(path: Path) -> str:
    """The change time gives away a replacement that kept the size and the modification time."""
    try:
        status = path.stat()
    except OSError:
        return "unreadable"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
