"""Decisions on a real discoverer, checked against what a consumer of its outputs would believe."""

from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pytest
import toy_world
from review_stream import Stream, opened

from sptnet.formats.errors import UserError
from sptnet.pipeline.retraining.switch import switch
from sptnet.pipeline.review import decisions
from sptnet.pipeline.review.errors import ConflictError
from sptnet.pipeline.review.names import name_key
from sptnet.pipeline.review.undo import redo, undo
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state.edits import Edit, Example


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
    name = stream.answer(10)
    assert f"“{name}” ended" in stream.decide(decisions.move, keys, stream.class_of(11)).summary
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
    assert sum(row.awaiting for row in stream.classes()) == 3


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
    assert all(0 < counts[row.name] <= 5 for row in stream.classes())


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
    picture = stream.picture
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


@pytest.mark.parametrize("seed", range(6))
def test_any_accepted_series_of_undos_and_redos_restores_the_labels(stream, seed):
    random, start = np.random.default_rng(seed), stream.picture()
    standing, undone, out_of_order = [], [], 0
    for step in range(7):
        with suppress(UserError):
            standing.append(stream.decide(*_random_decision(stream, random, step)).number)
    while standing:
        if undone and random.random() < 0.3:
            with suppress(ConflictError):
                standing.append(
                    stream.decide(redo, undone.pop(random.integers(len(undone)))).number
                )
        for number in random.permutation(standing).tolist():
            with suppress(ConflictError):
                undone.append(stream.decide(undo, number).number)
                out_of_order += number != max(standing)
                standing.remove(number)
                break
        else:
            pytest.fail(f"None of {standing} can be undone.")
    assert stream.picture() == start
    assert out_of_order


@pytest.mark.parametrize("move_first", [True, False])
def test_a_move_and_a_merge_of_its_source_are_undone_newest_first(stream, move_first):
    start, (a, b, c) = stream.picture(), map(stream.class_of, (10, 11, 12))
    five = [image.key for image in stream.review.images(a, "borderline", 5, 0).images]
    steps = [(decisions.move, five, b), (decisions.merge, a, c)]
    first, second = (stream.decide(*step) for step in (steps if move_first else steps[::-1]))
    with pytest.raises(ConflictError, match=f"First undo decision {second.number}"):
        stream.decide(undo, first.number)
    stream.decide(undo, second.number)
    stream.decide(undo, first.number)
    assert stream.picture() == start


@pytest.mark.parametrize("seed", range(2))
def test_redo_retraces_what_was_undone(stream, seed):
    random, pictures = np.random.default_rng(seed), []
    for step in range(10):
        action, *arguments = _random_decision(stream, random, step)
        if action is not decisions.teach:
            with suppress(UserError):
                stream.decide(action, *arguments)
                pictures.append(stream.picture())
    for _ in pictures:
        stream.decide(undo, None)
    for after in pictures:
        assert stream.decide(redo, None).summary.startswith("Redid: ")
        assert stream.picture() == after
    with pytest.raises(ConflictError, match="nothing to redo"):
        stream.decide(redo, None)


def test_a_redo_does_not_overwrite_a_later_decision(stream):
    class_id = stream.class_of(10)
    stream.decide(decisions.rename, class_id, "first")
    undone = stream.decide(undo, None)
    stream.decide(decisions.rename, class_id, "second")
    with pytest.raises(ConflictError, match="came in between"):
        stream.decide(redo, undone.number)


def test_only_chosen_images_count_as_a_persons(stream):
    stream.arrive([20] * 4)
    stream.decide(decisions.rename, stream.class_of(10), "ten")
    assert stream.by_person() == set()
    chosen, followers = stream.keys(20)[:2], stream.keys(20)[2:]
    made = stream.decide(decisions.create, chosen, "rare")
    assert made.summary == "Made “rare” from 2 images; 2 look-alikes followed"
    affected = stream.review.affected(made.number, 10)
    assert [(each.key, each.by_person) for each in affected.chosen.images] == [
        (key, True) for key in chosen
    ]
    assert [(each.key, each.by_person) for each in affected.followed.images] == [
        (key, False) for key in followers
    ]
    anchor = next(
        i for i in stream.review.images(stream.class_of(10), "typical", 9, 0).images if i.pinned
    )
    stream.decide(decisions.move, [anchor.key], anchor.class_id)
    assert stream.by_person() == {*chosen, anchor.key}
    stream.decide(undo, None)
    stream.decide(decisions.merge, made.class_id, anchor.class_id)
    assert stream.by_person() == set(chosen)
    stream.decide(undo, None)
    assert stream.by_person() == set(chosen)
    stream.decide(undo, None)
    assert stream.by_person() == set()


