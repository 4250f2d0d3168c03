"""sptnet-cli gpu-check"""

import json
import tempfile
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sptnet.cli.train import Assignments, Backbone, ImageSize, Weights
from sptnet.formats.errors import UserError
from sptnet.inference.devices import Device


def gpu_check(
    images: Annotated[Path, Argument(help="A folder of class folders, or a table.")],
    weights: Weights = None,
    backbone: Backbone = None,
    image_size: ImageSize = None,
    assignments: Assignments = None,
    device: Annotated[Device, Option(help="cpu rehearses the command.")] = Device.CUDA,
    photos: Annotated[
        int | None, Option(min=64, max=10**6, help="How many to time. [default: 20000; cpu: 256]")
    ] = None,
) -> None:
    """Check training and serving on a GPU against the CPU, and time both. Prints JSON lines."""
    from sptnet.serving_check import check_serving
    from sptnet.training.gpu_check import check_device
    from sptnet.training.machine import choose_device
    from sptnet.training.settings_file import gather_settings

    flags = {"weights": weights, "backbone": backbone, "image_size": image_size}
    settings, chosen = gather_settings(None, flags, assignments or []), choose_device(device)
    agrees = True
    with tempfile.TemporaryDirectory() as folder:
        count = photos or (20_000 if chosen.type == "cuda" else 256)
        for record in chain(
            check_device(images, settings, chosen, Path(folder)),
            check_serving(images, settings, chosen, Path(folder), count),
        ):
            print(json.dumps(record), flush=True)
            agrees &= record.get("agrees", True)
    if not agrees:
        raise UserError(f"Not all results on {chosen} agree with the CPU's in float32.")
