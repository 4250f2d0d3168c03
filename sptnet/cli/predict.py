"""The predict command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sptnet.cli.options import DeviceOption, Model
from sptnet.formats.errors import UserError
from sptnet.inference.devices import Device


def predict(
    model: Model,
    paths: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    state: Annotated[
        Path | None, typer.Option(help="A stream's state, to recognise the classes it found.")
    ] = None,
    device: DeviceOption = Device.AUTO,
) -> None:
    """Label images: one JSON line for each. Nothing is learnt or stored."""
    from sptnet.formats.files import list_images
    from sptnet.inference.recognizer import Recognizer

    files = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        files += list_images(path) if path.is_dir() else [path]
    if not files:
        raise UserError(f"{paths[0]} holds no files.")
    for result in Recognizer.load(model, state, device).iter_predict(files):
        print(json.dumps(result))
