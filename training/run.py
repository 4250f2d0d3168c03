"""A whole training run."""

import json
import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from sptnet.discovery.fit import fit
from sptnet.discovery.priors import update_priors
from sptnet.formats.datasets import Example, list_examples
from sptnet.formats.errors import BadImageError
from sptnet.formats.files import list_images
from sptnet.formats.folders import new_folder, write_description
from sptnet.formats.images import decode
from sptnet.formats.progress import progress
from sptnet.training import run_folder
from sptnet.training.augment import crop, draw_crops
from sptnet.training.backbone import load_vit
from sptnet.training.encoder import Encoder
from sptnet.training.head import Head
from sptnet.training.losses import loss_terms
from sptnet.training.run_folder import RunFolder
from sptnet.training.settings import TrainSettings

log = logging.getLogger(__name__)


def train(labelled: Path, unlabelled: Path | None, out: Path, settings: TrainSettings) -> RunFolder:
    listed = list_examples(labelled)
    listed += [Example(path, None) for path in (list_images(unlabelled) if unlabelled else [])]
    with new_folder(out) as folder:
        weights = Path(settings.weights) if settings.weights else None
        vit = load_vit(settings.backbone, settings.image_size, weights)
        encoder = Encoder(vit, settings.prompts)
        save_file(encoder.state_dict(), folder / run_folder.BACKBONE)
        examples, pictures = [], []
        for example in progress(listed, "Reading"):
            try:
                pictures.append(decode(example.path, settings.image_size))
                examples.append(example)
            except BadImageError as error:
                log.warning("Left out %s: %s", example.path, error)
        pixels = torch.from_numpy(np.stack(pictures))
        labels = [example.label for example in examples]
        held_out = np.array([label is not None for label in labels])
        stages = ["frozen", "prompts"] if settings.preset == "full" else ["frozen"]
        embeddings = torch.empty(0)
        for stage in stages:
            if stage == "prompts":
                held_out &= np.arange(len(labels)) % 5 == 4
                shown = [None if out else y for y, out in zip(labels, held_out, strict=True)]
                _alternate(encoder, pixels, embeddings, shown, settings)
            with torch.no_grad():
                batches = progress(pixels.split(16), "Embedding", unit="batch")
                embeddings = torch.cat([encoder(batch) for batch in batches])
            tensors = encoder.tuned_weights() | {run_folder.EMBEDDINGS: embeddings}
            save_file(tensors, run_folder.stage_file(folder, stage))
        rows = [
            {"path": str(path.absolute()), "label": label, "held_out": bool(out)}
            for (path, label), out in zip(examples, held_out, strict=True)
        ]
        (folder / run_folder.EXAMPLES).write_text(json.dumps(rows))
        fields = {"settings": asdict(settings), "stages": stages, "best_stage": stages[-1]}
        write_description(folder / run_folder.DESCRIPTION, run_folder.FORMAT_VERSION, fields)
    return RunFolder.open(out)


def _alternate(
    encoder: Encoder,
    pixels: torch.Tensor,
    embeddings: torch.Tensor,
    names: list[str | None],
    settings: TrainSettings,
) -> None:
    generator = torch.manual_seed(settings.seed)
    start = fit(embeddings.numpy(), names, settings.discovery)
    groups = torch.from_numpy(start.catalog.positions(start.class_ids))
    labels = torch.where(torch.tensor([name is not None for name in names]), groups, -1)
    prior = start.catalog.priors
    head = Head(torch.stack([embeddings[groups == i].sum(0) for i in range(len(prior))]), 256)
    parts = [encoder.prompts, torch.nn.ModuleList([encoder.vit.blocks[-1], head])]
    optimisers = [
        torch.optim.SGD(part.parameters(), rate, momentum=0.9)
        for part, rate in zip(parts, (1.0, 0.003), strict=True)
    ]
    for step in progress(range(10), "Training", unit="step"):
        turn = step // 5 % 2
        parts[turn].requires_grad_(True)
        parts[1 - turn].requires_grad_(False)
        rows = torch.randint(len(pixels), (16,), generator=generator)
        views = crop(encoder.normalise(pixels[rows.repeat(2)]), draw_crops(32, 0.8, generator))
        features = encoder.finish(encoder.tokens(views + encoder.prompt_image()))
        cosines, projections = head(features.unflatten(0, (2, -1)))
        terms = loss_terms(
            cosines, projections, labels[rows], torch.tensor(prior), 0.05, settings.loss
        )
        terms.sum().backward()
        optimisers[turn].step()
        optimisers[turn].zero_grad()
        counts = np.bincount(cosines[0].argmax(dim=1), minlength=len(prior))
        prior = update_priors(prior, counts, len(pixels))
