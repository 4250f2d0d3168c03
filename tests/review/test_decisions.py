"""Decisions on a real discoverer, checked against what a consumer of its outputs would believe."""

import json
from collections import Counter
from contextlib import closing

import numpy as np
import onnxruntime
import pytest
import toy_world
from fault_check import fold

from sptnet.formats.errors import UserError
from sptnet.formats.images import decode
from sptnet.formats.model_folder import INPUT, NETWORK
from sptnet.inference.results import to_result
from sptnet.pipeline.records import Observation, Source
from sptnet.pipeline.rediscoverer import Rediscoverer
from sptnet.pipeline.retraining.switch import switch
from sptnet.pipeline.review import decisions
from sptnet.pipeline.review.service import ReviewService
from sptnet.pipeline.review.undo import undo
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state.discoverer import Discoverer
from sptnet.pipeline.state.edits import Example
from sptnet.pipeline.state.labels import current_labels
from sptnet.pipeline.state.reader import read_state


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
        Rediscoverer(self.discoverer).run()

    def answer(self, number, field="label"):
        """Return the most common answer for new images of a class."""
        answers = Counter(self.review.answer(self.embed(number))[field] for _ in range(7))
        return answers.most_common(1)[0][0]

    def class_of(self, number):
        return self.answer(number, "class_id")

    def keys(self, number):
        return [int(name) + 1 for name, true in self.truth.items() if true == number]

    def labels(self):
        """Return the ledger's labels, having checked that everything else agrees with them."""
        self.discoverer.publish(self._deliver)
        labels = {row["id"]: row["label"] for row in current_labels(self.discoverer.folder)}
        believed = fold(*self.published.values())
        assert believed == {(0, int(name)): {label} for name, label in labels.items()}
        catalog, held = self.discoverer.catalog, self.discoverer.snapshot().samples
        with read_state(self.discoverer.folder) as state:
            stored = state.samples.load(catalog.dim)
        for column in ("keys", "class_ids", "pinned"):
            assert getattr(held, column).tolist() == getattr(stored, column).tolist()
        seen = held.take(held.keys > 0)
        assert catalog.names(seen.class_ids) == [labels[str(key - 1)] for key in seen.keys]
        sizes = {row.name: row.size for row in self.review.classes() if row.size}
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


@pytest.fixture
def stream(model, tmp_path):
    with closing(opened(model, tmp_path / "state")) as stream:
        yield stream


def test_a_merge_is_one_event_and_outlives_rediscovery(stream):
    stream.labels()
    results = len(stream.published["results"])
    stream.decide(decisions.merge, stream.class_of(10), stream.class_of(0))
    stream.labels()
    assert len(stream.published["results"]) == results
    assert stream.published["classes"][-1]["kind"] == "merged"
    for _ in range(3):
        stream.arrive([10, 0] * 15)
        stream.rediscover()
    assert stream.answer(10) == stream.answer(0) == "class-0"
    assert set(stream.labels_of(10)) <= {"class-0", None}


def test_undoing_a_merge_brings_back_the_id_and_the_later_images(stream):
    class_id, name = stream.class_of(10), stream.answer(10)
    stream.decide(decisions.merge, class_id, stream.class_of(11))
    stream.arrive([10, 11] * 10)
    stream.rediscover()
    stream.decide(undo, None)
    assert stream.class_of(10) == class_id != stream.class_of(11)
    assert set(stream.labels_of(10)) <= {name, None}


def test_a_retired_class_is_not_found_again_and_can_return(stream, monkeypatch):
    monkeypatch.setattr(decisions, "KEPT_OF_A_RETIRED_CLASS", 5)
    before, name = stream.labels(), stream.answer(10)
    stream.decide(decisions.retire, stream.class_of(10))
    stream.rediscover()
    assert stream.answer(10) is None and set(stream.labels_of(10)) == {None}
    stream.decide(undo, None)
    assert stream.answer(10) == name
    assert stream.labels_of(10)[name] == Counter(before.values())[name] > 5


def test_a_split_parts_what_was_merged(stream):
    stream.decide(decisions.merge, stream.class_of(10), stream.class_of(0))
    stream.decide(decisions.split, stream.class_of(0), "parted")
    stream.rediscover()
    assert (stream.answer(0), stream.answer(10)) == ("class-0", "parted")


def test_a_class_made_by_hand_gathers_its_like(stream):
    stream.arrive([20] * 3)
    assert stream.answer(20) is None
    stream.decide(decisions.create, stream.keys(20)[:2], "rare")
    assert stream.labels_of(20) == {"rare": 3}
    stream.rediscover()
    assert stream.answer(20) == "rare"


def test_a_moved_image_stays_where_it_was_put(stream):
    key = stream.keys(1)[0]
    stream.decide(decisions.move, [key], stream.class_of(2))
    stream.arrive([1, 2] * 10)
    stream.rediscover()
    assert stream.labels()[str(key - 1)] == "class-2" and stream.answer(1) == "class-1"


