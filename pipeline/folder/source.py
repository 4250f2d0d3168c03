"""A folder or an S3 prefix as messages: each new or replaced file once, in name order."""

import hashlib
import json
import logging
import math
import os
import time
from collections import deque
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from sptnet.formats.context import Context
from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.fetcher import Fetcher
from sptnet.formats.files import image_id, warn_skipped
from sptnet.formats.images import open_encoded
from sptnet.formats.links import Link, is_url
from sptnet.formats.listing import Describer, ListedImage, Place, list_place, require_allowed
from sptnet.formats.scenes import complete
from sptnet.inference.intake import unembedded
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
_MOST_UNSAVED = 5000
_MOST_BYTES_AT_ONCE = 2**22
_BOXES = " boxes "


class FolderSource:
    """When watching, a file is read once it has stayed unchanged for a second.

    A file is also read again when the table gives it other boxes.
    """

    def __init__(
        self, folder: Place, describer: Describer, fetcher: Fetcher, state: StateReader, watch: bool
    ) -> None:
        self._folder, self._describer, self._fetcher = folder, describer, fetcher
        if isinstance(folder, Path):
            self._root, self._key = folder.resolve().as_posix(), os.fsencode(folder.resolve())
        else:
            self._root = str(folder).rstrip("/")
            self._key = self._root.encode()
        self._state = state
        self._watch = watch
        self._position = self._saved_position = state.get("position", 0)
        # Files that were read and are not yet in the state, with the position that covers them.
        # Where a decoder does the reading, the message has the content's digest once answered.
        self._unsaved: deque[tuple[int, SeenFile, Message | None]] = deque()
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

    def take(self, limit: int) -> list[Message]:
        """Return up to `limit` messages. With none, more may come later or after a checkpoint."""
        if not self._ready and time.monotonic() >= self._settled_at:
            self._settled_at = math.inf
            self._ready.extend(pair for pair in self._changed if _signature(pair[0]) == pair[1])
        # A scan compares with the state, so all that was read must be in it.
        if self._drained and not self._unsaved and time.monotonic() >= self._next_scan:
            self._rescan()
        messages: list[Message] = []
        while limit and not messages and self._ready and len(self._unsaved) < _MOST_UNSAVED:
            messages = self._open_some(limit)
        return messages

    def checkpoint(self, answered: int) -> FolderCheckpoint | None:
        """Return what to store along with the next `answered` messages, or None if nothing."""
        self._saved_position += answered
        read = []
        while self._unsaved and self._unsaved[0][0] <= self._saved_position:
            _, file, unread = self._unsaved.popleft()
            read.append(file._replace(fingerprint=_fingerprint(unread)) if unread else file)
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
        found = self._describer.describe(
            list_place(self._folder, skipped.__setitem__), not self._watch
        )
        require_allowed(found, self._fetcher)
        listed = {image.id: (image, _signature(image)) for image in found}
        hidden = tuple(f"{image_id(path, Path(str(self._folder)))}/" for path in skipped)
        self._gone = []
        for name, signature in self._state.files.signatures(self._key):
            if name in listed and _is_unchanged(signature, listed[name][1]):
                del listed[name]
            elif name not in listed and not name.startswith(hidden):
                self._gone.append(name)
        for path, reason in sorted(skipped.items() - self._skipped.items()):
            warn_skipped(path, reason)
        skipped_folders().set(len(skipped))
        self._changed, self._skipped, now = [*listed.values()], skipped, time.monotonic()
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

    def _open_some(self, limit: int) -> list[Message]:
        """Stop at `limit` results, or once files that had to be read here take much memory."""
        names = [image.id for image, _ in islice(self._ready, limit)]
        seen, messages, size = self._state.files.seen_before(names), [], 0
        directory = cache(_inode)
        for name in names:
            image, signature = self._ready.popleft()
            is_new = not (self._watch or name in seen or unembedded(image.context))
            if is_new and isinstance(place := image.place, Path):
                inode = directory(os.path.dirname(place))  # noqa: PTH120 (a Path is slow)
                messages.append(self._unread(image, signature, inode))
            elif message := self._open(image, signature):
                messages.append(message)
                size += len(message.data)
            limit -= len(image.context.parts)
            if limit <= 0 or size >= _MOST_BYTES_AT_ONCE:
                break
        return messages

    def _unread(self, image: ListedImage, signature: str, directory: str) -> Message:
        """A name that was never seen is a new image, whatever its content. A decoder reads it."""
        assert isinstance(image.place, Path)
        source = Source.in_folder(self._position)
        message = Message(image.id, source, b"", [], context=image.context, path=image.place)
        self._position += 1
        file = SeenFile(self._key, image.id, signature, directory, b"", image.id)
        self._unsaved.append((self._position, file, message))
        return message

    def _open(self, image: ListedImage, signature: str) -> Message | None:
        place, context, source = image.place, image.context, Source.in_folder(self._position)
        if isinstance(place, Link):  # The worker fetches it, so the listing stands for its content.
            message = Message(image.id, source, b"", [], context=context, link=place)
            directory = "link"
            identity = fingerprint(
                image.id, _object_content(image.signature) + _boxes_suffix(context)
            )
        else:
            try:
                with open_encoded(place) as opened:
                    data, refusal = opened.read(), None
            except BadImageError as error:
                data, refusal = b"", str(error)
            if self._watch and _signature(image) != signature:
                return None
            key, context = content_key(data), complete(context, image.name, data)
            message = Message(image.id, source, data, [], refusal, key, context)
            identity, directory = _fingerprint(message), _inode(str(place.parent))
        file = SeenFile(self._key, image.id, signature, directory, identity, image.id)
        given, is_new = self._identify(file)
        # A link that had expired may have been signed anew.
        is_new |= isinstance(place, Link) and self._state.ledger.was_rejected(given)
        self._position += is_new
        self._unsaved.append((self._position, file._replace(id=given), None))
        return replace(message, id=given) if is_new else None

    def _identify(self, file: SeenFile) -> tuple[str, bool]:
        """Return a file's id, and whether it is to be answered."""
        before = self._state.files.get(file.folder, file.name)
        if before and before.directory == file.directory:  # It was touched, or replaced.
            return before.id, before.fingerprint != file.fingerprint
        if known := self._state.files.id_of(file):  # Its folder was moved or copied.
            return known, False
        # Another image's id would hide that image's label.
        absolute = f"{image_id(self._root)}/{file.name}"
        free = (name for name in (file.name, absolute) if not self._state.ledger.has_id(name))
        return next(free, f"{absolute}#{self._position}"), True


