"""Checks of serving on a device: agreement with the CPU, and the rate beside plain PyTorch."""

import io
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from sptnet.export.evaluator import MIN_IMAGES
from sptnet.export.exporter import export
from sptnet.export.variants import read_pixels
from sptnet.formats.cpus import usable_cpus
from sptnet.formats.datasets import Example, list_examples
from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.gpu import BATCH_SIZES, TOLERANCE, first_that_works, open_gpu
from sptnet.inference.session import CPU, CpuSession, relative_errors
from sptnet.training.backbone import load_encoder
from sptnet.training.loading import crops_of, map_pictures
from sptnet.training.machine import Machine, native_precision
from sptnet.training.run import train_examples
from sptnet.training.settings import TrainSettings

_PHOTO = (640, 480)
_DISTINCT_PHOTOS = 500
_KNOWN_CLASSES = 8
_LOADER_BATCH = 128
_ANSWER = re.compile(rb'"revision": ?0\b')
_BATCH_SECONDS = 0.05  # Time enough to write one batch of answers.


def check_serving(
    source: Path, settings: TrainSettings, device: torch.device, folder: Path, photos: int
) -> Iterator[dict[str, Any]]:
    """Export a frozen model, and yield one record for each check. `folder` is scratch space."""
    examples = list_examples(source)
    order = np.random.default_rng(settings.seed).permutation(len(examples))
    examples = [examples[row] for row in order.tolist()]
    machine, frozen = Machine(device, cache_bytes=0), replace(settings, preset="frozen")
    labelled = _few_labelled(examples)
    run = train_examples(labelled, folder / "run", frozen, machine=machine, report=False)
    model = export(run.path, folder / "model")
    yield _parity(model, run.examples, device)

    files = write_photos(examples[:_DISTINCT_PHOTOS], photos, folder / "photos")
    plain = _loader_rate(files, run.settings, device)
    yield {"check": "rate", "of": "DataLoader", "cpus": usable_cpus(), "images_per_second": plain}
    commands = {
        "predict": (folder / "photos",),
        "stream": ("--folder", folder / "photos", "--state", folder / "state"),
    }
    for name, arguments in commands.items():
        rate = command_rates(name, model.path, *arguments, "--device", device.type)[0]
        yield {"check": "rate", "of": name, "images_per_second": rate, "ratio": rate / plain}


def command_rates(*arguments: object) -> tuple[float, float]:
    """Return images a second from a command's first output to its exit, and from its launch."""
    command, launched = [sys.executable, "-P", "-m", "sptnet", *map(str, arguments)], time.time()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        times = np.array([time.time() for line in process.stdout or () if _ANSWER.search(line)])
    ended = time.time()
    if process.returncode:
        raise UserError(f"The check stopped, because {arguments[0]} failed.")
    # The first batch of answers was embedded before the clock started.
    later = int((times > times[0] + _BATCH_SECONDS).sum())
    return later / (ended - times[0]), len(times) / (ended - launched)


def write_photos(examples: Sequence[Example], count: int, folder: Path) -> list[Path]:
    """Write JPEGs of a camera's size. A trailer gives each copy its own hash."""

    def as_photo(picture: Image.Image) -> bytes:
        encoded = io.BytesIO()
        picture.convert("RGB").resize(_PHOTO).save(encoded, "JPEG", quality=85)
        return encoded.getvalue()

    found = map_pictures(as_photo, crops_of(examples), min(_PHOTO))
    folder.mkdir()
    files = [folder / f"{number:06}.jpg" for number in range(count)]
    for file, photo in zip(files, cycle([each for each in found if isinstance(each, bytes)])):
        file.write_bytes(photo + file.name.encode())
    return files


def _few_labelled(examples: Sequence[Example]) -> list[Example]:
    """Too few for export to search the CPU's variants, which would take minutes."""
    sizes = Counter(example.label for example in examples if example.label)
    common = dict(sizes.most_common(_KNOWN_CLASSES))
    return [example for example in examples if example.label in common][: MIN_IMAGES - 1]


def _parity(
    model: ModelFolder, examples: Sequence[Example], device: torch.device
) -> dict[str, Any]:
    """Compare the device's embeddings with the CPU's in float32, at each size of batch."""
    cpu = CpuSession(model)
    on_gpu = device.type == "cuda"
    session = open_gpu(model, cpu) if on_gpu else first_that_works(model, cpu, [[(CPU, {})]], "cpu")
    if session is None:
        return {"check": "serving", "provider": None, "agrees": False}
    pixels = read_pixels(crops_of(examples)[: BATCH_SIZES[-1]], model.image_size)
    expected = cpu.run(pixels).embeddings
    error = max(
        float(relative_errors(session.run(pixels[:size]).embeddings, expected[:size]).max())
        for size in BATCH_SIZES
    )
    return {
        "check": "serving",
        "provider": session.provider,
        "precision": model.about["gpu_precision"],
        "embedding_error": error,
        "agrees": error <= TOLERANCE,
    }


class _Photos(Dataset):
    """Decodes at reduced scale and hands over bytes, as a well-tuned loader does."""

    def __init__(self, files: Sequence[Path], size: int) -> None:
        self._files, self._size = files, (size, size)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> torch.Tensor:
        image = Image.open(self._files[index])
        image.draft("RGB", self._size)
        return v2.functional.pil_to_tensor(image.resize(self._size, Image.Resampling.BICUBIC))


@torch.inference_mode()
def _loader_rate(files: Sequence[Path], settings: TrainSettings, device: torch.device) -> float:
    """The stock backbone, eager and in bfloat16 where the device has it. It only embeds."""
    precision = getattr(torch, native_precision(device))
    encoder, on_gpu = load_encoder(settings).to(device, precision), device.type == "cuda"
    mean, std = (255 * each[:, None, None] for each in (encoder.mean, encoder.std))
    size, workers = settings.image_size, usable_cpus()
    batch_size = min(_LOADER_BATCH, max(1, len(files) // (8 * workers)))
    loader = DataLoader(_Photos(files, size), batch_size, num_workers=workers, pin_memory=on_gpu)
    encoder.vit(mean.new_zeros(batch_size, 3, size, size))
    times, embeddings = [], []
    for batch in loader:
        times.append(time.perf_counter())
        embeddings.append(encoder.vit((batch.to(device, non_blocking=True) - mean) / std))
    return len(torch.cat(embeddings).cpu()) / (time.perf_counter() - times[0])
