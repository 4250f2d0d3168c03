"""One Parquet table, with a row for each image or box."""

import json
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sptnet.formats.boxes import Box
from sptnet.formats.errors import UserError

from ..review.corrections import Correction
from .rows import LabelRows, Row

TABLE = "labels.parquet"
_ROW_GROUP = 50_000
_TYPES = {
    **dict.fromkeys(("key", "class_id", "revision"), pa.int64()),
    **dict.fromkeys(("confidence", "novelty", *Box._fields), pa.float64()),
    "embedding": pa.list_(pa.float32()),
    "confirmed": pa.bool_(),
}
_COLUMNS = [*Row._fields[:-2], *Box._fields, "embedding", "exported_label", "confirmed"]
_RETURNED = ["key", "id", "label", "exported_label"]


def write(rows: LabelRows, folder: Path) -> int:
    fields = [(name, _TYPES.get(name, pa.string())) for name in _COLUMNS]
    schema, count = pa.schema(fields, {"sptnet": json.dumps(rows.about)}), 0
    with pq.ParquetWriter(folder / TABLE, schema, compression="zstd") as writer:
        for batch in batched(rows, _ROW_GROUP, strict=False):
            columns: dict[str, Any] = dict(zip(Row._fields, zip(*batch, strict=True), strict=True))
            boxes = (box or 4 * (None,) for box in columns.pop("box"))
            columns |= zip(Box._fields, zip(*boxes, strict=True), strict=True)
            columns |= {"exported_label": columns["label"], "confirmed": [False] * len(batch)}
            writer.write_table(pa.table(columns, schema))
            count += len(batch)
    return count


def read(path: Path) -> Iterator[Correction]:
    """Yield the rows whose `label` is not their `exported_label`, or that are `confirmed`."""
    try:
        with pq.ParquetFile(path) as table:
            names = table.schema_arrow.names
            if missing := [name for name in _RETURNED if name not in names]:
                raise UserError(f"{path} lacks the column {missing[0]!r} of export-labels.")
            for batch in table.iter_batches(_ROW_GROUP, columns=[*_RETURNED, "confirmed"]):
                # pandas turns a column of whole numbers into floats if a row lacks one.
                cells = [
                    batch[name].cast(_TYPES.get(name, pa.string())).to_pylist()
                    if name in names
                    else [None] * len(batch)
                    for name in (*_RETURNED, "confirmed")
                ]
                for key, image_id, label, exported, confirmed in zip(*cells, strict=True):
                    if (label or None) != (exported or None) or confirmed:
                        if key is None or image_id is None:
                            raise UserError(f"{path} has a corrected row without a key or an id.")
                        yield Correction(key, image_id, label or None, exported or None)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from error
