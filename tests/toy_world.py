"""Drawn classes and a real ONNX model that tells them apart, for tests that need no training."""

import io
from functools import cache

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from sptnet.discovery.fit import fit
from sptnet.discovery.settings import DiscoverySettings
from sptnet.formats.images import decode
from sptnet.formats.model_folder import CATALOG, INPUT, NETWORK, OUTPUT, SAMPLES, ModelFolder

SIZE, DIM = 16, 48
KNOWN = range(6)


def name(number):
    return f"class-{number}"


def picture(number, index):
    """Return a PNG of class `number`: the class's own blocks of colour, under noise."""
    blocks = np.random.default_rng(number).uniform(60, 195, (4, 4, 3))
    noisy = blocks + np.random.default_rng([number, index]).normal(0, 14, blocks.shape)
    pixels = noisy.clip(0, 255).astype(np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG")
    return encoded.getvalue()


def write_pictures(folder, numbers, start=0):
    """Write one file for each class number, in name order. Return each file's true class."""
    folder.mkdir(parents=True, exist_ok=True)
    truth = {}
    for index, number in enumerate(numbers, start):
        (folder / f"{index:06}.png").write_bytes(picture(number, 1000 + index))
        truth[f"{index:06}.png"] = name(number)
    return truth


def arrivals(count, new=(10, 11), seed=0):
    """Return class numbers for a stream whose first third holds known classes only."""
    random = np.random.default_rng(seed)
    opening = random.choice(KNOWN, count // 3)
    return [*opening.tolist(), *random.choice([*KNOWN, *new], count - count // 3).tolist()]


def write_model(folder, seed=0, known=KNOWN, labelled=True, **settings):
    """Write a model folder that knows some classes. Each seed is another space and width."""
    folder.mkdir(parents=True)
    network = _network(seed)
    numbers = np.repeat(known, 30).tolist()
    pixels = np.stack([decode(picture(n, index), SIZE) for index, n in enumerate(numbers)])
    (embeddings,) = onnxruntime.InferenceSession(network).run(None, {INPUT: pixels})
    labels = [name(number) if labelled else None for number in numbers]
    start = fit(embeddings, labels, DiscoverySettings(**settings))
    (folder / NETWORK).write_bytes(network)
    (folder / CATALOG).write_bytes(start.catalog.to_bytes())
    (folder / SAMPLES).write_bytes(start.samples.to_bytes())
    return ModelFolder.describe(folder, SIZE, {"backbone": "a random projection"})


@cache
def _network(seed):
    width = DIM + 8 * seed
    weights = np.random.default_rng(seed).normal(0, 1e-3, (SIZE * SIZE * 3, width))
    constants = {"weights": weights, "grey": np.array(127.5)}
    graph = helper.make_graph(
        [
            helper.make_node("Cast", [INPUT], ["levels"], to=TensorProto.FLOAT),
            helper.make_node("Sub", ["levels", "grey"], ["centred"]),
            helper.make_node("Flatten", ["centred"], ["flat"]),
            helper.make_node("MatMul", ["flat", "weights"], [OUTPUT]),
        ],
        "toy",
        [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", SIZE, SIZE, 3])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", width])],
        [numpy_helper.from_array(value.astype("f4"), key) for key, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    return model.SerializeToString()