def test_moving_every_image_of_a_class_merges_it(stream):
    emptied = stream.class_of(10)
    keys = [image.key for image in stream.review.images(emptied, "typical", 1000, 0).images]
    stream.decide(decisions.move, keys, stream.class_of(11))
    assert stream.discoverer.catalog.resolve(emptied) == stream.class_of(11)
    stream.decide(undo, None)
    assert stream.class_of(10) == emptied


def test_a_decision_that_another_builds_on_is_undone_second(stream):
    first = stream.decide(decisions.rename, stream.class_of(10), "ten")
    apart = stream.decide(decisions.rename, stream.class_of(12), "twelve")
    second = stream.decide(decisions.merge, stream.class_of(10), stream.class_of(11))
    with pytest.raises(UserError, match=f"First undo decision {second.number}"):
        stream.decide(undo, first.number)
    for decision in (apart, second, first):
        stream.decide(undo, decision.number)
    with pytest.raises(UserError, match="nothing to undo"):
        stream.decide(undo, None)
    assert sum(row.awaiting for row in stream.review.classes()) == 3


def test_decisions_can_be_undone_after_a_model_switch(model, tmp_path):
    with closing(opened(model, tmp_path / "state")) as first:
        before, name = first.labels(), first.answer(10)
        first.decide(decisions.merge, first.class_of(10), first.class_of(11))
        first.decide(decisions.move, first.keys(1)[:2], first.class_of(2))
    other = toy_world.write_model(tmp_path / "other", seed=1)
    switch(tmp_path / "state", model, other, "cpu")
    with closing(Stream(other, tmp_path / "state")) as second:
        second.published, second.truth = first.published, first.truth
        for _ in range(2):
            second.decide(undo, None)
        assert second.labels() == before and second.answer(10) == name


def test_stored_copies_are_capped_and_pinned_ones_kept_first(stream):
    oldest = stream.keys(0)[0]
    stream.discoverer.settings = StreamSettings(stored_images=40, stored_images_per_class=5)
    stream.decide(decisions.move, [oldest], stream.class_of(1))
    stored, labels = stream.discoverer.snapshot().thumbnail_keys.tolist(), stream.labels()
    counts = Counter(labels[str(key - 1)] for key in stored)
    assert len(stored) == 40 and oldest in stored
    assert all(0 < counts[row.name] <= 5 for row in stream.review.classes())


def _random_decision(stream, random, step):
    first, second = random.choice(stream.discoverer.catalog.ids, 2, replace=False).tolist()
    held = stream.discoverer.snapshot().samples.keys
    keys = random.choice(held[held > 0], random.integers(1, 6)).tolist()
    examples = [Example("taught", stream.embed(30 + step), b"a copy") for _ in range(2)]
    choices = [
        (decisions.rename, first, f"name {step}"),
        (decisions.dismiss, first, True),
        (decisions.merge, first, second),
        (decisions.split, first, None),
        (decisions.retire, first),
        (decisions.move, keys, first),
        (decisions.move, keys, None),
        (decisions.create, keys, None),
        (decisions.teach, f"taught {step}", examples),
    ]
    return choices[random.integers(len(choices))]


@pytest.mark.parametrize("seed", range(2))
def test_undoing_everything_restores_every_label_and_pin(stream, seed):
    def picture():
        held, catalog = stream.discoverer.snapshot().samples, stream.discoverer.catalog
        return stream.labels(), set(catalog.classes), held.keys[held.pinned].tolist()

    random, pictures = np.random.default_rng(seed), []
    for step in range(14):
        before = picture()
        try:
            stream.decide(*_random_decision(stream, random, step))
            pictures.append(before)
        except UserError:
            assert picture() == before
    assert len(pictures) > 10
    for before in reversed(pictures):
        stream.decide(undo, None)
        assert picture() == before


@pytest.mark.parametrize("seed", range(3))
def test_consumers_keep_up_through_edits_eviction_and_rediscovery(tmp_path, seed):
    model = toy_world.write_model(tmp_path / "model", memory_size=330)
    random, done, refused = np.random.default_rng(seed), [], 0
    with closing(opened(model, tmp_path / "state")) as stream:
        for step in range(30):
            before = stream.discoverer.catalog
            try:
                if done and random.random() < 0.35:
                    stream.decide(undo, done.pop(random.integers(-min(3, len(done)), 0)).number)
                else:
                    done.append(stream.decide(*_random_decision(stream, random, step)))
            except UserError:
                refused += 1
                continue
            after = stream.discoverer.catalog
            assert after.version > before.version and after.next_id >= before.next_id
            assert {*after.ids.tolist(), *after.aliases} == set(range(after.next_id))
            stream.arrive(random.choice([0, 1, 2, 10, 11, 12, 13], 8).tolist())
            if step % 4 == 0:
                stream.rediscover()
                reviewed = {info for info in after.classes if info.reviewed}
                assert reviewed <= set(stream.discoverer.catalog.classes)
            stream.labels()
        assert refused < 10
