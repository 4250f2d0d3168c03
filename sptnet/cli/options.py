"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sptnet.inference.devices import Device


def setting(name: str, description: str, **limits: Any) -> Any:
    """An option --name that the environment may also give, as SPTNET_NAME."""
    variable = f"SPTNET_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=description, **limits)


Model = Annotated[Path, typer.Argument(envvar="SPTNET_MODEL", help="A folder written by export.")]
State = Annotated[Path, setting("state", "A stream's state folder.")]
DeviceOption = Annotated[Device, setting("device", "cuda fails if it is not obtained.")]
TopicPrefix = Annotated[str, setting("topic-prefix", "Starts the names of the topics and groups.")]
KafkaOptions = Annotated[
    str | None, setting("kafka-options", "More kafka-python settings, as a JSON object.")
]
