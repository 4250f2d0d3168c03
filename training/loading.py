"""Hashing and decoding images on a thread pool, in order and with bounded prefetch."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from sptnet.formats.boxes import Box, box_key
from sptnet.formats.cpus import usable_cpus
from sptnet.formats.crops import read_frame
from sptnet.formats.datasets import Example
from sptnet.formats.errors import BadImageError
from sptnet.formats.images import Pixels, open_encoded, to_pixels

_PREFETCH = 256
_MAX_THREADS = 16


class Crop(NamedTuple):
    """All that an example's pixels depend on. With no box, it is the whole frame."""

    path: Path
    box: Box | None = None
    frame_boxes: tuple[Box, ...] = ()  # All the image's boxes: they set the scale of its decoding.

    def __str__(self) -> str:
        return f"{self.path} {box_key(self.box)}" if self.box else str(self.path)


def crops_of(examples: Sequence[Example]) -> list[Crop]:
    """Pass a whole data set and select afterwards, so that each image keeps all its boxes."""
    listed = defaultdict(list)
    for example in examples:
        if example.box:
            listed[example.path].append(example.box)
    boxes = {path: tuple(sorted(found)) for path, found in listed.items()}
    return [Crop(e.path, e.box, boxes[e.path] if e.box else ()) for e in examples]


def digests(crops: Iterable[Crop]) -> Iterator[str | BadImageError]:
    """Yield a key for each crop's pixels. That of a whole frame is the file's SHA-256."""
    return _by_image(_digests, crops)


def decoded(crops: Iterable[Crop], size: int) -> Iterator[Pixels | BadImageError]:
    """Yield the network's input for each crop, uint8 (size, size, 3)."""
    return map_pictures(lambda picture: to_pixels(picture, size), crops, size)


def map_pictures[T](
    function: Callable[[Image.Image], T], crops: Iterable[Crop], size: int
) -> Iterator[T | BadImageError]:
    """Apply `function` to each crop's picture. Successive crops of an image share one decode."""

    def read(of_image: list[Crop]) -> Iterator[T | BadImageError]:
        frame = read_frame(of_image[0].path, size, of_image[0].frame_boxes)
        for crop in of_image:
            try:
                yield function(frame.crop(crop.box))
            except BadImageError as error:
                yield error.with_traceback(None)  # The traceback would keep the frame alive.

    return _by_image(read, crops)


def _digests(of_image: list[Crop]) -> list[str]:
    path, _, frame_boxes = of_image[0]
    with open_encoded(path) as file:
        digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
    digest.update("".join(map(box_key, frame_boxes)).encode())
    return [digest.hexdigest() + box_key(crop.box) for crop in of_image]


def _by_image[T](
    read: Callable[[list[Crop]], Iterable[T | BadImageError]], crops: Iterable[Crop]
) -> Iterator[T | BadImageError]:
    def attempt(of_image: list[Crop]) -> list[T | BadImageError]:
        try:
            return list(read(of_image))
        except BadImageError as error:
            return [error] * len(of_image)

    images = [list(run) for _, run in groupby(crops, lambda crop: (crop.path, crop.frame_boxes))]
    threads = min(usable_cpus(), _MAX_THREADS)
    ahead = max(threads, _PREFETCH // max(map(len, images), default=1))
    with ThreadPoolExecutor(threads) as pool:
        for outcomes in pool.map(attempt, images, buffersize=ahead):
            yield from outcomes