def test_a_picture_is_taught_once_and_to_one_class(stream):
    first, second = (Example(name, stream.embed(30), b"a copy") for name in "ab")

    def teach(name, *examples):
        summary = stream.decide(decisions.teach, name, examples).summary
        return summary, {row.name: row.taught for row in stream.classes() if row.taught}

    assert teach("Pink-Lady", first, first) == (
        "Taught “Pink-Lady” with 1 image; skipped 1 repeat",
        {"Pink-Lady": 1},
    )
    assert teach("pink lady", first, second)[1] == {"Pink-Lady": 2}
    assert teach("Gala", second)[1] == {"Pink-Lady": 1, "Gala": 1}
    stream.decide(undo, None)
    assert teach("pink_lady", second)[1] == {"Pink-Lady": 2}


def test_which_names_are_one():
    assert len({*map(name_key, ["Pink Lady", "pink-lady", "PINK_LADY", "Pink - Lady"])}) == 1
    distinct = ["A", "A-", "A+", "1", "-1", "12", "1-2", "1.2"]
    assert len({*map(name_key, distinct)}) == len(distinct)


def test_only_the_halves_of_one_class_are_suggested_for_a_merge(stream):
    assert stream.review.likely_merges(9) == []
    whole = stream.class_of(10)
    half = stream.decide(decisions.split, whole, None).class_id
    (suggested,) = stream.review.likely_merges(9)
    assert {suggested.source.id, suggested.into.id} == {whole, half}

    hidden = stream.keys(11)[:2]
    stream.decide(decisions.move, hidden, half)
    side = stream.review.merge_proposal(half, whole, 4).source
    assert {image.key for image in side.worst[:2]} <= set(stream.keys(11))
    assert {image.key for image in side.typical} <= set(stream.keys(10))


def test_a_named_class_that_grows_unlike_its_confirmed_images_returns_to_the_queue(stream):
    class_id = stream.class_of(10)
    stream.decide(decisions.rename, class_id, "ten")
    stream.arrive([10] * 20)
    stream.rediscover()
    assert not stream.review.class_detail(class_id).awaiting

    stream.arrive([20] * 12)
    held = stream.discoverer.snapshot()
    absorbed = np.where(
        np.isin(held.samples.keys, stream.keys(20)), class_id, held.samples.class_ids
    )
    stream.discoverer.apply(
        Edit(held, replace(held.catalog, version=held.catalog.version + 1), absorbed, [])
    )
    assert class_id in stream.review.overview(60).queue
    unlike = stream.review.unlike_images(class_id, 12, 0).images
    assert {image.key for image in unlike} == set(stream.keys(20))
    stream.decide(decisions.keep, class_id)
    assert not stream.review.class_detail(class_id).awaiting
    stream.decide(undo, None)
    assert stream.review.class_detail(class_id).awaiting


def test_review_needs_no_known_class(stream):
    for class_id in range(6):
        stream.decide(decisions.retire, class_id)
    stream.decide(decisions.merge, stream.class_of(10), stream.class_of(11))
    for info in stream.classes():
        stream.decide(decisions.retire, info.id)
    assert stream.classes() == stream.review.likely_merges(9) == [] and stream.answer(0) is None
    for order in ("typical", "borderline", "alike"):
        assert stream.review.images(None, order, 9, 0).total == stream.review.overview(60).images
    stream.decide(decisions.create, stream.keys(0)[:5], "first")
    assert stream.answer(0) == "first"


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
