"""The toy model with two more outputs: the subject and an anomaly score."""

import io

import numpy as np
import onnx
import toy_world
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from sptnet.formats.model_folder import ANOMALY, DESCRIPTION, NETWORK, SUBJECT, ModelFolder

SHARES = [0.25, 0.5, 0.75, 1]
NORMAL = {"class": "class-0", "threshold": 0.5}


def write_model(folder, normal=NORMAL):
    """The anomaly score is the red of the first pixel, and the subject is always `SHARES`."""
    toy_world.write_model(folder)
    network, node = onnx.load(folder / NETWORK), helper.make_node
    constants = {"first": np.array(0), "axis": np.array([1]), "white": np.float32(255)}
    constants |= {"none": np.zeros(4, "f4"), "shares": np.array(SHARES, "f4")}
    network.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()
    )
    network.graph.node.extend(
        [
            node("Flatten", ["levels"], ["values"]),
            node("Gather", ["values", "first"], ["red"], axis=1),
            node("Div", ["red", "white"], [ANOMALY]),
            node("Unsqueeze", ["red", "axis"], ["column"]),
            node("Mul", ["column", "none"], ["zeros"]),
            node("Add", ["zeros", "shares"], [SUBJECT]),
        ]
    )
    for name, shape in ((ANOMALY, ["batch"]), (SUBJECT, ["batch", 4])):
        network.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    onnx.save(network, folder / NETWORK)
    (folder / DESCRIPTION).unlink()
    return ModelFolder.describe(folder, toy_world.SIZE, {"normal": normal})


def picture(number, index, anomalous):
    image, encoded = Image.open(io.BytesIO(toy_world.picture(number, index))), io.BytesIO()
    image.putpixel((0, 0), (153 if anomalous else 102, *image.getpixel((0, 0))[1:]))
    image.save(encoded, "PNG")
    return encoded.getvalue()
