"""Checks of training on a device: agreement with the CPU, and the time of a step."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from sptnet.formats.datasets import Example, list_examples

from .backbone import load_encoder
from .cache import Cache
from .encoder import Encoder
from .features import FeatureExtractor, ImageFiles
from .fitting import fit_examples
from .loading import crops_of
from .machine import native_precision
from .scratch import TokenStore
from .settings import TrainSettings
from .trainer import Schedule, Trainer
from .training_set import TrainingSet
from .views import AugmentedViews, CachedViews, Views

STEP_KINDS = ("warm-up", "alternating")
_COMPARED_BATCH = 16
_TIMED_SECONDS = 3
# The largest relative error of the loss, and the smallest cosine between gradients.
_TOLERANCES = {"float32": (0.005, 0.99), "bfloat16": (0.03, 0.9)}


@dataclass(frozen=True)
class TrainerFactory:
    """Makes trainers that start from the same weights and images. `folder` is scratch space."""

    encoder: Encoder
    images: ImageFiles
    rows: list[int]
    data: TrainingSet
    settings: TrainSettings
    folder: Path

    @classmethod
    def build(
        cls,
        examples: Sequence[Example],
        settings: TrainSettings,
        device: torch.device,
        folder: Path,
    ) -> Self:
        """Sample two batches of the examples, and hide every other label."""
        order = np.random.default_rng(settings.seed).permutation(len(examples))
        sample, crops = order[: 2 * settings.batch_size].tolist(), crops_of(examples)
        chosen = [examples[row] for row in sample]
        encoder, images = load_encoder(settings), ImageFiles([crops[row] for row in sample])
        features = FeatureExtractor(encoder.to(device), native_precision(device), Cache(folder, 0))
        found = features.outputs(images, list(images.digests))
        rows = sorted(found)
        labels = [None if index % 2 else chosen[row].label for index, row in enumerate(rows)]
        embeddings = encoder.embeddings(found[row] for row in rows).numpy()
        start = fit_examples(embeddings, [chosen[row] for row in rows], labels, settings.discovery)
        data = TrainingSet.build(embeddings, labels, start, np.arange(len(rows)), settings)
        return cls(encoder.cpu(), images, rows, data, settings, folder)

    def create(self, kind: str, device: torch.device, precision: Any) -> tuple[Trainer, Encoder]:
        settings = replace(self.settings, precision=precision)
        encoder, rows, folder = copy.deepcopy(self.encoder).to(device), self.rows, self.folder
        if kind == "warm-up":
            store = TokenStore(rows, encoder, precision, folder)
            FeatureExtractor(encoder, precision, Cache(folder, 0)).outputs(self.images, rows, store)
            views: Views = CachedViews(store, rows)
            schedule = Schedule(1000, settings.last_block.rate)
        else:
            views = AugmentedViews(encoder, [self.images.crops[row] for row in rows], folder)
            schedule = Schedule(
                1000, settings.alternation.rate, settings.alternation.prompt_rate, 1
            )
        return Trainer(encoder, views, self.data, schedule, settings), encoder


def check_device(
    source: Path, settings: TrainSettings, device: torch.device, folder: Path
) -> Iterator[dict[str, Any]]:
    """Yield one record for each check. On a GPU, a timed step that synchronises is an error."""
    examples = [example for example in list_examples(source) if example.label]
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    yield {"check": "device", "name": name, "torch": torch.__version__, "images": len(examples)}
    small = replace(settings, batch_size=min(settings.batch_size, _COMPARED_BATCH))
    yield from agreement(TrainerFactory.build(examples, small, device, folder), device)
    factory = TrainerFactory.build(examples, settings, device, folder)
    torch.compiler.reset()  # Past a limit of recompilations, torch would fall back to eager.
    for kind in STEP_KINDS:
        step = factory.create(kind, device, native_precision(device))[0].step
        yield {"check": "timing", "steps": kind, "step_ms": step_ms(step, device, on_sync="error")}


def agreement(factory: TrainerFactory, device: torch.device) -> Iterator[dict[str, Any]]:
    """Compare two steps' losses and gradients with those of the CPU in float32."""
    for kind in STEP_KINDS:
        loss, expected = _two_steps(*factory.create(kind, torch.device("cpu"), "float32"))
        for precision in sorted({"float32", native_precision(device)}):
            found, gradients = _two_steps(*factory.create(kind, device, precision))
            cosines = [cosine_similarity(gradients[part], expected[part], 0) for part in expected]
            error, cosine = abs(found / loss - 1), float(torch.stack(cosines).min())
            max_error, min_cosine = _TOLERANCES[precision]
            yield {
                "check": "agreement",
                "steps": kind,
                "precision": precision,
                "loss_error": error,
                "gradient_cosine": cosine,
                "agrees": error <= max_error and cosine >= min_cosine,
            }


def step_ms(step: Callable[[], object], device: torch.device, on_sync: str = "default") -> float:
    """Time steps in pairs, since they alternate. `on_sync` is CUDA's sync debug mode."""
    on_gpu, synchronize = device.type == "cuda", torch.get_device_module(device).synchronize
    set_mode = torch.cuda.set_sync_debug_mode if on_gpu else lambda _: None
    for _ in range(6 if on_gpu else 2):
        step()
    synchronize()
    started, steps = time.perf_counter(), 0
    set_mode(on_sync)
    while steps % 2 or time.perf_counter() - started < _TIMED_SECONDS:
        step()
        steps += 1
    set_mode("default")
    synchronize()
    return 1e3 * (time.perf_counter() - started) / steps


def _two_steps(trainer: Trainer, encoder: Encoder) -> tuple[float, dict[str, Tensor]]:
    """Return the mean loss, and the latest gradient of the last block and of the prompts."""
    seen: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for part, module in (("block", encoder.vit.blocks[-1]), ("prompts", encoder.prompts)):
        for name, parameter in module.requires_grad_(True).named_parameters():
            parameter.register_hook(
                lambda grad, part=part, name=name: seen[part].update({name: grad.flatten().cpu()})
            )
    trainer.step()
    trainer.step()
    trainer.end_interval()
    gradients = {part: torch.cat([g[name] for name in sorted(g)]) for part, g in seen.items()}
    return float(trainer.curves[-1, 1:].sum()), gradients
