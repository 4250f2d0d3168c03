"""What a short review gains, and how long the review page's requests take.

    python benchmarks/review.py gain IMAGES WORK
    python benchmarks/review.py latency

gain: as accuracy.py, but every third image of the stream is held back. A scripted reviewer works
through the HTTP API. It knows an image's true class only once a view has shown it, and never errs.
One action is a name, a merge, or moving images selected in one view. The errors on the held-back
images are printed before the review, after it, and after retraining too.

latency: the CPU time of each request, client included, with synthetic vectors of width 384.
"""

import argparse
import json
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
from accuracy import command, final_labels, lay_out

from sptnet.discovery.fit import fit
from sptnet.discovery.scores import open_world_split, score
from sptnet.formats.datasets import list_examples
from sptnet.formats.model_folder import CATALOG, NETWORK, SAMPLES, ModelFolder
from sptnet.inference.results import answer_embeddings, to_result
from sptnet.pipeline.records import Observation
from sptnet.pipeline.service import reviewing
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state.discoverer import Discoverer
from sptnet.pipeline.web.client import Client

# What the page shows first.
IN_A_SECTION, NOVEL_SHOWN = 14, 180


class Reviewer:
    def __init__(self, api, truth, budget):
        self._api, self._truth, self._budget = api, truth, budget
        self.seen = set()
        self.actions = Counter()

    @property
    def has_time(self):
        return self.actions.total() < self._budget

    def review(self):
        self.empty_the_queue()
        while self.has_time and self.correct_strays():
            pass

    def empty_the_queue(self):
        """Name each class after most of its images, or merge it if that name is taken."""
        passed = set()
        while self.has_time:
            waiting = [c for c in self._classes() if c["awaiting"] and c["id"] not in passed]
            if not waiting:
                return
            class_id = max(waiting, key=lambda info: info["size"])["id"]
            passed.add(class_id)
            if groups := self._look(class_id):
                name = max(groups, key=lambda label: len(groups[label]))
                if (namesake := self._ids().get(name)) is None:
                    self._act(f"/classes/{class_id}/rename", name=name)
                else:
                    self._act(f"/classes/{class_id}/merge", into=namesake)

    def correct_strays(self):
        """Go through all views, and mend the largest groups of misplaced images first."""
        views = {None: None} | {info["id"]: info["name"] for info in self._classes()}
        strays = [
            (len(keys), class_id, label)
            for class_id, name in views.items()
            for label, keys in self._look(class_id).items()
            if label != name
        ]
        before = self.actions.total()
        for _, class_id, label in sorted(strays, key=lambda stray: -stray[0]):
            ids = self._ids()
            if not self.has_time or class_id not in (None, *ids.values()):
                continue
            # An earlier correction may have drawn them along.
            if keys := self._look(class_id).get(label):
                if label in ids:
                    self._act("/images/move", keys=keys, class_id=ids[label])
                else:
                    self._act("/classes", keys=keys, name=label)
        return self.actions.total() > before

    def _look(self, class_id):
        """Return the keys of the images that a view shows, by what they truly are."""
        if class_id is None:
            images = self._api.get("/novel", limit=NOVEL_SHOWN)["images"]
        else:
            path = f"/classes/{class_id}/images"
            typical, borderline = (
                self._api.get(path, order=order, limit=IN_A_SECTION)["images"]
                for order in ("typical", "borderline")
            )
            images = typical + [image for image in borderline if image not in typical]
        groups = defaultdict(list)
        for image in images:
            if image["stored"] and not image["starting"]:
                self.seen.add(image["key"])
                groups[self._truth[image["id"]]].append(image["key"])
        return groups

    def _classes(self):
        return self._api.get("/classes")

    def _ids(self):
        return {info["name"]: info["id"] for info in self._classes()}

    def _act(self, path, **body):
        decision = self._api.post(path, **body)
        self.actions[decision["action"]] += 1


