"""What training costs, and what each of its parts adds. Prints JSON lines.

    python benchmarks/training.py steps IMAGES       a step, beside a plain eager implementation
    python benchmarks/training.py preset IMAGES      `fast`, beside one embedding pass
    python benchmarks/training.py ablation IMAGES    accuracy with and without each part

IMAGES is class folders or a table. Each takes `--set KEY=VALUE`, as `sptnet-cli train` does.
"""

import argparse
import copy
import json
import tempfile
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import torch

from sptnet.discovery.scores import score
from sptnet.formats.datasets import list_examples
from sptnet.formats.groups import split_groups
from sptnet.training.backbone import load_encoder
from sptnet.training.cache import Cache
from sptnet.training.evaluation import stream_labels
from sptnet.training.features import FeatureExtractor, ImageFiles
from sptnet.training.gpu_check import STEP_KINDS, TrainerFactory, step_ms
from sptnet.training.head import Head
from sptnet.training.loading import crops_of, decoded
from sptnet.training.losses import loss_terms
from sptnet.training.machine import Machine, choose_device, native_precision
from sptnet.training.run import train_examples
from sptnet.training.settings_file import gather_settings, with_assignments
from sptnet.training.splits import grouped_split

ARMS = {
    "frozen": ["preset=frozen"],
    "fast": ["preset=fast"],
    "fast-no-prior": ["preset=fast", "loss.alpha=0"],
    "fast-no-reweighting": ["preset=fast", "loss.beta=0"],
    "fast-prompts": ["preset=full", "all_blocks.steps=0"],
    "fast-as-long": ["preset=full", "all_blocks.steps=0", "alternation.prompt_rate=0"],
    "deep": ["preset=deep"],
}


def plain_step(factory, schedule, device):
    """Return the paper's step: eager float32 through the whole network, reading the loss each time.

    Its views lie ready on the host, as if a loader always kept up. Prompts, head and loss are ours.
    """
    data, settings = factory.data, factory.settings
    pixels = list(
        decoded([factory.images.crops[row] for row in factory.rows], factory.encoder.image_size)
    )
    images = factory.encoder.normalise(torch.from_numpy(np.stack(pixels))).contiguous()
    encoder = copy.deepcopy(factory.encoder).to(device)
    head = Head(data, settings.model.projection_width).to(device)
    parts = (torch.nn.ModuleList([encoder.vit.blocks[-1], head]), encoder.prompts)
    optimisers = [torch.optim.SGD(part.parameters(), lr=1e-4, momentum=0.9) for part in parts]
    generator, numbers = torch.Generator().manual_seed(settings.seed), count()

    def step():
        for part, trainable in zip(parts, schedule.trainable(next(numbers)), strict=True):
            part.requires_grad_(trainable)
        indices = data.sample(settings.batch_size, None, generator)
        features = encoder.vit(images[indices.flatten()].to(device) + encoder.prompt_image())
        outputs = head.outputs(features.unflatten(0, (2, -1)))
        groups, prior = data.groups[indices[0]].to(device), data.prior.to(device)
        labels = torch.where(data.labelled[indices[0]].to(device), groups, -1)
        loss = loss_terms(*outputs, labels, groups, prior, 0.05, settings.loss).sum()
        loss.backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return loss.item()

    return step


def steps(examples, settings, machine, folder, _):
    device = machine.device
    factory = TrainerFactory.build(examples, settings, device, folder)
    for kind in STEP_KINDS:
        trainer = factory.create(kind, device, native_precision(device))[0]
        ours, schedule = step_ms(trainer.step, device), trainer.schedule
        del trainer
        plain = step_ms(plain_step(factory, schedule, device), device)
        yield {"steps": kind, "plain_ms": plain, "ours_ms": ours, "ratio": plain / ours}


def preset(examples, settings, machine, folder, _):
    """Both start without a cache. The run includes its trial pass and its report."""
    started, device = time.perf_counter(), machine.device
    encoder, images = load_encoder(settings).to(device), ImageFiles(crops_of(examples))
    features = FeatureExtractor(encoder, native_precision(device), Cache(folder, 0))
    features.outputs(images, list(images.digests))
    once = time.perf_counter() - started

    shown, _ = split_examples(examples, settings.seed)
    machine, started = replace(machine, cache_folder=folder), time.perf_counter()
    train_examples(shown, folder / "run", replace(settings, preset="fast"), machine=machine)
    fast = time.perf_counter() - started
    yield {"images": len(examples), "embed_s": once, "fast_s": fast, "ratio": fast / once}


def ablation(examples, settings, machine, folder, options):
    """Score each arm's last stage as a folder stream would, on the run's unlabelled images."""
    shown, known = split_examples(examples, settings.seed, options.rho)
    truth = {(e.path.resolve(), e.box): e.label for e in examples}
    for arm in options.arms:
        chosen = with_assignments(settings, [*ARMS[arm], "judge=false", "subject=off"])
        run = train_examples(shown, folder / arm, chosen, machine=machine, report=False)
        rows = [row for row, example in enumerate(run.examples) if example.label is None]
        streamed = [run.examples[row] for row in rows]
        true = [truth[example.path.resolve(), example.box] for example in streamed]
        start, embeddings = run.fit(run.best_stage), run.embeddings(run.best_stage)[rows]
        answers = stream_labels(start.catalog, start.samples, embeddings, streamed)
        yield {"arm": arm, "seed": settings.seed, **vars(score(true, answers, known))}


def split_examples(examples, seed, rho=None):
    """Return the examples without the stream's labels, and the known classes."""
    split = grouped_split([e.label for e in examples], split_groups(examples), seed, rho)
    unlabelled = [replace(examples[row], label=None) for row in split.stream]
    return [examples[row] for row in split.labelled] + unlabelled, split.known


def main():
    commands = {command.__name__: command for command in (steps, preset, ablation)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("images", type=Path)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=[*ARMS], help="for ablation")
    parser.add_argument("--rho", type=float, help="known images for each new one, for ablation")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    settings, machine = (
        gather_settings(None, {}, options.set),
        Machine(choose_device(options.device)),
    )
    examples = [example for example in list_examples(options.images) if example.label]
    examples = [example for example in examples if example.box] or examples
    command = commands[options.command]
    with tempfile.TemporaryDirectory() as folder:
        for record in command(examples, settings, machine, Path(folder), options):
            print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
