"""What a user could assemble instead: the stock backbone on each runtime, set up to run its best.

Every peer runs one single-threaded copy on each core, which beats one copy on all cores.
"""

import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from PIL import Image

from sptnet.formats.cpus import usable_cpus
from sptnet.formats.model_folder import INPUT
from sptnet.inference.session import open_network
from sptnet.training.backbone import default_size, load_model
from sptnet.training.settings import TrainSettings

# Both would otherwise report their use to Intel.
os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}

FP32 = ("PyTorch eager", "torch.compile", "ONNX Runtime fp32", "OpenVINO fp32")
QUANTISED = ("ONNX Runtime INT8", "OpenVINO bf16", "OpenVINO INT8")
SIZE = default_size(TrainSettings.backbone)
CALIBRATION_IMAGES = 300  # NNCF's default.


class Peers:
    """Converted networks are kept in `folder`. OpenVINO's INT8 is calibrated on `calibration`."""

    def __init__(self, folder, calibration):
        self._folder, self._calibration = folder, calibration
        self._vit = load_model(TrainSettings.backbone, SIZE, None).eval().requires_grad_(False)
        self._mean, self._std = (np.float32(self._vit.pretrained_cfg[k]) for k in ("mean", "std"))
        self._example = torch.zeros(1, 3, SIZE, SIZE)
        folder.mkdir(parents=True, exist_ok=True)
        torch.set_num_threads(1)

    def network(self, name):
        """Return a function from one prepared image to its embedding, for any thread to call."""
        return {
            "PyTorch eager": lambda: self._torch(self._vit),
            "torch.compile": lambda: self._torch(torch.compile(self._vit)),
            "ONNX Runtime fp32": lambda: self._onnx_runtime(self._onnx),
            "ONNX Runtime INT8": lambda: self._onnx_runtime(self._onnx_int8),
            "OpenVINO fp32": lambda: self._openvino(self._converted, "f32"),
            "OpenVINO bf16": lambda: self._openvino(self._converted, "bf16"),
            "OpenVINO INT8": lambda: self._openvino(self._openvino_int8, None),
        }[name]()

    def prepare(self, encoded, draft=False):
        """With `draft`, a large JPEG is decoded at a reduced scale, as few loaders do."""
        image = Image.open(io.BytesIO(encoded))
        if draft:
            image.draft("RGB", (SIZE, SIZE))
        pixels = np.asarray(image.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC))
        normalised = (pixels / np.float32(255) - self._mean) / self._std
        return np.ascontiguousarray(normalised.transpose(2, 0, 1)[None])

    def embed(self, network, images, draft=False):
        with ThreadPoolExecutor(usable_cpus()) as threads:
            found = threads.map(lambda encoded: network(self.prepare(encoded, draft)), images)
            return np.concatenate(list(found))

    def _torch(self, module):
        def run(image):
            with torch.inference_mode():
                return module(torch.from_numpy(image)).numpy()

        run(self._example.numpy())
        return run

    def _onnx_runtime(self, path):
        session = open_network(path)
        return lambda image: session.run(None, {INPUT: image})[0]

    def _openvino(self, path, precision):
        import openvino

        settings = {"NUM_STREAMS": usable_cpus(), "INFERENCE_NUM_THREADS": usable_cpus()}
        if precision:
            settings["INFERENCE_PRECISION_HINT"] = precision
        compiled, own = openvino.compile_model(path, "CPU", settings), threading.local()

        def run(image):
            own.request = getattr(own, "request", None) or compiled.create_infer_request()
            return own.request.infer(image, share_inputs=True)[0]

        return run

    @cached_property
    def _onnx(self):
        if not (path := self._folder / "fp32.onnx").exists():
            options = {"input_names": [INPUT], "external_data": False, "verbose": False}
            torch.onnx.export(self._vit, (self._example,), path, **options)
        return path

    @cached_property
    def _onnx_int8(self):
        from onnxruntime.quantization import quantize_dynamic

        if not (path := self._folder / "int8.onnx").exists():
            quantize_dynamic(self._onnx, path, ["MatMul"], per_channel=True, reduce_range=True)
        return path

    @cached_property
    def _converted(self):
        import openvino

        if not (path := self._folder / "fp32.xml").exists():
            program = torch.export.export(self._vit, (self._example,))
            model = openvino.convert_model(program, input=list(self._example.shape))
            openvino.save_model(model, path, compress_to_fp16=False)
        return path

    @cached_property
    def _openvino_int8(self):
        import nncf
        import openvino

        if not (path := self._folder / "int8.xml").exists():
            rows = np.random.default_rng(0).permutation(len(self._calibration))[:CALIBRATION_IMAGES]
            images = [self.prepare(self._calibration[row].read_bytes()) for row in rows]
            model = nncf.quantize(
                openvino.Core().read_model(self._converted),
                nncf.Dataset(images),
                model_type=nncf.ModelType.TRANSFORMER,
            )
            openvino.save_model(model, path, compress_to_fp16=False)
        return path
