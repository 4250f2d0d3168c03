"""The ONNX network: uint8 (batch, size, size, 3) in, embeddings and what else it finds out."""

from dataclasses import replace
from itertools import zip_longest

import numpy as np
from onnx import TensorProto, helper

from sptnet.formats.model_folder import ANOMALY, INPUT, OUTPUT, SUBJECT
from sptnet.training.subject.regions import mirror_order

from . import anomaly, regions
from .graph import Graph
from .weights import Block, Cues, IntegerLinear, Linear, Norm, NormalPatches, SecondLook, Weights

_LAYERS = 4  # The linear layers of a block.


def build_network(weights: Weights, half: bool = False) -> bytes:
    """With `half`, the blocks multiply in fp16. Norms and the residual stream stay in fp32."""
    return _Network(weights, half).build(tapped=False)


def build_with_taps(weights: Weights) -> bytes:
    """After the embeddings, output the input of each linear layer of all blocks but the last."""
    return _Network(weights, half=False).build(tapped=True)


class _Network:
    """Tokens are rows of one (batch x tokens, dim) table.

    That keeps ONNX Runtime from fusing Add and LayerNormalization into a slower CPU kernel.
    """

    def __init__(self, weights: Weights, half: bool) -> None:
        self.weights = weights
        self.half = half
        self.graph = Graph()
        self.op = self.graph.op
        self.by_image = [-1, len(weights.prefix) + weights.grid**2, weights.dim]
        self.layer_inputs: list[str] = []
        self.taps: list[list[str]] = []  # The layers' inputs in each look at the image.

    def build(self, tapped: bool) -> bytes:
        weights, describe = self.weights, helper.make_tensor_value_info
        # The cast comes first because TensorRT supports no other operator on uint8.
        pixels = INPUT if weights.integer_patch else self.graph.cast(INPUT, np.float32)
        if weights.second_look:
            outputs = self._with_second_look(pixels, weights.second_look)
        elif weights.normal:
            outputs = self._with_anomaly(pixels, weights.normal)
        else:
            outputs = {OUTPUT: self._whole_frame(pixels)}
        shapes: dict[str, list] = {
            OUTPUT: ["batch", weights.width],
            SUBJECT: ["batch", 4],
            ANOMALY: ["batch"],
        }
        results = [describe(name, TensorProto.FLOAT, shapes[name]) for name in outputs]
        for name, value in outputs.items():
            self.graph.rename(value, name)
        if tapped:
            by_layer = zip_longest(*self.taps)
            taps = [self.op("Concat", *filter(None, looks), axis=0) for looks in by_layer]
            results = results[:1] + [describe(name, TensorProto.FLOAT, None) for name in taps]
        size = weights.image_size
        return self.graph.to_model(
            describe(INPUT, TensorProto.UINT8, ["batch", size, size, 3]), results
        )

    def _whole_frame(self, pixels: str) -> str:
        states, last = self._hidden_states(pixels), self.weights.blocks[-1]
        self.half = False  # The last block sees one token, so fp32 is cheap.
        cls = self._mlp(self._cls_attention(states[-1], last), last)
        return self._with_cues(self._norm(cls, self.weights.final_norm), states)

    def _with_second_look(self, pixels: str, look: SecondLook) -> dict[str, str]:
        graph, op, weights = self.graph, self.op, self.weights
        size = weights.grid * weights.patch_size

        def maps(states: list[str]) -> str:
            return op("MatMul", self._patches(states[look.depth], look.norm), look.weight)

        first = self._hidden_states(regions.overview(graph, pixels, size, look.detail), look.depth)
        corners = regions.find_regions(graph, maps(first), weights.grid)
        crop = regions.zoom(graph, pixels, corners, weights.image_size, size)
        states = self._hidden_states(regions.stretch_contrast(graph, crop), len(weights.blocks))
        cls = op("Gather", op("Reshape", states[-1], self.by_image), np.int64(0), axis=1)
        whole = self._with_cues(self._norm(cls, weights.final_norm), states[:-1])
        pooled = self._pooled(states[-1], op("Softmax", maps(states)))
        return {OUTPUT: op("Concat", whole, pooled, axis=1), SUBJECT: corners}

    def _with_anomaly(self, pixels: str, normal: NormalPatches) -> dict[str, str]:
        graph, grid = self.graph, self.weights.grid
        flipped = self.op("Gather", pixels, np.arange(self.weights.image_size)[::-1], axis=2)
        states, mirrored = (
            self._hidden_states(view, len(self.weights.blocks)) for view in (pixels, flipped)
        )
        patches = []
        for layer in normal.layers:
            rows = self._patches(
                (mirrored if layer.is_mirrored else states)[layer.depth], layer.norm
            )
            patches.append(
                self.op("Gather", rows, mirror_order(grid), axis=1) if layer.is_mirrored else rows
            )
        maps = anomaly.maps(graph, patches, normal)
        return {
            OUTPUT: self._pooled(states[-1], self.op("Softmax", maps)),
            SUBJECT: regions.find_regions(graph, maps, grid),
            ANOMALY: anomaly.anomalies(graph, maps, normal),
        }

    def _hidden_states(self, pixels: str, depth: int = -1) -> list[str]:
        """Return the tokens after each number of blocks up to `depth`, or up to the last block."""
        weights, half = self.weights, self.half
        tokens = self._tokens(pixels)
        if weights.first_norm:
            tokens = self._norm(tokens, weights.first_norm)
        states, self.layer_inputs = [tokens], []
        for block in weights.blocks[:depth]:
            if block is weights.blocks[-1]:  # It is never quantised, so its ranges are unchecked.
                self.half = False
            states.append(tokens := self._mlp(self._attention(tokens, block), block))
        self.half = half
        self.taps.append(self.layer_inputs[: _LAYERS * (len(weights.blocks) - 1)])
        return states

    def _patches(self, tokens: str, norm: Norm) -> str:
        """Return the normed tokens without the prefix, (batch, patches, dim)."""
        normed = self.op("Reshape", self._norm(tokens, norm), self.by_image)
        return self.op("Slice", normed, [len(self.weights.prefix)], [self.by_image[1]], [1])

    def _pooled(self, tokens: str, shares: str) -> str:
        patches = self._patches(tokens, self.weights.final_norm)
        return self.op("Flatten", self.op("MatMul", self.op("Unsqueeze", shares, [1]), patches))

    def _with_cues(self, cls: str, hidden_states: list[str]) -> str:
        if cues := self.weights.cues:
            return self.op("Concat", cls, self._cues(hidden_states, cues), axis=1)
        return cls

    def _tokens(self, pixels: str) -> str:
        weights, op = self.weights, self.op
        grid, side, dim = weights.grid, weights.patch_size, weights.dim
        rows = op("Reshape", pixels, [0, grid, side, grid, side * 3])
        patches = op("Reshape", op("Transpose", rows, perm=[0, 1, 3, 2, 4]), [0, grid**2, -1])
        if weights.integer_patch:
            tokens = self._multiply(patches, weights.integer_patch)
        else:
            tokens = op("MatMul", patches, weights.patch.reshape(-1, dim))
        # Zero rows for the prefix tokens, which are then added with the positions.
        padded = op("Pad", tokens, [0, len(weights.prefix), 0, 0, 0, 0])
        constants = np.vstack([weights.prefix, weights.positions.reshape(-1, dim)])
        return op("Reshape", op("Add", padded, constants), [-1, dim])

    def _attention(self, tokens: str, block: Block) -> str:
        op, heads, dim = self.op, self.weights.heads, self.weights.dim
        normed = self._quantise_input(
            self._to_half(self._norm(tokens, block.attention_norm)), block.qkv
        )
        layers = (block.qkv.columns(slice(start, start + dim)) for start in (0, dim, 2 * dim))
        parts = [op("Reshape", self._multiply(normed, layer), self.by_image) for layer in layers]
        mixed = op("Attention", *parts, q_num_heads=heads, kv_num_heads=heads)
        return self._add(tokens, self._linear(op("Reshape", mixed, [-1, dim]), block.attention_out))

    def _cls_attention(self, tokens: str, block: Block) -> str:
        """Attention for the CLS token alone, as in `sptnet.training.last_block`."""
        op, heads, dim = self.op, self.weights.heads, self.weights.dim
        to_query, to_key, to_value = np.split(block.qkv.weight, 3, axis=1)
        query_bias, _, value_bias = np.split(block.qkv.bias, 3)  # Softmax ignores the key bias.
        tokens = op("Reshape", tokens, self.by_image)
        normed = self._norm(tokens, block.attention_norm)
        cls, normed_cls = (op("Gather", rows, np.int64(0), axis=1) for rows in (tokens, normed))
        query = self._linear(normed_cls, Linear(to_query, query_bias))
        projected = self._per_head(
            op("Reshape", query, [0, heads, -1]),
            to_key.T.reshape(heads, -1, dim) * (dim / heads) ** -0.5,
        )
        scores = op("MatMul", projected, op("Transpose", normed, perm=[0, 2, 1]))
        pooled = op("MatMul", op("Softmax", scores), normed)
        values = self._per_head(pooled, to_value.reshape(dim, heads, -1).transpose(1, 0, 2))
        mixed = op("Add", op("Reshape", values, [0, dim]), value_bias)
        return op("Add", cls, self._linear(mixed, block.attention_out))

    def _cues(self, hidden_states: list[str], cues: Cues) -> str:
        """`hidden_states` holds the tokens after each number of blocks."""
        op, prefix, patches = self.op, len(self.weights.prefix), self.weights.grid**2
        *centres, cls_centre = cues.centre.reshape(-1, self.weights.dim)
        shares = (np.arange(prefix + patches)[None] >= prefix) / np.float32(patches)
        parts = []
        for depth, centre in zip(cues.depths, centres, strict=True):
            # The norm's shift does the centring.
            normed = self._norm(hidden_states[depth], replace(cues.norm, shift=-centre))
            mean = op("MatMul", shares, op("Reshape", normed, self.by_image))
            parts.append(op("Reshape", mean, [-1, self.weights.dim]))
        cls = op("Gather", op("Reshape", hidden_states[-1], self.by_image), np.int64(0), axis=1)
        return op("MatMul", op("Concat", *parts, op("Sub", cls, cls_centre), axis=1), cues.weight)

    def _per_head(self, rows: str, matrices: np.ndarray) -> str:
        """Multiply each head's row of (batch, heads, n) by that head's matrix."""
        product = self.op("MatMul", self.op("Transpose", rows, perm=[1, 0, 2]), matrices)
        return self.op("Transpose", product, perm=[1, 0, 2])

    def _mlp(self, tokens: str, block: Block) -> str:
        hidden = self._linear(self._to_half(self._norm(tokens, block.mlp_norm)), block.mlp_in)
        return self._add(tokens, self._linear(self._activate(hidden), block.mlp_out))

    def _activate(self, rows: str) -> str:
        op, kind = self.op, self.weights.activation
        if kind == "quick_gelu":
            return op("Mul", rows, op("Sigmoid", op("Mul", rows, self._floats(np.array(1.702)))))
        return op("Gelu", rows, approximate="tanh" if kind == "tanh_gelu" else "none")

    def _norm(self, tokens: str, norm: Norm) -> str:
        return self.op("LayerNormalization", tokens, norm.gain, norm.shift, epsilon=norm.epsilon)

    def _linear(self, rows: str, layer: Linear) -> str:
        return self._multiply(self._quantise_input(rows, layer), layer)

    def _quantise_input(self, rows: str, layer: Linear) -> str:
        self.layer_inputs.append(rows)
        if not isinstance(layer, IntegerLinear):
            return rows
        gains = np.unique(1 if layer.gain is None else layer.gain)
        if len(gains) > 1:
            rows, gains = self.op("Mul", rows, np.asarray(layer.gain)), np.ones(1)
        step = np.float32(1 / gains[0])
        return self.op("QuantizeLinear", rows, step, np.uint8(layer.zero_point))

    def _multiply(self, rows: str, layer: Linear) -> str:
        if not isinstance(layer, IntegerLinear):
            return self.op("Gemm", rows, self._floats(layer.weight), self._floats(layer.bias))
        scales, zero_points = (np.float32(1), layer.scale), (np.uint8(layer.zero_point), "")
        return self.graph.runtime_op(
            "MatMulIntegerToFloat", rows, layer.weight, *scales, *zero_points, layer.bias
        )

    def _to_half(self, rows: str) -> str:
        return self.graph.cast(rows, np.float16) if self.half else rows

    def _add(self, tokens: str, update: str) -> str:
        return self.op("Add", tokens, self.graph.cast(update, np.float32) if self.half else update)

    def _floats(self, array: np.ndarray) -> np.ndarray:
        return array.astype(np.float16 if self.half else np.float32)
