"""Observations as Kafka records. Each holds a batch, since a record costs more than an image."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct, msgpack

from sptnet.inference.thumbnails import FrameThumbnail

from ..records import Draw, Headers, Observation, unpack_headers

# Half of a topic's default limit, so that the observation which passes it still fits.
RECORD_BYTES = 2**19


class _Packed(Struct, array_like=True, gc=False):
    result: bytes
    """JSON, as on the results topic."""
    headers: Headers
    embedding: bytes
    """Little-endian float32, or nothing."""
    thumbnail: bytes | None
    frame: FrameThumbnail | None
    draw: Draw | None
    outline: list[float] | None


_BATCH = msgpack.Decoder(list[_Packed])


def pack(
    observations: Sequence[Observation], results: Sequence[bytes]
) -> Iterator[tuple[bytes, bytes]]:
    """Yield the keys and values of records. `results` has each observation's result as JSON."""
    batch: list[_Packed] = []
    size = 0
    for seen, result in zip(observations, results, strict=True):
        vector = b"" if seen.embedding is None else np.asarray(seen.embedding, "<f4").tobytes()
        batch.append(
            _Packed(
                result, seen.headers, vector, seen.thumbnail, seen.frame, seen.draw, seen.outline
            )
        )
        size += len(result) + len(vector) + len(seen.thumbnail or b"")
        size += len(seen.frame.jpeg) if seen.frame else 0
        size += sum(len(name) + len(value) for name, value in seen.headers)
        if size >= RECORD_BYTES:
            yield seen.result["id"].encode(), msgpack.encode(batch)
            batch, size = [], 0
    if batch:
        yield observations[-1].result["id"].encode(), msgpack.encode(batch)


def unpack(value: bytes) -> list[Observation]:
    """Raise ValueError or TypeError for a record that no worker wrote."""
    if value.startswith(b"["):
        return [_from_first_release(value)]
    batch = _BATCH.decode(value)
    results = json.loads(b"[%b]" % b",".join(each.result for each in batch))
    return [
        Observation(
            result, p.headers, _vector(p.embedding), p.thumbnail, p.frame, p.draw, p.outline
        )
        for result, p in zip(results, batch, strict=True)
    ]


def _from_first_release(value: bytes) -> Observation:
    """Release 0.1.0 wrote one a record: a line of JSON, then the vector and the thumbnail."""
    line, _, rest = value.partition(b"\n")
    result, headers, length = json.loads(line)
    embedding, thumbnail = _vector(rest[:length]), rest[length:] or None
    return Observation(result, unpack_headers(headers), embedding, thumbnail)


def _vector(data: bytes) -> np.ndarray | None:
    return np.frombuffer(data, "<f4") if data else None
