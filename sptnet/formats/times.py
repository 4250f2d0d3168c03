"""Times of capture, kept as ISO 8601 text."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from sptnet.formats.errors import UserError

_DATE_LENGTH = len("2000-01-01")
_UNIX = re.compile(r"\d{9,10}(\.\d+)?|\d{12,13}")
_DATE = re.compile(r"(\d{1,4})[-/.:](\d{1,2})[-/.:](\d{4}|\d{1,2})(?!\d)[T, ]*(.*)", re.I)
_CLOCK = re.compile(r"(\d{1,2})(:[\d:.,]+)\s*([AP]M)?\s*(UTC|GMT|Z)?\s*([+-][\d:]+)?", re.I)


def parse_time(text: str, day_first: bool | None = None) -> str:
    """Return the ISO form of an ISO, EXIF, Unix or spreadsheet time. A date stays a date."""
    text = text.strip()
    try:
        if _UNIX.fullmatch(text):
            in_milliseconds = text.isdigit() and len(text) > 10
            unix = float(text) / (1000 if in_milliseconds else 1)
            return datetime.fromtimestamp(unix, UTC).isoformat()
        iso = _to_iso(found, day_first) if (found := _DATE.fullmatch(text)) else text
        moment = datetime.fromisoformat(iso)
    except ValueError:
        raise UserError(
            f"the time {text[:40]!r} is invalid or ambiguous. Write it as 2024-01-31 18:05:00."
        ) from None
    return moment.isoformat() if len(iso) > _DATE_LENGTH else moment.date().isoformat()


def is_day_first(texts: Iterable[str]) -> bool | None:
    """Say whether dates that end in the year start with the day, or None if they do not show it."""
    dates = (found for text in texts if (found := _DATE.match(text)) and len(found[3]) == 4)
    orders = {int(d[1]) > 12 for d in dates if (int(d[1]) > 12) != (int(d[2]) > 12)}
    return orders.pop() if len(orders) == 1 else None


def to_seconds(time: str | None) -> float | None:
    """Return Unix seconds, or None for a date alone. A time without a zone is taken as UTC."""
    if time is None or len(time) <= _DATE_LENGTH:
        return None
    moment = datetime.fromisoformat(time)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _to_iso(date: re.Match[str], day_first: bool | None) -> str:
    year, month, day, rest = date.groups()
    if len(year) < 4:
        if len(day) < 4 or (day_first is None and int(year) != int(month)):
            raise ValueError
        year, month, day = (day, month, year) if day_first else (day, year, month)
    if clock := _CLOCK.fullmatch(rest):
        hour = int(clock[1])
        if clock[3]:
            hour = hour % 12 + 12 * (clock[3].upper() == "PM")
        rest = f"{hour:02}{clock[2]}{clock[5] or ('Z' if clock[4] else '')}"
    return f"{year}-{month:0>2}-{day:0>2}" + (f"T{rest}" if rest else "")
