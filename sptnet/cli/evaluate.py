"""sptnet-cli evaluate and split"""

import json
import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sptnet.cli.sources import (
    AllowLinks,
    CameraFrom,
    MinConfidence,
    SceneGap,
    source,
    source_reader,
)
from sptnet.cli.train import CacheFolder, CacheGigabytes
from sptnet.formats.errors import UserError
from sptnet.inference.devices import Device

if TYPE_CHECKING:
    import numpy as np

    from sptnet.formats.model_folder import ModelFolder
    from sptnet.training.loading import Crop

log = logging.getLogger(__name__)


def evaluate(
    subject: Annotated[Path, Argument(metavar="FOLDER", help="A run, a model or a state.")],
    truth: Annotated[
        str, Argument(help="Labelled images, as `train` takes them. A state's need only their ids.")
    ],
    stage: Annotated[str | None, Option(help="A run's stage. [default: its best]")] = None,
    camera_from: CameraFrom = None,
    scene_gap: SceneGap = None,
    min_confidence: MinConfidence = None,
    allow_links: AllowLinks = None,
    device: Device = Device.AUTO,
    cache: CacheFolder = None,
    cache_gigabytes: CacheGigabytes = 5,
) -> None:
    """Score a run or a model on labelled images, or a state against true labels. Prints JSON."""
    from sptnet.formats.state_folder import DATABASE

    if (subject / DATABASE).is_file():
        if stage:
            raise UserError(f"{subject} is a state, which has no stages. Leave out --stage.")
        return _print(_score_state(subject, Path(truth)))

    import numpy as np

    from sptnet.discovery.samples import Samples
    from sptnet.formats import model_folder
    from sptnet.training import evaluation
    from sptnet.training.loading import crops_of

    if (subject / model_folder.DESCRIPTION).is_file():
        from sptnet.inference.recognizer import starting_catalog

        if stage:
            raise UserError(f"{subject} is a model, which holds one stage. Leave out --stage.")
        model = model_folder.ModelFolder.open(subject)
        stage, catalog = model.about["stage"], starting_catalog(model)
        samples = Samples.from_bytes(model.verified(model_folder.SAMPLES).read_bytes())
        embed = partial(_embed_with_model, model, device=device)
    else:
        from sptnet.training.machine import Machine
        from sptnet.training.run import embed_with_stage
        from sptnet.training.run_folder import RunFolder

        run, machine = RunFolder.open(subject), Machine.choose(device, cache, cache_gigabytes)
        stage = stage or run.best_stage
        start = run.fit(stage)
        catalog, samples = start.catalog, start.samples
        embed = partial(embed_with_stage, run, stage, machine=machine)
    reader = source_reader(camera_from, scene_gap, min_confidence, allow_links)
    with tempfile.TemporaryDirectory() as downloads:
        listed = reader.examples(source(truth), Path(downloads))
        examples = [example for example in listed if example.label]
        found = embed([crop for crop, e in zip(crops_of(listed), listed, strict=True) if e.label])
    if not found:
        raise UserError(f"None of the images in {truth} can be read.")
    rows = sorted(found)
    embeddings, anomalies = zip(*(found[row] for row in rows), strict=True)
    scored = [examples[row] for row in rows]
    scores = evaluation.evaluate(catalog, samples, np.stack(embeddings), scored, anomalies)
    _print({"stage": stage, "unreadable": len(examples) - len(found), **scores})


def _score_state(state: Path, truth: Path) -> dict[str, Any]:
    import numpy as np

    from sptnet.pipeline.handoff.rows import LabelRows
    from sptnet.pipeline.handoff.truth import pair
    from sptnet.pipeline.state.reader import read_state
    from sptnet.training.evaluation import measure

    with read_state(state) as reader:
        rows = LabelRows(reader)
        pairs = pair(rows, truth)
    known = {info.name for info in rows.catalog.classes if info.known}
    scores = measure(pairs.truth, pairs.answers, known, np.array(pairs.novelty))
    same = sum(true == said for true, said in zip(pairs.truth, pairs.answers, strict=True))
    counted = ("labelled_by_person", "not_in_state", "rejected", "empty", "unmatched_boxes")
    counts = {name: pairs.counts[name] for name in counted}
    return scores | {"same_name": 100 * same / len(pairs.truth)} | counts


def _print(result: dict[str, Any]) -> None:
    rounded = json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 1))
    print(json.dumps(rounded, indent=2))


def _embed_with_model(
    model: ModelFolder, crops: list[Crop], device: Device
) -> dict[int, tuple[np.ndarray, float | None]]:
    from PIL import Image

    from sptnet.formats.errors import BadImageError
    from sptnet.formats.progress import progress
    from sptnet.inference.embedder import Embedder
    from sptnet.training.loading import decoded

    rows, found = [], {}

    def pictures() -> Iterator[Image.Image]:
        for row, pixels in enumerate(decoded(crops, model.image_size)):
            if isinstance(pixels, BadImageError):
                log.warning("Left out %s: %s", crops[row], pixels)
            else:
                rows.append(row)
                yield Image.fromarray(pixels)

    with Embedder(model, device) as embedder:
        for index, outcome in enumerate(
            progress(embedder.embed(pictures()), "Embedding", len(crops))
        ):
            if outcome.embedding is None:
                log.warning("Left out %s: %s", crops[rows[index]], outcome.reason)
            else:
                found[rows[index]] = outcome.embedding, outcome.anomaly
    return found


def split(
    images: Annotated[str, Argument(help="Labelled images, as `train` takes them.")],
    out: Annotated[Path, Option(help="Gets labelled.csv, unlabelled.csv and truth.csv.")],
    rho: Annotated[
        float | None,
        Option(help="Unlabelled images of known classes for each one of a new class."),
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    camera_from: CameraFrom = None,
    scene_gap: SceneGap = None,
    min_confidence: MinConfidence = None,
    allow_links: AllowLinks = None,
) -> None:
    """Make the SPTNet paper's split for `evaluate`, or with --rho the long-tail paper's."""
    from sptnet.training.splits import write_split

    reader = source_reader(camera_from, scene_gap, min_confidence, allow_links)
    write_split(source(images), out, seed, rho, reader)
