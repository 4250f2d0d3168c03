"""A real discoverer under review, and what a consumer of its outputs would believe."""

import io
import json
from collections import Counter

import onnxruntime
import toy_world
from fault_check import fold
from PIL import Image

from sptnet.discovery.rediscover import rediscover
from sptnet.formats.images import decode
from sptnet.formats.model_folder import INPUT, NETWORK
from sptnet.inference.results import to_result
from sptnet.pipeline.records import Observation, Source
from sptnet.pipeline.rediscoverer import apply_rediscovery
from sptnet.pipeline.review.service import ReviewService
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state.discoverer import Discoverer
from sptnet.pipeline.state.labels import current_labels
from sptnet.pipeline.state.reader import read_state


def side_by_side(numbers, index=0):
    """Return a PNG with a picture of each class in a row, and boxes whose crops are those."""
    side, margin = 48, 4
    frame, encoded = Image.new("RGB", (side * len(numbers), side)), io.BytesIO()
    for place, number in enumerate(numbers):
        picture = Image.open(io.BytesIO(toy_world.picture(number, 2000 + index)))
        frame.paste(picture.resize((side, side), Image.Resampling.NEAREST), (side * place, 0))
    frame.save(encoded, "PNG")
    lefts = range(0, frame.width, side)
    return encoded.getvalue(), [
        [x + margin, margin, x + side - margin, side - margin] for x in lefts
    ]


class Stream:
    def __init__(self, model, state):
        self.discoverer = Discoverer(state, model, StreamSettings())
        self.review = ReviewService(self.discoverer, live=False)
        self.decide = self.review.decide
        self.published = {"results": [], "classes": []}
        self.truth = {}
        self._network = onnxruntime.InferenceSession(model.path / NETWORK)
        self._drawn = 100

    def close(self):
        self.discoverer.close()

    def embed(self, number):
        self._drawn += 1
        pixels = decode(toy_world.picture(number, self._drawn), toy_world.SIZE)
        return self._network.run(None, {INPUT: pixels[None]})[0][0]

    def arrive(self, numbers):
        observations = []
        for number in numbers:
            embedding, position = self.embed(number), len(self.truth)
            self.truth[str(position)] = number
            copy = toy_world.picture(number, self._drawn)
            source = Source("images", 0, position, 0).to_json()
            result = to_result(str(position), self.review.answer(embedding), source)
            observations.append(Observation(result, [], embedding, copy))
            self.published["results"].append(result)
        self.discoverer.observe(observations)

    def rediscover(self):
        snapshot = self.discoverer.snapshot()
        apply_rediscovery(self.discoverer, snapshot, rediscover(snapshot.catalog, snapshot.samples))

    def answer(self, number, field="label"):
        """Return the most common answer for new images of a class."""
        answers = Counter(self.review.answer(self.embed(number))[field] for _ in range(7))
        return answers.most_common(1)[0][0]

    def classes(self):
        return self.review.classes()[1]

    def by_person(self):
        """Return the keys whose labels say that a person gave them."""
        rows = current_labels(self.discoverer.folder)
        return {int(row["id"]) + 1 for row in rows if row["labelled_by"] == "person"}

    def picture(self):
        """Return all that an undo must restore."""
        held, catalog = self.discoverer.snapshot().samples, self.discoverer.catalog
        pinned = held.keys[held.pinned].tolist()
        return self.labels(), set(catalog.classes), pinned, self.by_person()

    def class_of(self, number):
        return self.answer(number, "class_id")

    def keys(self, number):
        return [int(name) + 1 for name, true in self.truth.items() if true == number]

    def labels(self):
        """Return the ledger's labels, having checked that everything else agrees with them."""
        self.discoverer.publish(self._deliver)
        labels = {row["id"]: row["label"] for row in current_labels(self.discoverer.folder)}
        believed = fold(*self.published.values())
        assert believed == {(0, int(name), ()): {label} for name, label in labels.items()}
        catalog, held = self.discoverer.catalog, self.discoverer.snapshot().samples
        with read_state(self.discoverer.folder) as state:
            stored = state.samples.load(catalog.dim)
        for column in ("keys", "class_ids", "pinned"):
            assert getattr(held, column).tolist() == getattr(stored, column).tolist()
        seen = held.take(held.keys > 0)
        assert catalog.names(seen.class_ids) == [labels[str(key - 1)] for key in seen.keys]
        sizes = {row.name: row.size for row in self.classes() if row.size}
        assert sizes == Counter(filter(None, labels.values()))
        return labels

    def labels_of(self, number):
        return Counter(label for name, label in self.labels().items() if self.truth[name] == number)

    def _deliver(self, _, batch):
        for item in batch:
            self.published[item.channel].append(json.loads(item.value))


def opened(model, state):
    stream = Stream(model, state)
    stream.arrive(toy_world.arrivals(240, new=(10, 11, 12)))
    stream.rediscover()
    return stream
