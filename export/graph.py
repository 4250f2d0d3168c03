"""Writing an ONNX graph one operator at a time."""

import hashlib
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sptnet.training.tracing import OPSET

_IR_VERSION = 11
_SHARED_SIZE = 2**12
_RUNTIME_DOMAIN = "com.microsoft"

# A value is the name of a tensor, or an array that becomes a constant. "" skips an optional input.
type Value = str | np.ndarray | np.generic | list[int]


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._large: dict[tuple, str] = {}

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        name, names = f"{kind}_{len(self._nodes)}", [self._name(value) for value in inputs]
        self._nodes.append(helper.make_node(kind, names, [f"{name}.0"], name, **attributes))
        return f"{name}.0"

    def runtime_op(self, kind: str, *inputs: Value) -> str:
        """Add an operator that only ONNX Runtime has."""
        return self.op(kind, *inputs, domain=_RUNTIME_DOMAIN)

    def top(self, rows: str, count: int) -> str:
        """Return the largest values of each row."""
        values = self.op("TopK", rows, [count])
        self._nodes[-1].output.append(f"{values}.indices")
        return values

    def cast(self, value: Value, dtype: type[np.generic]) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def to_model(self, source: onnx.ValueInfoProto, results: list[onnx.ValueInfoProto]) -> bytes:
        graph = helper.make_graph(self._nodes, "sptnet", [source], results, self._constants)
        versions = {"": OPSET} | {node.domain: 1 for node in self._nodes if node.domain}
        opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="sptnet"
        )
        return model.SerializeToString()

    def rename(self, value: str, name: str) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name], name))

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self._constants)}"
        array = np.array(value, np.int64) if isinstance(value, list) else np.asarray(value)
        if array.size >= _SHARED_SIZE:  # A second look uses each weight again.
            key = (array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest())
            if (first := self._large.setdefault(key, name)) != name:
                return first
        self._constants.append(numpy_helper.from_array(array, name))
        return name
