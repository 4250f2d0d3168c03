"""The ONNX network: bytes of pixels in, the CLS embedding out."""

import numpy as np
from onnx import TensorProto, helper

from sptnet.export.graph import Graph
from sptnet.export.weights import Block, Linear, Norm, Weights
from sptnet.formats.model_folder import INPUT, OUTPUT


def build_network(weights: Weights) -> bytes:
    return _Network(weights).build()


class _Network:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.graph = Graph()
        self.op = self.graph.op

    def build(self) -> bytes:
        weights = self.weights
        tokens = self._tokens()
        if weights.first_norm:
            tokens = self._norm(tokens, weights.first_norm)
        for block in weights.blocks[:-1]:
            tokens = self._mlp(self._attention(tokens, block), block)
        last = weights.blocks[-1]
        cls = self._mlp(self._cls_attention(tokens, last), last)
        self.graph.rename(self.op("Flatten", self._norm(cls, weights.final_norm)), OUTPUT)
        size = weights.image_size
        return self.graph.to_model(
            helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", size, size, 3]),
            [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", weights.dim])],
        )

    def _tokens(self) -> str:
        weights, op = self.weights, self.op
        grid, side, dim = weights.grid, weights.patch_size, weights.dim
        rows = op("Reshape", INPUT, [0, grid, side, grid, side * 3])
        patches = op("Reshape", op("Transpose", rows, perm=[0, 1, 3, 2, 4]), [0, grid**2, -1])
        tokens = op("MatMul", self.graph.cast(patches, np.float32), weights.patch.reshape(-1, dim))
        # Zeros make room for the prefix, which then arrives with the positions.
        padded = op("Pad", tokens, [0, len(weights.prefix), 0, 0, 0, 0])
        return op("Add", padded, np.vstack([weights.prefix, weights.positions.reshape(-1, dim)]))

    def _attention(self, tokens: str, block: Block) -> str:
        qkv = self._linear(self._norm(tokens, block.attention_norm), block.qkv)
        parts = self.graph.op_with_outputs("Split", 3, qkv, axis=2, num_outputs=3)
        heads = self.weights.heads
        mixed = self.op("Attention", *parts, q_num_heads=heads, kv_num_heads=heads)
        return self.op("Add", tokens, self._linear(mixed, block.attention_out))

    def _cls_attention(self, tokens: str, block: Block) -> str:
        """Attend from the CLS token alone, with no weight matrix applied to the other tokens.

        Its query goes back through the key weights, and the value weights follow the pooling.
        """
        op, heads, dim = self.op, self.weights.heads, self.weights.dim
        to_query, to_key, to_value = np.split(block.qkv.weight, 3, axis=1)
        query_bias, _, value_bias = np.split(block.qkv.bias, 3)  # Softmax ignores the key bias.
        normed = self._norm(tokens, block.attention_norm)
        query = self._linear(op("Gather", normed, [0], axis=1), Linear(to_query, query_bias))
        probes = self._per_head(
            op("Reshape", query, [0, heads, -1]),
            to_key.T.reshape(heads, -1, dim) * (dim / heads) ** -0.5,
        )
        scores = op("MatMul", probes, op("Transpose", normed, perm=[0, 2, 1]))
        pooled = op("MatMul", op("Softmax", scores), normed)
        values = self._per_head(pooled, to_value.reshape(dim, heads, -1).transpose(1, 0, 2))
        mixed = op("Add", op("Reshape", values, [0, 1, dim]), value_bias)
        cls = op("Gather", tokens, [0], axis=1)
        return op("Add", cls, self._linear(mixed, block.attention_out))

    def _per_head(self, rows: str, matrices: np.ndarray) -> str:
        """Multiply each head's row of (batch, heads, n) by that head's matrix."""
        product = self.op("MatMul", self.op("Transpose", rows, perm=[1, 0, 2]), matrices)
        return self.op("Transpose", product, perm=[1, 0, 2])

    def _mlp(self, tokens: str, block: Block) -> str:
        hidden = self._activate(self._linear(self._norm(tokens, block.mlp_norm), block.mlp_in))
        return self.op("Add", tokens, self._linear(hidden, block.mlp_out))

    def _activate(self, rows: str) -> str:
        op, kind = self.op, self.weights.activation
        if kind == "quick_gelu":
            return op("Mul", rows, op("Sigmoid", op("Mul", rows, np.float32(1.702))))
        return op("Gelu", rows, approximate="tanh" if kind == "tanh_gelu" else "none")

    def _norm(self, tokens: str, norm: Norm) -> str:
        return self.op("LayerNormalization", tokens, norm.gain, norm.shift, epsilon=norm.epsilon)

    def _linear(self, rows: str, layer: Linear) -> str:
        return self.op("Add", self.op("MatMul", rows, layer.weight), layer.bias)
