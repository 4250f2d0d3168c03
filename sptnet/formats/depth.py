"""Scaling 16-bit, 32-bit, signed and float samples to bytes.

Files seldom state their range: cameras store 12 bits in 16, and floats run to 1 or to 255.
So the range is the smallest usual one that holds the picture.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Hot pixels are at most this share of a sensor's, and form no 3 x 3 block.
_OUTLIER_SHARE = 0.001
# Noise and resampling take data below black, and floats above white, by this share of the range.
_OVERSHOOT = 1 / 8
# GDAL and netCDF fill missing data with floats near the largest.
_FILL_MAGNITUDE = np.float32(1e30)
_SAMPLES_PER_BLOCK = 2**18


class Range(NamedTuple):
    black: float
    white: float


def to_bytes(
    values: NDArray, stated: Range | None = None, nodata: float | None = None
) -> NDArray[np.uint8]:
    """Scale (height, width) or (height, width, bands) samples. NaN and `nodata` become black."""
    if values.dtype == np.uint8:
        return values
    missing = _missing(values, nodata)
    if missing is not None:
        values = np.where(missing, 0, values)
    black, white = stated or infer_range(values)
    scaled = np.empty(values.shape, np.uint8)
    # In blocks, since a float copy of the whole picture would triple the memory.
    step = max(1, _SAMPLES_PER_BLOCK // values[0].size)
    for top in range(0, len(values), step):
        block = values[top : top + step].clip(black, white).astype(np.float32) - np.float32(black)
        scaled[top : top + step] = (block * np.float32(255 / (white - black))).round()
    if missing is not None:
        scaled[missing] = 0
    return scaled


def infer_range(values: NDArray) -> Range:
    """Return the first usual range that holds all finite `values` but outliers."""
    lowest, highest = float(values.min()), float(values.max())
    for candidate, ceiling in _usual_ranges(values.dtype):
        floor = candidate.black - _OVERSHOOT * candidate.white
        if highest > ceiling and not are_outliers(values > ceiling):
            continue
        # One negative value alone, such as -9999, marks missing data.
        if lowest >= floor or are_outliers((values < floor) & (values > lowest)):
            return candidate
    return Range(min(lowest, 0), max(highest, 0))


def are_outliers(mask: NDArray[np.bool_]) -> bool:
    """Say whether the marked samples are few and scattered, as hot pixels are."""
    if np.count_nonzero(mask) > round(_OUTLIER_SHARE * mask.size):
        return False
    rows = mask[:-2] & mask[1:-1] & mask[2:]
    return not (rows[:, :-2] & rows[:, 1:-1] & rows[:, 2:]).any()


def _usual_ranges(dtype: np.dtype) -> Iterator[tuple[Range, float]]:
    """Yield ranges from narrow to wide, each with the highest value that it accepts."""
    is_float = dtype.kind == "f"
    largest = float(np.finfo(dtype).max) if is_float else np.iinfo(dtype).max
    if is_float:
        # Highlights and reflectances pass 1. Standardised and HDR data pass it further.
        for white, ceiling in ((1, 2), (4, 4), (16, 16)):
            yield Range(0, white), ceiling
            yield Range(-white, white), ceiling
    for bits in range(8, min(32, 8 * dtype.itemsize) + 1, 2):
        top = min(2**bits - 1, largest)
        yield Range(0, top), min(top * (1 + _OVERSHOOT), largest) if is_float else top
        if dtype.kind != "u":
            half = 2 ** (bits - 1)
            yield Range(-half, half - 1), half - 1


def _missing(values: NDArray, nodata: float | None) -> NDArray[np.bool_] | None:
    missing = None if nodata is None else values == nodata
    if values.dtype.kind == "f":
        invalid = ~(np.abs(values) < _FILL_MAGNITUDE)  # NaN compares as false.
        missing = invalid if missing is None else missing | invalid
    return missing
