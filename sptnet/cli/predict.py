"""The predict command."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from sptnet.cli.options import (
    AllowLinks,
    CameraFrom,
    DeviceOption,
    MetadataFile,
    MinConfidence,
    Model,
    SceneGap,
)
from sptnet.formats.errors import UserError
from sptnet.inference.devices import Device
from sptnet.pipeline.settings import StreamSettings


def predict(
    model: Model,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            help="Image files, folders, links or S3 prefixes. By default, those of --metadata."
        ),
    ] = None,
    state: Annotated[
        Path | None, typer.Option(help="A stream's state, to recognise the classes it found.")
    ] = None,
    device: DeviceOption = Device.AUTO,
    metadata: MetadataFile = None,
    min_confidence: MinConfidence = None,
    camera_from: CameraFrom = None,
    scene_gap: SceneGap = StreamSettings.scene_gap,
    allow_links: AllowLinks = None,
) -> None:
    """Label images: one JSON line for each image or box. Nothing is learnt or stored."""
    from contextlib import closing

    from sptnet.formats import listing
    from sptnet.inference.recognizer import Recognizer

    options = listing.ContextOptions(metadata, min_confidence, camera_from, scene_gap)
    describer, places = listing.Describer(options), [*map(listing.to_place, paths or [])]
    if places:
        images = describer.describe([image for place in places for image in listing.expand(place)])
    else:
        images = describer.table_images()
    if not images:
        raise UserError(f"{places[0]} holds no files.")
    allowed = [*(allow_links or []), *listing.own_prefixes(places)]
    recognizer = Recognizer.load(model, state, device, allowed)
    with closing(recognizer.fetcher):
        listing.require_allowed(images, recognizer.fetcher)
        described = ((each.id, each.place, each.context) for each in describer.with_scenes(images))
        for result in recognizer.answer_described(described):
            sys.stdout.write(json.dumps(result) + "\n")
