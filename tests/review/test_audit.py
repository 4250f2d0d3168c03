"""The audit's sample, and what its replies say after the classes have changed."""

import json
from contextlib import closing

import numpy as np
import pytest
import toy_world
from review_stream import Stream

from sptnet.formats.context import Context
from sptnet.formats.errors import UserError
from sptnet.pipeline.audit import sampling
from sptnet.pipeline.audit.intervals import share
from sptnet.pipeline.audit.service import AuditService
from sptnet.pipeline.kafka.observations import pack, unpack
from sptnet.pipeline.records import Message, Source
from sptnet.pipeline.review import decisions, undo
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state import audit_table
from sptnet.pipeline.state.discoverer import Discoverer
from sptnet.pipeline.state.reader import read_state
from sptnet.pipeline.worker import Worker


class Audited(Stream):
    """Its images pass a real worker, and the bytes that Kafka would carry."""

    def __init__(self, model, state, worker):
        super().__init__(model, state)
        self.audit, self._worker = AuditService(self.discoverer), worker

    def answered(self, numbers):
        self._worker.use(self.discoverer.catalog)
        for number in numbers:
            position = len(self.truth)
            self.truth[str(position)] = number
            picture, camera = toy_world.picture(number, 1000 + position), f"gate-{position % 2}"
            source, context = Source("images", 0, position, 0), Context(camera)
            self._worker.submit([Message(str(position), source, picture, [], context=context)])
        sent = []
        while self._worker.busy:
            sent += [seen for _, (seen,) in self._worker.take(50, None)]
        records = pack(sent, [json.dumps(seen.result).encode() for seen in sent])
        return [seen for _, value in records for seen in unpack(value)]

    def arrive(self, numbers):
        self.discoverer.observe(self.answered(numbers))

    def reply(self, count):
        """Reply truthfully, and return the keys."""
        keys = []
        while len(keys) < count and (key := self.audit.question().key):
            found = self.audit.choices(toy_world.name(self.truth[str(key - 1)]), 1)
            exact = found and found[0].name == toy_world.name(self.truth[str(key - 1)])
            self.audit.reply(key, found[0].id if exact else "new")
            keys.append(key)
        return keys

    def figures(self, labels="current"):
        report = self.audit.report(labels)
        return report.accuracy.estimate, report.new_passed_as_known.estimate


@pytest.fixture(scope="module")
def worker(model):
    with closing(Worker(model, StreamSettings())) as started:
        yield started


@pytest.fixture
def audited(model, worker, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_sampler", sampling.Sampler())
    with closing(Audited(model, tmp_path / "state", worker)) as stream:
        yield stream


def set_day(monkeypatch, day):
    for module in (sampling, audit_table):
        monkeypatch.setattr(module, "today", lambda: day)


def test_the_sample_is_the_lowest_priorities_across_replays_and_restarts(audited, model):
    seen = audited.answered([0, 1] * 750)
    assert sum(each.draw is not None for each in seen[1000:]) < 250
    audited.discoverer.observe(seen[:900], one_in=10)
    audited.close()
    with closing(Discoverer(audited.discoverer.folder, model, StreamSettings())) as discoverer:
        discoverer.observe(seen[600:], one_in=10)
    with read_state(discoverer.folder) as state:
        held = [key - 1 for key in range(1, 1501) if state.audit.picture(key)]
    order = np.argsort(sampling.priorities([(each.source, 0) for each in seen]))
    assert held == sorted(order[: sampling.PICTURES_A_DAY])


def test_old_days_lose_their_pictures_and_keep_their_replies(audited, monkeypatch):
    for day in range(0, 100, 10):
        set_day(monkeypatch, day)
        audited.arrive([0] * 5)
        if not day:
            keys = audited.reply(3)
    assert audited.audit.question().waiting == 5 * audit_table.DAYS_KEPT
    assert audited.audit.report("current").accuracy.replies == 3
    assert not any(map(audited.audit.picture, keys))


def test_weights_undo_the_excess_of_early_replies(audited):
    audited.arrive([0] * 100)
    audited.reply(100)
    audited.arrive([1] * 900)
    audited.reply(90)
    with read_state(audited.discoverer.folder) as state:
        weights = [1 / reply.asked for reply in state.audit.replies()]
    assert sum(weights[:100]) == 100 and 700 < sum(weights[100:]) < 1100


def test_the_estimate_follows_revisions_names_merges_and_undo(audited):
    audited.arrive([0, 1, 2, 10] * 40)
    audited.rediscover()
    found, known = audited.class_of(10), audited.class_of(0)
    assert len(audited.reply(999)) == 160
    before = right, passed = audited.figures()
    assert right > 0.9 and passed < 0.1
    exact = audited.audit.report("current").accuracy
    assert exact.low == exact.high == right
    audited.decide(decisions.rename, found, "fox")
    assert audited.figures() == before
    audited.decide(decisions.merge, found, known)
    assert audited.figures() == pytest.approx((right - 0.25, 1), abs=0.05)
    audited.decide(undo.undo, None)
    assert audited.figures() == before
    first = audited.figures("arrival")
    audited.decide(decisions.move, audited.keys(1), known)
    report = audited.audit.report("current")
    assert {group.name: group.estimate for group in report.by_class}["class-1"] == 0
    assert {group.name: group.estimate for group in report.by_label}["class-0"] < 0.55
    cameras = {group.name: group.estimate for group in report.by_camera}
    assert cameras["gate-1"] <= 0.5 and cameras["gate-0"] > 0.9
    assert audited.figures("arrival")[0] >= first[0] > 0.9


def test_novel_was_right_on_arrival_only_until_the_class_had_a_name(audited):
    audited.arrive([10] * 8)
    audited.decide(decisions.create, audited.keys(10), "class-10")
    audited.reply(8)
    assert audited.figures("arrival") == (1, 0)
    audited.decide(decisions.move, audited.keys(10)[:4], None)
    assert audited.figures()[0] <= 0.5


def test_replies_are_refused_withdrawn_and_outlive_a_deleted_picture(audited):
    audited.arrive([0] * 10)
    first, second = audited.reply(2)
    for key, truth in ((first, "new"), (999, "new"), (audited.audit.question().key, 999)):
        with pytest.raises(UserError):
            audited.audit.reply(key, truth)
    assert audited.audit.withdraw(second).key == second
    assert audited.review.delete_thumbnails([str(first - 1)], [second]).deleted == 2
    assert not audited.audit.picture(first) and not audited.audit.picture(second)
    assert audited.audit.question().waiting == 8
    assert audited.audit.report("current").accuracy.replies == 1


def test_a_picture_that_only_the_audit_holds_is_deleted_by_its_id(audited):
    audited.discoverer.observe(audited.answered([0] * 3), one_in=10)
    assert audited.review.delete_thumbnails(["1"], []).deleted == 1
    assert audited.audit.question().waiting == 2


def test_unclear_pictures_widen_the_interval_to_either_outcome():
    hits = np.r_[np.ones(60), np.zeros(20), np.full(20, np.nan)]
    found = share(hits, np.ones(100))
    assert (found.low, found.estimate, found.high) == pytest.approx((0.6, 0.75, 0.8))


def test_the_interval_holds_the_truth_under_unequal_chances():
    random = np.random.default_rng(0)
    hits, chances = (np.arange(5000) % 10 < np.repeat([9, 5], 2500)), np.repeat([0.06, 0.02], 2500)
    samples = (random.random(5000) < chances for _ in range(300))
    found = [share(hits[rows].astype(float), chances[rows]) for rows in samples]
    assert np.mean([each.low <= 0.7 <= each.high for each in found]) > 0.9
