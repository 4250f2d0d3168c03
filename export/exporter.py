"""From a run folder to a model folder."""

import logging
from pathlib import Path

import numpy as np

from sptnet.formats.errors import UserError
from sptnet.formats.folders import new_folder, require_unused
from sptnet.formats.locations import LOCATION, location_of
from sptnet.formats.model_folder import (
    CATALOG,
    GPU_NETWORK,
    NETWORK,
    ORIGINS,
    SAMPLES,
    ModelFolder,
    checksum,
)
from sptnet.formats.stored_examples import origins_file
from sptnet.inference.session import relative_errors
from sptnet.training.backbone import is_plain
from sptnet.training.base_encoder import BaseEncoder
from sptnet.training.encoder import Encoder
from sptnet.training.run_folder import DESCRIPTION, NORMAL, RunFolder
from sptnet.training.subject.encoders import NormalEncoder, SubjectEncoder
from sptnet.training.tracing import trace

from . import sampling
from .folding import fold
from .network import build_network
from .normal_selection import select_normal_variant
from .parity import check_parity, fits_half
from .selection import Row, select_variant
from .variants import Variant, VitVariant, read_pixels

log = logging.getLogger(__name__)

_PARITY_IMAGES = 4
_MAX_DRIFT = 0.25  # From the stored embeddings, which may have been computed in bfloat16.


def export(
    run: str | Path, out: str | Path, stage: str | None = None, exact: bool = False
) -> ModelFolder:
    """Export a stage of a run, by default its best one. With `exact`, in plain fp32."""
    source, out = RunFolder.open(run), Path(out)
    require_unused(out)
    stage = stage or source.best_stage
    encoder = source.load_encoder(stage)
    crops, labels = source.crops, [example.label for example in source.examples]
    rows = sampling.for_catalog(labels, source.settings.discovery.memory_size // 2)
    present = [row for row in rows.tolist() if crops[row].path.is_file()]
    if not present:
        raise UserError(
            f"The images that {source.path} was trained on are gone, such as {crops[rows[0]]}. "
            "Put them back, or move them along with the run."
        )
    checked_rows = present[:: max(1, len(present) // _PARITY_IMAGES)][:_PARITY_IMAGES]
    checked = [crops[row] for row in checked_rows]
    plain = _exact_variant(encoder)
    error = check_parity(plain.network, encoder, read_pixels(checked, encoder.image_size))
    drift = relative_errors(plain.embed(checked), source.embeddings(stage)[checked_rows])
    if drift.min() > _MAX_DRIFT:
        raise UserError(
            f"{checked[0]} and other images no longer give the embeddings in {source.path}. "
            "Put back those that it was trained on, copy the run again, or train anew."
        )
    log.info("ONNX Runtime agrees with torch to %.0e", error)

    chosen, table = plain, list[Row]()
    if not isinstance(plain, VitVariant):
        log.info("Keeping fp32: only a plain ViT has faster variants")
    elif stage == NORMAL:
        chosen, table = select_normal_variant(plain, source, present, exact)
    elif not exact:
        chosen, table = select_variant(plain, source, stage, rows)
    if not chosen.is_quantised:
        rows, embeddings = np.arange(len(crops)), source.embeddings(stage)
    else:
        embeddings = chosen.embed([crops[row] for row in rows])
    start = source.fit_rows(stage, rows, embeddings)
    # Of n rows, `fit` gives the first the key -n and the last -1.
    origins = {key: source.examples[rows[key]] for key in start.samples.keys.tolist()}
    files = {
        NETWORK: chosen.network,
        CATALOG: start.catalog.to_bytes(),
        SAMPLES: start.samples.to_bytes(),
        ORIGINS: origins_file(origins),
    }
    half = False
    if isinstance(chosen, VitVariant) and not exact:
        half = fits_half(chosen.weights, read_pixels(checked, chosen.image_size))
        # The CPU's INT8 operators have no GPU kernels, so a GPU runs the weights before rounding.
        if half or chosen.is_quantised:
            files[GPU_NETWORK] = build_network(chosen.weights, half)
    base = getattr(encoder, "base", encoder)
    about = {
        "backbone": source.settings.backbone,
        "stage": stage,
        "prompts": isinstance(base, Encoder) and bool(base.prompt_image().any()),
        "variant": chosen.name,
        "run": location_of(source.path),
        "run_checksum": checksum(source.path / DESCRIPTION),
        LOCATION: location_of(out),
        "gpu_precision": "fp16" if half else "fp32",
        "trade_off": table,
    }
    if stage == NORMAL:
        about["normal"] = {"class": source.settings.normal, "threshold": source.settings.threshold}
    with new_folder(out) as scratch:
        for name, content in files.items():
            (scratch / name).write_bytes(content)
        ModelFolder.describe(scratch, chosen.image_size, about)
    log.info("Wrote %s: %s, stage %s", out, chosen.name, stage)
    return ModelFolder.open(out)


def _exact_variant(encoder: BaseEncoder) -> Variant:
    if isinstance(encoder, SubjectEncoder | NormalEncoder) or (
        isinstance(encoder, Encoder) and is_plain(encoder.vit)
    ):
        return VitVariant(fold(encoder))
    return Variant(trace(encoder), encoder.image_size)
