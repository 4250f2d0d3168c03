"""A test picture, and ways to encode and compare it."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from sptnet.formats.images import decode

SIZE = 32


def scene():
    """A smooth picture with no symmetry, which lossy formats keep well."""
    rows, columns = np.indices((96, 128))
    return Image.fromarray(np.dstack([rows * 2.6, columns * 2, 255 - rows - columns]).astype("u1"))


def encode(image, kind, **options):
    encoded = io.BytesIO()
    image.save(encoded, kind, **options)
    return encoded.getvalue()


def difference(source, expected):
    return np.abs(decode(source, SIZE).astype(int) - decode(expected, SIZE)).mean()


def png(width, height, depth, colour_type, rows):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )
