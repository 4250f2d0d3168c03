"""Named arrays and JSON fields as one safetensors blob."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from sptnet.formats.errors import UserError

FORMAT_VERSION = 1
_FIELDS = "json"


def pack(kind: str, arrays: Mapping[str, np.ndarray], fields: Mapping[str, Any]) -> bytes:
    text = json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **fields}, sort_keys=True)
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return save({**tensors, _FIELDS: np.frombuffer(text.encode(), dtype=np.uint8)})


def unpack(kind: str, data: bytes) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    try:
        arrays = load(bytes(data))
        fields = json.loads(arrays.pop(_FIELDS).tobytes())
        found, version = fields.pop("kind"), fields.pop("format_version")
    except (SafetensorError, KeyError, ValueError) as error:
        raise UserError(f"Cannot read the stored {kind}, which is damaged: {error}") from error
    if found != kind:
        raise UserError(f"Expected the stored {kind}, but found {found}.")
    if version > FORMAT_VERSION:
        raise UserError(f"Cannot read the stored {kind} of format {version}. Upgrade sptnet.")
    return arrays, fields