def _exists(folder: bytes) -> bool:
    name = os.fsdecode(folder)
    return bool(name) and (is_url(name) or Path(name).is_dir())


def _fingerprint(message: Message) -> bytes:
    content = message.refusal or (message.digest or b"").hex()
    return fingerprint(message.id, content + _boxes_suffix(message.context))


def _inode(directory: str) -> str:
    try:
        return str(Path(directory).stat().st_ino)
    except OSError:
        return "unreadable"


def _is_unchanged(stored: str, found: str) -> bool:
    """A run without the table must not replace the answers for a file's boxes by one."""
    return found in (stored, stored.partition(_BOXES)[0])


def _signature(image: ListedImage) -> str:
    if isinstance(image.place, Path):
        own = _file_signature(image.place)
    else:
        own = image.signature or _digest(image.place.secret)
    return own + _boxes_suffix(image.context)


def _boxes_suffix(context: Context) -> str:
    if context.boxes is None and context.failure is None:
        return ""
    return _BOXES + _digest(json.dumps([context.boxes, context.failure]))


def _object_content(signature: str) -> str:
    """Drop the time from an S3 object's size, time and ETag: the same upload is the same image."""
    fields = signature.split()
    return signature if len(fields) != 3 or fields[2] == "None" else f"{fields[0]} {fields[2]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _file_signature(path: Path) -> str:
    """The change time gives away a replacement that kept the size and the modification time."""
    try:
        status = path.stat()
    except OSError:
        return "unreadable"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
