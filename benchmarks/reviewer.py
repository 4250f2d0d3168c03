"""How many errors on later images does a short review remove?

    python benchmarks/reviewer.py MODEL STATE TRUTH.csv [--later FOLDER] --out REVIEWED

A scripted reviewer works on a copy of STATE, through the HTTP API alone. It knows the true class
of an image only once the API has shown it that image, and sees of a class what the page shows
first: 14 typical and 14 borderline images. One action is one click's worth: a name, a merge, or
moving images that it selected in one view. TRUTH.csv has the columns `id` and `label`.
The reviewed state stays in --out, for retraining. Without --later, nothing is scored.
"""

import argparse
import csv
import json
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np

from sptnet.discovery.catalog import Catalog
from sptnet.discovery.scores import correct_answers
from sptnet.formats import state_folder
from sptnet.formats.files import image_id, list_images
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.embedder import Embedder
from sptnet.inference.results import answer_embeddings, to_result
from sptnet.pipeline.records import Observation
from sptnet.pipeline.rediscoverer import Rediscoverer
from sptnet.pipeline.service import reviewing
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state.discoverer import Discoverer
from sptnet.pipeline.state.store import Store, back_up
from sptnet.pipeline.web.client import Client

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
        print(decision["summary"], file=sys.stderr)


def errors(catalog, embeddings, true):
    """Return the percentage of wrong answers. Classes are matched in their favour, or by name."""
    answers = catalog.names(catalog.assign(embeddings).class_ids)
    return {
        "matched": _matched(catalog, answers, true),
        "by_name": round(100 * float(np.mean(np.array(answers) != np.array(true))), 1),
        "novel": round(100 * answers.count(None) / len(answers), 1),
    }


def errors_streamed(model, state, embeddings, true):
    """Stream the images into a copy of a state and re-discover. Score their final labels."""
    with tempfile.TemporaryDirectory() as scratch:
        back_up(state, Path(scratch))
        with closing(Store(Path(scratch), model)) as store:
            discoverer = Discoverer(store, model, StreamSettings())
            for rows in np.array_split(np.arange(len(true)), 1 + len(true) // 250):
                answers = answer_embeddings(embeddings[rows], discoverer.catalog, model.id)
                observations = [
                    Observation(to_result("later", given, {"position": row}), [], embeddings[row])
                    for row, given in zip(rows.tolist(), answers, strict=True)
                ]
                discoverer.observe(observations, lambda: None)
                Rediscoverer(discoverer).run()
            catalog = discoverer.catalog
            return _matched(
                catalog, catalog.names(store.ledger.latest_classes(len(true))[::-1]), true
            )


def _matched(catalog, answers, true):
    known = [info.name for info in catalog.classes if info.known]
    return round(100 * float(1 - correct_answers(true, answers, known).mean()), 1)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("model", "state", "truth"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--later", type=Path, help="images that the stream has not seen")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--actions", type=int, default=100)
    arguments = parser.parse_args()
    model = ModelFolder.open(arguments.model)
    with arguments.truth.open(newline="", encoding="utf-8-sig") as table:
        truth = {row["id"]: row["label"] for row in csv.DictReader(table)}

    back_up(arguments.state, arguments.out)
    with reviewing(model, arguments.out, StreamSettings(port=0)) as endpoint:
        reviewer = Reviewer(Client(endpoint), truth, arguments.actions)
        reviewer.review()
    report = {"actions": reviewer.actions, "images_seen": len(reviewer.seen)}

    if arguments.later:
        files = list_images(arguments.later)
        true = [truth[image_id(file, arguments.later)] for file in files]
        with Embedder(model) as embedder:
            embeddings = np.stack([image.embedding for image in embedder.embed(files)])
        for when, state in (("before", arguments.state), ("after", arguments.out)):
            report[f"errors_{when}"] = errors(catalog_of(state), embeddings, true)
            report[f"errors_{when}"]["streamed"] = errors_streamed(model, state, embeddings, true)
        report["later_images"] = len(files)
    print(json.dumps(report))


def catalog_of(state):
    with closing(state_folder.connect(state)) as connection:
        return Catalog.from_bytes(state_folder.read_catalog(connection))


if __name__ == "__main__":
    main()
