"""Time training steps beside a plain eager implementation, and `fast` beside one embedding pass.

python benchmarks/training.py IMAGES [--presets] [--set KEY=VALUE]...
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from sptnet.discovery.scores import open_world_split
from sptnet.formats.datasets import Example, list_examples
from sptnet.training.backbone import load_encoder
from sptnet.training.cache import Cache
from sptnet.training.checks.rig import Rig
from sptnet.training.checks.steps import timings
from sptnet.training.features import Features, Images
from sptnet.training.machine import Machine, choose_device, native_precision
from sptnet.training.run import train_examples
from sptnet.training.settings_file import gather_settings


def time_fast(examples, settings, device, folder, clock):
    """Both start without a cache. The run includes its judging and its report."""
    started = clock()
    encoder, images = load_encoder(settings).to(device), Images([path for path, _ in examples])
    features = Features(encoder, native_precision(device), Cache(folder, 0))
    features.outputs(images, list(images.digests))
    once = clock() - started

    split = open_world_split([label for _, label in examples], settings.seed)
    shown = [examples[row] for row in split.labelled]
    shown += [Example(examples[row].path, None) for row in split.stream]
    machine = Machine(device, cache_folder=folder / "cache")
    started = clock()
    train_examples(shown, folder / "run", replace(settings, preset="fast"), machine=machine)
    fast = clock() - started
    return {"images": len(examples), "embed_s": once, "fast_s": fast, "ratio": fast / once}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of class folders")
    parser.add_argument("--presets", action="store_true", help="time `fast` instead of steps")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    settings, device = gather_settings(None, {}, arguments.set), choose_device(arguments.device)
    examples = [example for example in list_examples(arguments.images) if example.label]
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.presets:
            records = [time_fast(examples, settings, device, Path(scratch), clock)]
        else:
            records = timings(
                Rig.build(examples, settings, device, Path(scratch)), device, 3, clock
            )
        for record in records:
            print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
