"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sptnet.inference.devices import Device
from sptnet.pipeline.settings import DEFAULT_PORT, StreamSettings


def setting(name: str, description: str, **limits: Any) -> Any:
    """An option --name that the environment may also give, as SPTNET_NAME."""
    variable = f"SPTNET_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=description, **limits)


Model = Annotated[Path, typer.Argument(envvar="SPTNET_MODEL", help="A folder written by export.")]
State = Annotated[Path, setting("state", "A stream's state folder.")]
DeviceOption = Annotated[Device, setting("device", "cuda fails if it is not obtained.")]
Host = Annotated[str, setting("host", "The address to serve HTTP on.")]
Port = Annotated[
    int | None,
    setting("port", f"The HTTP port. By default {DEFAULT_PORT}, if free.", min=0, max=65535),
]
Token = Annotated[
    str | None,
    setting("token", "The API's token. Off loopback, a stream given none makes its own."),
]
TopicPrefix = Annotated[str, setting("topic-prefix", "Starts the names of the topics and groups.")]
MetadataFile = Annotated[
    Path | None,
    setting("metadata", "A CSV, COCO or MegaDetector file of boxes, cameras, scenes and times."),
]
MinConfidence = Annotated[
    float | None, setting("min-confidence", "Drop a detector's boxes below this.", min=0, max=1)
]
CameraFrom = Annotated[
    str | None,
    setting("camera-from", "A folder's level (1 is the first, -1 the last), or a regex."),
]
_SCENE_GAP = "A camera's frames this many seconds apart are one scene."
SceneGap = Annotated[float, setting("scene-gap", _SCENE_GAP, min=0)]
OptionalSceneGap = Annotated[
    float | None,
    setting("scene-gap", f"{_SCENE_GAP} [default: {StreamSettings.scene_gap:g}]", min=0),
]
AllowLinks = Annotated[
    list[str] | None,
    setting("allow-links", "Fetch links below this https:// or s3:// prefix, or this folder."),
]
KafkaOptions = Annotated[
    str | None, setting("kafka-options", "More kafka-python settings, as a JSON object.")
]
