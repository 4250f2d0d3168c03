"""From a run folder to a model folder."""

import logging
from pathlib import Path

from sptnet.discovery.fit import fit
from sptnet.export.folding import fold
from sptnet.export.network import build_network
from sptnet.export.parity import check_parity
from sptnet.formats.errors import UserError
from sptnet.formats.folders import new_folder, require_unused
from sptnet.formats.model_folder import CATALOG, NETWORK, SAMPLES, ModelFolder
from sptnet.training.run_folder import RunFolder

log = logging.getLogger(__name__)

_PARITY_IMAGES = 4


def export(
    run: str | Path, out: str | Path, stage: str | None = None, exact: bool = False
) -> ModelFolder:
    """Export a stage of a run, by default its best one."""
    source, out = RunFolder.open(run), Path(out)
    require_unused(out)
    stage = stage or source.best_stage
    encoder = source.load_encoder(stage)
    network = build_network(fold(encoder))
    images = [path for path, _ in source.examples if path.is_file()][:_PARITY_IMAGES]
    if not images:
        raise UserError(f"The images that {source.path} was trained on are gone. Put them back.")
    error = check_parity(network, encoder, images)
    log.info("ONNX Runtime agrees with torch to %.0e", error)
    labels = [label for _, label in source.examples]
    start = fit(source.embeddings(stage), labels, source.settings.discovery)
    about = {
        "backbone": source.settings.backbone,
        "stage": stage,
        "prompts": bool(encoder.prompt_image().any()),
        "variant": f"fp32, {encoder.image_size} px",
        "run": str(source.path.resolve()),
    }
    with new_folder(out) as scratch:
        (scratch / NETWORK).write_bytes(network)
        (scratch / CATALOG).write_bytes(start.catalog.to_bytes())
        (scratch / SAMPLES).write_bytes(start.samples.to_bytes())
        ModelFolder.describe(scratch, encoder.image_size, about)
    log.info("Wrote %s: %s, stage %s", out, about["variant"], stage)
    return ModelFolder.open(out)