def gain(options):
    examples, work = list_examples(options.images.resolve()), options.work
    split = open_world_split([example.label for example in examples], options.seed)
    truth = {name: example.label for name, example in lay_out(examples, split, work).items()}
    model, state, later, held_back = work / "model", work / "state", work / "later", [*truth][2::3]
    later.mkdir()
    for name in held_back:
        (work / "stream" / name).rename(later / name)

    def report(when, model):
        lines = command("predict", model, later, "--state", state).splitlines()
        command("backup", "--state", state, "--out", work / when)
        command("stream", model, "--state", work / when, "--folder", later)
        final, true = final_labels(work / when), [truth[name] for name in held_back]
        for kind, answers in (
            ("on arrival", [json.loads(line)["label"] for line in lines]),
            ("once streamed", [final[name] for name in held_back]),
        ):
            print(f"{when}, {kind}: {100 - score(true, answers, split.known).all:.1f}% wrong")

    command("train", work / "labelled.csv", "--out", work / "run", *options.train)
    command("export", work / "run", "--out", model)
    command("stream", model, "--state", state, "--folder", work / "stream")
    report("unreviewed", model)
    with reviewing(ModelFolder.open(model), state, StreamSettings(port=0)) as endpoint:
        reviewer = Reviewer(Client(endpoint), truth, options.actions)
        reviewer.review()
    print(f"{dict(reviewer.actions)}, {len(reviewer.seen)} images seen, {len(held_back)} held back")
    report("reviewed", model)
    command("retrain", model, "--state", state, "--out", work / "second")
    command("switch", model, "--state", state, "--to", work / "second/model")
    report("retrained", work / "second/model")


def synthetic_state(folder, classes, vectors):
    """Write a model and a state: 30% labelled vectors, then a long tail with some strangers."""
    random, labelled = np.random.default_rng(0), np.arange(vectors * 3 // 10) % classes
    shares = 1 / np.arange(20, 20 + classes + classes // 4)
    streamed = random.choice(len(shares), vectors - len(labelled), p=shares / shares.sum())
    centres = random.normal(size=(len(shares), 384))[[*labelled, *streamed]]
    first, rest = np.split(random.normal(centres, 0.7).astype(np.float32), [len(labelled)])
    start = fit(first, [f"class-{number:04}" for number in labelled])
    (folder / NETWORK).touch()
    (folder / CATALOG).write_bytes(start.catalog.to_bytes())
    (folder / SAMPLES).write_bytes(start.samples.to_bytes())
    model = ModelFolder.describe(folder, 224, {})
    observations = [
        Observation(to_result(f"{n}.jpg", given, {"position": n}), [], rest[n], b"a thumbnail")
        for n, given in enumerate(answer_embeddings(rest, start.catalog, model.id))
    ]
    with closing(Discoverer(folder / "state", model, StreamSettings())) as discoverer:
        discoverer.observe(observations)
    return model, folder / "state"


def time_requests(api):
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
        print(f"  {name:26}{1000 * (time.process_time() - started):6.0f} ms")


def latency(options):
    for classes in options.classes:
        print(f"{classes} classes")
        with tempfile.TemporaryDirectory() as scratch:
            model, state = synthetic_state(Path(scratch), classes, options.vectors)
            with reviewing(model, state, StreamSettings(port=0)) as endpoint:
                time_requests(Client(endpoint))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    sub = commands.add_parser("gain")
    sub.set_defaults(run=gain)
    sub.add_argument("images", type=Path, help="class folders")
    sub.add_argument("work", type=Path, help="a new folder")
    sub.add_argument("--seed", type=int, default=0)
    sub.add_argument("--actions", type=int, default=100)
    sub.add_argument("--train", nargs=argparse.REMAINDER, default=[], help="options for train")
    sub = commands.add_parser("latency")
    sub.set_defaults(run=latency)
    sub.add_argument("--classes", type=int, nargs="+", default=[100, 2000])
    sub.add_argument("--vectors", type=int, default=20_000)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
