"""sptnet-cli evaluate and split"""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sptnet.cli.train import CacheFolder, CacheGigabytes
from sptnet.formats.errors import UserError
from sptnet.inference.devices import Device

if TYPE_CHECKING:
    import numpy as np

    from sptnet.formats.model_folder import ModelFolder

log = logging.getLogger(__name__)


def evaluate(
    subject: Annotated[Path, Argument(metavar="RUN_OR_MODEL", help="A run or a model folder.")],
    truth: Annotated[Path, Argument(help="A folder of class folders, or a CSV. See `split`.")],
    stage: Annotated[str | None, Option(help="A run's stage. [default: its best]")] = None,
    device: Device = Device.AUTO,
    cache: CacheFolder = None,
    cache_gigabytes: CacheGigabytes = 5,
) -> None:
    """Score a run or a model on images of known and new classes. Prints JSON."""
    import numpy as np

    from sptnet.discovery.samples import Samples
    from sptnet.formats import model_folder
    from sptnet.formats.datasets import list_examples
    from sptnet.training import evaluation

    examples = [(path, label) for path, label in list_examples(truth) if label]
    paths = [path for path, _ in examples]
    if (subject / model_folder.DESCRIPTION).is_file():
        from sptnet.inference.recognizer import starting_catalog

        if stage:
            raise UserError(f"{subject} is a model, which holds one stage. Leave out --stage.")
        model = model_folder.ModelFolder.open(subject)
        catalog = starting_catalog(model)
        samples = Samples.from_bytes(model.verified(model_folder.SAMPLES).read_bytes())
        stage, found = model.about["stage"], _embed_with_model(model, paths, device)
    else:
        from sptnet.training.machine import Machine
        from sptnet.training.run import embed_with_stage
        from sptnet.training.run_folder import RunFolder

        run = RunFolder.open(subject)
        stage = stage or run.best_stage
        found = embed_with_stage(run, stage, paths, Machine.choose(device, cache, cache_gigabytes))
        start = run.fit(stage)
        catalog, samples = start.catalog, start.samples
    if not found:
        raise UserError(f"None of the images in {truth} can be read.")
    labels = [examples[row][1] for row in sorted(found)]
    embeddings = np.stack([found[row] for row in sorted(found)])
    scores = evaluation.evaluate(catalog, samples, embeddings, labels)
    result = {"stage": stage, "unreadable": len(paths) - len(found), **scores}
    rounded = json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 1))
    print(json.dumps(rounded, indent=2))


def _embed_with_model(
    model: ModelFolder, paths: list[Path], device: Device
) -> dict[int, np.ndarray]:
    from sptnet.formats.progress import progress
    from sptnet.inference.embedder import Embedder

    found = {}
    with Embedder(model, device) as embedder:
        for row, outcome in enumerate(progress(embedder.embed(paths), "Embedding", len(paths))):
            if outcome.embedding is None:
                log.warning("Left out %s: %s", paths[row], outcome.reason)
            else:
                found[row] = outcome.embedding
    return found


def split(
    images: Annotated[Path, Argument(help="A folder of class folders, or a CSV.")],
    out: Annotated[Path, Option(help="Gets labelled.csv, unlabelled/ and truth.csv.")],
    rho: Annotated[
        float | None,
        Option(help="Unlabelled images of known classes for each one of a new class."),
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Make the SPTNet paper's split for `evaluate`, or with --rho the long-tail paper's."""
    from sptnet.training.splits import write_split

    write_split(images, out, seed, rho)
