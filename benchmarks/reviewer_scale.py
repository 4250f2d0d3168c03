"""How do the review page's requests slow down with the number of classes?

    python benchmarks/reviewer_scale.py [--images FOLDER] [--keep FOLDER]

Builds states of 100 and of 2,000 synthetic classes, each with a full memory of 20,000 vectors of
width 384, and prints the CPU time of each request, client included. With --keep, the larger state
stays there, to be opened with `sptnet-cli review FOLDER/model --state FOLDER/state`.
"""

import argparse
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from sptnet.discovery.fit import fit
from sptnet.formats.files import list_images
from sptnet.formats.model_folder import CATALOG, NETWORK, SAMPLES, ModelFolder
from sptnet.inference.decoders import Decoder
from sptnet.inference.results import answer_embeddings, to_result
from sptnet.pipeline.records import Observation, Source
from sptnet.pipeline.service import reviewing
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state.discoverer import Discoverer
from sptnet.pipeline.state.store import Store
from sptnet.pipeline.web.client import Client

DIM, LABELLED, STREAMED = 384, 6000, 14_000


def build(folder, classes, copies):
    random = np.random.default_rng(0)
    centres = random.normal(size=(2 * classes, DIM)).astype(np.float32)

    def draw(numbers):
        return centres[numbers] + random.normal(0, 0.7, (len(numbers), DIM)).astype(np.float32)

    numbers = np.arange(LABELLED) % classes
    start = fit(draw(numbers), [f"class-{number:04}" for number in numbers])
    infos = [replace(info, known=info.id % 2 == 0) for info in start.catalog.classes]
    (folder / "model").mkdir(parents=True)
    (folder / "model" / NETWORK).touch()
    (folder / "model" / CATALOG).write_bytes(replace(start.catalog, classes=infos).to_bytes())
    (folder / "model" / SAMPLES).write_bytes(start.samples.to_bytes())
    model = ModelFolder.describe(folder / "model", 224, {})

    shares = 1 / np.arange(20, 20 + classes + classes // 4)  # A long tail, and some strangers.
    embeddings = draw(random.choice(len(shares), STREAMED, p=shares / shares.sum()))
    with closing(Store(folder / "state", model)) as store:
        discoverer = Discoverer(store, model, StreamSettings())
        answers = answer_embeddings(embeddings, discoverer.catalog, model.id)
        observations = [
            Observation(to_result(f"{i}.jpg", given, Source.in_folder(i).to_json()), [], row, copy)
            for i, (given, row, copy) in enumerate(zip(answers, embeddings, copies, strict=False))
        ]
        discoverer.observe(observations, lambda: None)
    return model


def measure(api):
    api.get("/overview")
    keys = [image["key"] for image in api.get("/classes/5/images", limit=3)["images"]]
    requests = {
        "list the classes": lambda: api.get("/classes"),
        "describe a class": lambda: api.get("/classes/1"),
        "borderline images": lambda: api.get("/classes/1/images", order="borderline"),
        "novel images": lambda: api.get("/novel"),
        "rename": lambda: api.post("/classes/1/rename", name="named"),
        "first view after an edit": lambda: api.get("/overview"),
        "merge": lambda: api.post("/classes/3/merge", into=1),
        "undo the merge": lambda: api.post("/undo"),
        "move images": lambda: api.post("/images/move", keys=keys, class_id=7),
    }
    for name, request in requests.items():
        started = time.process_time()
        request()
        yield name, time.process_time() - started


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=Path, help="pictures to stand in as the stored copies")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    pictures = list_images(arguments.images) if arguments.images else [Image.new("RGB", (9, 9))]
    copies = [Decoder(224, 224).decode(picture).thumbnail for picture in pictures[:300]]
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        for classes, folder in ((100, Path(scratch, "few")), (2000, arguments.keep)):
            folder = folder or Path(scratch, "many")
            model = build(folder, classes, cycle(copies))
            with reviewing(model, folder / "state", StreamSettings(port=0)) as endpoint:
                seconds.append(dict(measure(Client(endpoint))))
    print(f"{'CPU time in ms':26}{'100':>8}{'2,000':>8}{'ratio':>8}")
    for name, few in seconds[0].items():
        many = seconds[1][name]
        print(f"{name:26}{1000 * few:8.0f}{1000 * many:8.0f}{many / few:8.1f}")


if __name__ == "__main__":
    main()
