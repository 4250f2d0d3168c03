"""From a Kafka record to a message that is safe to echo: within limits, with no signed link."""

import re
from contextlib import suppress
from typing import Any

from sptnet.formats.context import Context
from sptnet.formats.links import Link, link_in

from ..records import NO_CONTEXT, Message, Source
from .reader import CorruptRecord

# Results repeat the key and the headers, and must fit any topic.
MAX_KEY_BYTES = 4096
MAX_HEADER_BYTES = 2**16
_NOT_TEXT = (b"\xff\xd8", b"\x89PNG")
_URL = re.compile(r"""(?:https?|s3)://[^\s"<>]+""", re.I)


def to_message(record: Any) -> Message:
    timestamp = -1 if record.timestamp is None else record.timestamp
    source = Source(record.topic, record.partition, record.offset, timestamp)
    # kafka-python can receive a null header value, and cannot send one.
    headers = [(name, value or b"") for name, value in record.headers]
    key, data, refusal = record.key, record.value or b"", None
    if isinstance(record, CorruptRecord):
        refusal = "its Kafka batch is damaged, or has a header name that is not UTF-8"
    if key and len(key) > MAX_KEY_BYTES:
        key, refusal = None, f"the key is longer than the limit of {MAX_KEY_BYTES:,} bytes"
    if sum(len(name.encode()) + len(value) + 8 for name, value in headers) > MAX_HEADER_BYTES:
        headers, refusal = [], f"the headers are over the limit of {MAX_HEADER_BYTES:,} bytes"
    # Searching a picture for text would take longer than all else here.
    is_picture = data.startswith(_NOT_TEXT)
    link = None if is_picture else link_in(data)
    # A value that is other text, such as JSON around a link, becomes a dead letter.
    if not is_picture:
        data = str(link).encode() if link else _redacted(data, None)
    headers = [(name, _redacted(value, link)) for name, value in headers]
    image_id = _redacted(key, link).decode(errors="backslashreplace") if key else source.address
    context = Context.from_headers(headers) if headers else NO_CONTEXT
    return Message(image_id, source, data, headers, refusal, context=context, link=link)


def _redacted(value: bytes, own: Link | None) -> bytes:
    """Remove the credentials of the message's own link, and of any signed URL, from text."""

    def redact(url: re.Match[str]) -> str:
        link = Link(url[0])
        return str(link) if link == own or _is_signed(url[0]) else url[0]

    if b"://" not in value:
        return value
    with suppress(UnicodeDecodeError):
        return _URL.sub(redact, value.decode()).encode()
    return value


def _is_signed(url: str) -> bool:
    """Whether it has a user name, or a parameter that `Link` drops as a signature's."""
    base, _, query = url.partition("#")[0].partition("?")
    plain = "https://host/"
    dropped = (str(Link(f"{plain}?{part}")) == plain for part in query.split("&") if part)
    return str(Link(base)) != base or any(dropped)
