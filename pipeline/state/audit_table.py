"""The audit sample, and a person's replies on it.

Each day keeps the arrivals of lowest priority, and questions go in order of priority. So a picture
has been asked about exactly if its priority lay below a threshold, which is the chance of that.
"""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sptnet.discovery.catalog import Catalog
from sptnet.formats.state_folder import read_meta

from ..audit.sampling import today
from ..records import Observation
from ..review.names import awaits_review
from .ledger import Entry

DAYS_KEPT = 7
REPLIES_KEPT = 10_000

_WAITING = "FROM audit WHERE replied_in IS NULL"


class Reply(NamedTuple):
    key: int
    seen: float
    camera: str | None
    arrival_class: int
    arrived_in: int
    """The catalog version that the worker answered with."""
    class_id: int
    truth: int | None
    """A class, NOVEL for none of the named ones, or None if the person could not tell."""
    replied_in: int
    """The catalog version whose names the person chose from."""
    asked: float
    """The chance that such an arrival has been asked about."""


class AuditTable:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def add(self, drawn: Sequence[tuple[Entry, Observation]], capacity: int) -> None:
        """Take arrivals that workers offered, and keep today's `capacity` of lowest priority."""
        day, threshold = read_meta(self._db, "audit_day", (0, 1))
        if (now := today()) > day:
            day, threshold = now, 1
            self._expire()
        added = 0
        for entry, seen in drawn:
            if seen.draw and seen.thumbnail and seen.draw.priority < threshold:
                about = entry.key, entry.id, entry.seen, entry.camera, day
                answer = entry.class_id, seen.result["catalog_version"]
                self._db.execute(
                    f"INSERT INTO audit SELECT {7 * '?, '}class_id, ?, ?, NULL, NULL, 0 "
                    "FROM ledger WHERE key = ?",
                    (*about, *answer, *seen.draw, entry.key),
                )
                self._db.execute(
                    "INSERT INTO audit_images VALUES (?, ?)", (entry.key, seen.thumbnail)
                )
                added += 1
        if added:
            threshold = self._cap(day, threshold, capacity)
            query = "REPLACE INTO meta VALUES ('audit_day', ?)"
            self._db.execute(query, (json.dumps([day, threshold]),))

    def note_names(self, before: Catalog, after: Catalog) -> None:
        """Record the version in which each class got a name. Those named earlier get 0."""
        was, now = (
            {info.id for info in catalog.classes if not awaits_review(info)}
            for catalog in (before, after)
        )
        if was != now:
            rows = [(i, 0 if i in was else after.version) for i in was | now]
            self._db.executemany("INSERT OR IGNORE INTO named VALUES (?, ?)", rows)
            unnamed = set(after.ids.tolist()) - now
            self._db.executemany("DELETE FROM named WHERE class_id = ?", zip(unnamed))

    def named_in(self) -> dict[int, int]:
        return dict(self._db.execute("SELECT class_id, version FROM named"))

    def waiting(self) -> int:
        return self._db.execute(f"SELECT count(*) {_WAITING}").fetchone()[0]

    def next_key(self) -> int | None:
        row = self._db.execute(f"SELECT key {_WAITING} ORDER BY priority LIMIT 1").fetchone()
        return row and row[0]

    def picture(self, key: int) -> bytes | None:
        row = self._db.execute("SELECT jpeg FROM audit_images WHERE key = ?", (key,)).fetchone()
        return row and row[0]

    def picture_keys(self, image_id: str) -> list[int]:
        query = "SELECT key FROM audit_images JOIN audit USING (key) WHERE id = ?"
        return [key for (key,) in self._db.execute(query, (image_id,))]

    def replies(self) -> list[Reply]:
        """Return them in order of arrival."""
        query = (
            f"SELECT {', '.join(Reply._fields)} FROM audit WHERE replied_in NOT NULL ORDER BY key"
        )
        return [*map(Reply._make, self._db.execute(query))]

    def reply(self, key: int, truth: int | None, version: int) -> bool:
        """Return False if the picture waits for no reply."""
        row = self._db.execute(f"SELECT priority {_WAITING} AND key = ?", (key,)).fetchone()
        if row is None:
            return False
        # The first priority that was left out gives unbiased weights. The last one taken would not.
        query = f"SELECT ifnull(min(priority), 1) {_WAITING} AND priority > ?"
        threshold = self._db.execute(query, row).fetchone()
        query = "UPDATE audit SET truth = ?, replied_in = ? WHERE key = ?"
        self._db.execute(query, (truth, version, key))
        self._db.execute(
            "UPDATE audit SET asked = min(chance, ?1) "
            "WHERE replied_in NOT NULL AND asked < min(chance, ?1)",
            threshold,
        )
        self._db.execute(
            "DELETE FROM audit WHERE key IN (SELECT key FROM audit WHERE replied_in NOT NULL "
            "ORDER BY key DESC LIMIT -1 OFFSET ?)",
            (REPLIES_KEPT,),
        )
        return True

    def withdraw(self, key: int) -> bool:
        """Take a reply back, so that it is asked again. Return False if there is none."""
        query = (
            "UPDATE audit SET truth = NULL, replied_in = NULL WHERE key = ? AND replied_in NOT NULL"
        )
        withdrawn = self._db.execute(query, (key,)).rowcount
        self._drop_unaskable()
        return bool(withdrawn)

    def remove_pictures(self, keys: Iterable[int]) -> None:
        """A reply outlives its picture."""
        self._db.executemany("DELETE FROM audit_images WHERE key = ?", zip(keys))
        self._drop_unaskable()

    def _cap(self, day: int, threshold: float, capacity: int) -> float:
        """Return the day's new threshold."""
        query = f"SELECT priority {_WAITING} AND day = ? ORDER BY priority LIMIT 1 OFFSET ?"
        (threshold,) = self._db.execute(query, (day, capacity)).fetchone() or (threshold,)
        row = threshold, day
        self._db.execute(f"DELETE {_WAITING} AND priority >= ? AND day = ?", row)
        self._db.execute("UPDATE audit SET chance = ?1 WHERE chance > ?1 AND day = ?2", row)
        return threshold

    def _expire(self) -> None:
        """Make room for a new day. Days without arrivals do not count."""
        query = "SELECT DISTINCT day FROM audit ORDER BY day DESC LIMIT 1 OFFSET ?"
        if last := self._db.execute(query, (DAYS_KEPT - 1,)).fetchone():
            self._db.execute("UPDATE audit SET chance = 0 WHERE chance > 0 AND day <= ?", last)
            expired = self._db.execute("SELECT key FROM audit WHERE day <= ?", last).fetchall()
            self.remove_pictures(key for (key,) in expired)

    def _drop_unaskable(self) -> None:
        self._db.execute(f"DELETE {_WAITING} AND key NOT IN (SELECT key FROM audit_images)")
