"""Frames that hold several of toy_world's pictures, each with its box."""

import io

import toy_world
from PIL import ExifTags, Image

TILE = toy_world.SIZE
# The crop's margin gives these pixels back, so a crop is exactly its picture.
_INSET = 1.5
_HEADER = ["path", "xmin", "ymin", "xmax", "ymax"]


def frame(numbers, index=3, time=None):
    """Return a PNG with a tile for each class number, and the boxes whose crops are the tiles.

    The default index draws typical pictures. At others, one in twenty is odd enough to be novel.
    """
    canvas = Image.new("RGB", (TILE * len(numbers), TILE))
    boxes = []
    for place, number in enumerate(numbers):
        tile = Image.open(io.BytesIO(toy_world.picture(number, 10**6 + 1000 * index + place)))
        left = TILE * place
        canvas.paste(tile, (left, 0))
        boxes.append([left + _INSET, _INSET, left + TILE - _INSET, TILE - _INSET])
    encoded, exif = io.BytesIO(), Image.Exif()
    if time:
        exif[ExifTags.Base.DateTime] = time
    canvas.save(encoded, "PNG", exif=exif)
    return encoded.getvalue(), boxes


def write_table(path, boxes_by_name):
    rows = [[name, *box] for name, boxes in boxes_by_name.items() for box in boxes]
    path.write_text("".join(f"{','.join(map(str, row))}\n" for row in [_HEADER, *rows]))
    return path
