"""The commands that take a stream's findings back into a model."""

import logging
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from sptnet.cli.options import DeviceOption, Model, State
from sptnet.cli.train import CacheFolder, CacheGigabytes, Preset
from sptnet.inference.devices import Device

log = logging.getLogger(__name__)

PersonOnly = Annotated[
    bool,
    typer.Option("--person-only", help="Leave out the model's labels, even in a named class."),
]


def retrain(
    model: Model,
    state: State,
    out: Annotated[Path, typer.Option(help="The folder to write, or to resume.")],
    run: Annotated[Path | None, typer.Option(help="The model's run, if it has moved.")] = None,
    preset: Annotated[Preset | None, typer.Option(help="[default: fast]")] = None,
    person_only: PersonOnly = False,
    exact: Annotated[bool, typer.Option("--exact", help="Export plain fp32.")] = False,
    device: Device = Device.AUTO,
    cache: CacheFolder = None,
    cache_gigabytes: CacheGigabytes = 5,
) -> None:
    """Train and export again, with the reviewed classes. The stream may go on meanwhile."""
    from sptnet import retraining
    from sptnet.formats.model_folder import ModelFolder
    from sptnet.training.machine import Machine

    current = ModelFolder.open(model)
    original = retraining.original_run(current, run)
    chosen: Any = preset.value if preset else "auto"
    settings = replace(original.settings, preset=chosen, precision="auto")
    machine = Machine.choose(device, cache, cache_gigabytes)
    compared = retraining.retrain(
        current, original, state, out, settings, machine, exact, person_only
    )
    if compared is None:
        print("The models were not compared: too few held-out images have a person's label.")
    else:
        print(
            f"Mean per-class recall on {compared.images} images that a person labelled "
            "and neither model trained on"
        )
        print(f"{'classes':8}" + "".join(f"{part:>10}" for part in compared.recalls["new"]))
        for name, row in compared.recalls.items():
            cells = ("-" if recall is None else f"{recall:.1f}" for recall in row.values())
            print(f"{name:8}" + "".join(f"{cell:>10}" for cell in cells))
    words = ("sptnet-cli", "switch", model, "--state", state, "--to", out / retraining.MODEL)
    print(f"To move the stream to it, stop the discoverer and run:\n{shlex.join(map(str, words))}")


def switch(
    model: Model,
    state: State,
    to: Annotated[Path, typer.Option(help="The model to move to, or to go back to.")],
    device: DeviceOption = Device.AUTO,
) -> None:
    """Move a state to another model, keeping every class id, name and decision."""
    from sptnet.formats.model_folder import ModelFolder
    from sptnet.pipeline.retraining.switch import switch as switch_model

    switch_model(state, ModelFolder.open(model), ModelFolder.open(to), device)


def dataset(
    state: State,
    out: Annotated[Path, typer.Option(help="A new folder.")],
    person_only: PersonOnly = False,
) -> None:
    """Write the reviewed images as class folders, and labels.csv with who labelled each."""
    from sptnet.pipeline.retraining.dataset import write_dataset

    written = write_dataset(state, out, person_only)
    by_person = sum(label.labelled_by == "person" for label in written)
    log.info(
        "Wrote %d classes to %s: %d images that a person labelled, and %d that the model labelled",
        *(len({label.name for label in written}), out, by_person, len(written) - by_person),
    )
