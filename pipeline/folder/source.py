"""A folder as a source of messages: each new or replaced file once, in name order."""

import logging
import math
import os
import time
from collections import deque
from pathlib import Path

from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.files import image_id, list_images, warn_skipped
from sptnet.formats.images import open_encoded
from sptnet.inference.repeats import content_key

from ..monitoring.metrics import skipped_folders
from ..records import Message, Source
from ..state.checkpoints import FolderCheckpoint
from ..state.file_table import SeenFile, fingerprint
from ..state.reader import StateReader

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 1.0
_SCANNING_SHARE = 0.1
# Files that turn out to be known are stored in batches of this size.
_MOST_UNSAVED = 1000


class FolderSource:
    """When watching, a file is read once it has stayed unchanged for a second."""

    def __init__(self, folder: Path, state: StateReader, watch: bool) -> None:
        self._folder = folder
        self._root = folder.resolve()
        self._key = os.fsencode(self._root)
        self._state = state
        self._watch = watch
        self._position = self._saved_position = state.get("position", 0)
        # Files that were read and are not yet in the state, with the position that covers them.
        self._unsaved: deque[tuple[int, SeenFile]] = deque()
        self._gone: list[str] = []
        self._vanished_folders = [key for key in state.files.folders() if not _exists(key)]
        self._settled_at = self._next_scan = math.inf
        self._skipped: dict[Path, str] = {}
        self.error: str | None = None
        """Why the folder itself cannot be listed now."""
        self._scan()
        self._ready = deque(() if watch else self._changed)

    def __len__(self) -> int:
        return len(self._ready)

    def next(self) -> Message | None:
        """Return the next message, or None if there is none until later or until a checkpoint."""
        if not self._ready and time.monotonic() >= self._settled_at:
            self._settled_at = math.inf
            self._ready.extend(p for p, seen in self._changed.items() if _signature(p) == seen)
        # A scan compares with the state, so all that was read must be in it.
        if self._drained and not self._unsaved and time.monotonic() >= self._next_scan:
            self._rescan()
        while self._ready and len(self._unsaved) < _MOST_UNSAVED:
            if message := self._open(self._ready.popleft()):
                return message
        return None

    def checkpoint(self, answered: int) -> FolderCheckpoint | None:
        """Return what to store along with the next `answered` messages, or None if nothing."""
        self._saved_position += answered
        read = []
        while self._unsaved and self._unsaved[0][0] <= self._saved_position:
            read.append(self._unsaved.popleft()[1])
        gone: dict[bytes, list[str] | None] = {self._key: self._gone} if self._gone else {}
        self._gone = []
        # Not earlier: this may be such a folder, moved, with labels that the ledger has dropped.
        if self._drained and not self._unsaved:
            gone |= dict.fromkeys(self._vanished_folders)
            self._vanished_folders = []
        return FolderCheckpoint(self._saved_position, read, gone) if read or gone else None

    @property
    def _drained(self) -> bool:
        return not self._ready and self._settled_at == math.inf

    def _scan(self) -> None:
        """Note the files that are new, changed or gone since the state last saw them."""
        started = time.monotonic()
        skipped: dict[Path, str] = {}
        paths = list_images(self._folder, skipped.__setitem__)
        listed = {image_id(path, self._folder): (path, _signature(path)) for path in paths}
        hidden = tuple(f"{image_id(path, self._folder)}/" for path in skipped)
        self._gone = []
        for name, signature in self._state.files.signatures(self._key):
            if name in listed and listed[name][1] == signature:
                del listed[name]
            elif name not in listed and not name.startswith(hidden):
                self._gone.append(name)
        for path, reason in sorted(skipped.items() - self._skipped.items()):
            warn_skipped(path, reason)
        skipped_folders().set(len(skipped))
        self._changed, self._skipped, now = dict(listed.values()), skipped, time.monotonic()
        if self._watch:
            self._settled_at = now + _SETTLE_SECONDS
            self._next_scan = now + (now - started) / _SCANNING_SHARE

    def _rescan(self) -> None:
        try:
            self._scan()
            self.error = None
        except (OSError, UserError) as error:  # A folder was moved, or its share is away.
            self.error = "cannot list the folder"
            log.warning("Cannot list %s for now: %s", self._folder, error)
            self._next_scan = time.monotonic() + 5 * _SETTLE_SECONDS

    def _open(self, path: Path) -> Message | None:
        name, signature = image_id(path, self._folder), self._changed[path]
        try:
            with open_encoded(path) as encoded:
                data, refusal = encoded.read(), None
        except BadImageError as error:
            data, refusal = b"", str(error)
        if self._watch and _signature(path) != signature:
            return None
        key = content_key(data)
        identity = fingerprint(name, refusal or key.hex())
        file = SeenFile(self._key, name, signature, _inode(path.parent), identity, name)
        given, is_new = self._identify(file)
        source = Source.in_folder(self._position)
        self._position += is_new
        self._unsaved.append((self._position, file._replace(id=given)))
        return Message(given, source, data, [], refusal, key) if is_new else None

    def _identify(self, file: SeenFile) -> tuple[str, bool]:
        """Return a file's id, and whether it is to be answered."""
        before = self._state.files.get(file.folder, file.name)
        if before and before.directory == file.directory:  # It was touched, or replaced.
            return before.id, before.fingerprint != file.fingerprint
        if known := self._state.files.id_of(file.fingerprint):  # Its folder was moved or copied.
            return known, False
        # Another image's id would hide that image's label.
        absolute = f"{image_id(self._root.as_posix())}/{file.name}"
        free = (name for name in (file.name, absolute) if not self._state.ledger.has_id(name))
        return next(free, f"{absolute}#{self._position}"), True


def _exists(folder: bytes) -> bool:
    return bool(folder) and Path(os.fsdecode(folder)).is_dir()


def _inode(directory: Path) -> str:
    try:
        return str(directory.stat().st_ino)
    except OSError:
        return "unreadable"


def _signature(path: Path) -> str:
    """The change time gives away a replacement that kept the size and the modification time."""
    try:
        status = path.stat()
    except OSError:
        return "unreadable"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
