"""sptnet-cli bench"""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sptnet.cli.options import DeviceOption, Model
from sptnet.formats.errors import UserError
from sptnet.inference.devices import Device


def bench(
    model: Model,
    images: Annotated[Path, Argument(help="A folder of images like those of the stream.")],
    device: DeviceOption = Device.AUTO,
    seconds: Annotated[
        float, Option(help="How long to run at full load, and at half load.", min=0.1, max=3600)
    ] = 10,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure a worker's throughput, latency and time per stage on this machine."""
    from sptnet.formats.files import list_images
    from sptnet.formats.model_folder import ModelFolder
    from sptnet.inference.bench import measure
    from sptnet.pipeline.settings import StreamSettings
    from sptnet.pipeline.worker import stream_embedder

    folder = ModelFolder.open(model)
    if not (files := list_images(images)):
        raise UserError(f"{images} holds no files.")
    make_embedder = partial(stream_embedder, folder, StreamSettings(device=device))
    found = measure(folder, files, seconds, make_embedder)
    if as_json:
        print(json.dumps(asdict(found)))
        return
    rows = {
        "Model": f"{folder.id}, {folder.about.get('variant', f'{folder.image_size} px')}",
        "Machine": f"{found.provider}, {found.cpus} CPUs",
        "Throughput": f"{found.images_per_second:.1f} images/s, over {found.images} of the images",
        "At half load": _milliseconds(found.half_load_ms),
        "One image": _milliseconds(found.stage_ms),
    }
    for name, text in rows.items():
        print(f"{name:<14}{text}")


def _milliseconds(times: dict[str, float]) -> str:
    return ", ".join(f"{name} {took:.1f} ms" for name, took in times.items())
