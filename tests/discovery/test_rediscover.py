from dataclasses import replace

import numpy as np
import pytest
from blobs import Blobs, stream
from hypothesis import given, settings
from hypothesis import strategies as st

from sptnet import DiscoverySettings, UserError
from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo
from sptnet.discovery.rediscover import ClassEvent, rediscover, refit


def settled(blobs, classes=9, each=60):
    """Return a catalog, its samples, and the id that each class number has."""
    world = blobs.world()
    stream(world, blobs.draw(range(classes), each)[0])
    ids = world.catalog.assign(blobs.means[:classes]).candidate_ids[:, 0].tolist()
    return world.catalog, world.memory.snapshot(), ids


def share(catalog, blobs, number, class_id):
    return (catalog.assign(blobs.draw([number], 100)[0]).class_ids == class_id).mean()


def halved(catalog, samples, class_id, **marks):
    """Move every other unpinned sample of a class into a class of its own."""
    twin = ClassInfo(catalog.next_id, "twin", known=False, **marks)
    samples.class_ids[np.flatnonzero((samples.class_ids == class_id) & ~samples.pinned)[::3]] = (
        twin.id
    )
    return refit(catalog.with_classes([*catalog.classes, twin]), samples), twin


@pytest.mark.parametrize("number", [0, 7], ids=["known", "discovered"])
def test_a_fragment_is_merged_back_and_leaves_an_alias(number):
    catalog, samples, ids = settled(Blobs())
    catalog, twin = halved(catalog, samples, ids[number])
    found = rediscover(catalog, samples)
    assert found.events == [ClassEvent("merged", twin.id, "twin", ids[number])]
    assert found.catalog.resolve(twin.id) == ids[number]


def test_a_reviewed_fragment_is_left_alone():
    catalog, samples, ids = settled(Blobs())
    catalog, twin = halved(catalog, samples, ids[0], reviewed=True)
    assert twin in rediscover(catalog, samples).catalog.classes


def test_a_class_that_holds_two_is_split():
    catalog, samples, ids = settled(Blobs())
    kept = [info for info in catalog.classes if info.id != ids[8]]
    found = rediscover(refit(catalog.with_classes(kept, {ids[8]: ids[7]}), samples), samples)
    assert found.events == [ClassEvent("split", catalog.next_id, f"new-{catalog.next_id}", ids[7])]


@pytest.mark.parametrize(("survivor", "distance"), [(0, 0.4), (0, 3), (7, 0.6), (7, 3)])
def test_what_a_person_merged_stays_merged_and_answers(survivor, distance):
    blobs = Blobs()
    blobs.means[8] = (blobs.means[survivor] + distance * blobs.means[8]) / np.hypot(1, distance)
    catalog, samples, ids = settled(blobs)
    assert ids[8] != ids[survivor]
    for number in (8, survivor):
        samples.pinned[np.flatnonzero(samples.class_ids == ids[number])[-8:]] = True
    kept = [info for info in catalog.classes if info.id != ids[8]]
    catalog = refit(catalog.with_classes(kept, {ids[8]: ids[survivor]}), samples)
    found = rediscover(catalog, samples)
    assert not found.events
    for number in (8, survivor):
        assert share(catalog, blobs, number, ids[survivor]) >= 0.75
        assert share(found.catalog, blobs, number, ids[survivor]) >= 0.75


@pytest.mark.parametrize("pins", [1, 3])
def test_a_class_taught_with_few_images_answers_and_gathers_its_own(pins):
    blobs = Blobs()
    world = blobs.world()
    world.observe(blobs.draw([9], pins)[0])
    world.memory.pin(np.arange(1, pins + 1), 6)
    taught = ClassInfo(6, "taught", known=False, reviewed=True)
    draft = world.catalog.with_classes([*world.catalog.classes, taught])
    world.catalog = refit(draft, world.memory.snapshot())
    assert share(world.catalog, blobs, 9, 6) >= 0.7
    embeddings, _ = blobs.draw([*range(6), 9], 30)
    assert not stream(world, embeddings)[1]
    assert world.labels().count("taught") >= pins + 29


def test_one_correction_changes_the_answer_for_its_like():
    blobs = Blobs()
    world = blobs.world()
    odd = blobs.draw([1])[0]
    assert world.observe(odd) == ["c1"]
    world.memory.pin([1], [2])
    catalog = refit(world.catalog, world.memory.snapshot())
    assert catalog.assign(odd + 0.1 * blobs.around(0 * odd)).class_ids.tolist() == [2]
    assert share(catalog, blobs, 1, 1) >= 0.75


def test_a_class_without_samples_keeps_its_model():
    blobs = Blobs()
    catalog, samples, ids = settled(blobs)
    found = rediscover(catalog, samples.take(~np.isin(samples.class_ids, [0, ids[8]])))
    assert not found.events
    assert min(share(found.catalog, blobs, number, ids[number]) for number in (0, 8)) >= 0.75


def test_samples_set_aside_found_nothing():
    catalog, samples, ids = settled(Blobs())
    samples.pinned[samples.class_ids == ids[8]] = True
    kept = [info for info in catalog.classes if info.id != ids[8]]
    found = rediscover(refit(catalog.with_classes(kept, {ids[8]: NOVEL}), samples), samples)
    assert not found.events
    assert set(found.class_ids[samples.class_ids == ids[8]]) == {NOVEL}


@settings(max_examples=40)
@given(st.integers(0, 999), st.floats(0, 1), st.floats(0, 1), st.integers(0, 300))
def test_invariants_hold_whatever_the_samples_say(seed, scrambled, pinned, count):
    blobs = Blobs(seed, dim=16)
    world, random = blobs.world(known=3, each=8), blobs.random
    stream(world, blobs.draw(range(7), 20)[0])
    catalog, samples = world.catalog, world.memory.snapshot()
    samples = samples.take(np.sort(random.permutation(len(samples))[:count]))
    changed = random.random(len(samples)) < scrambled
    samples.class_ids[changed] = random.choice([NOVEL, *catalog.ids], changed.sum())
    samples.pinned[:] = random.random(len(samples)) < pinned**3
    catalog = catalog.with_classes(replace(c, reviewed=c.id % 2 == 0) for c in catalog.classes)
    stored = catalog.to_bytes(), samples.to_bytes()

    found = rediscover(catalog, samples)
    again = rediscover(Catalog.from_bytes(stored[0]), samples)
    assert (catalog.to_bytes(), samples.to_bytes()) == stored
    assert again.catalog.to_bytes() == found.catalog.to_bytes()
    assert found.catalog.version == catalog.version + 1
    assert np.array_equal(found.class_ids[samples.pinned], samples.class_ids[samples.pinned])
    assert set(found.class_ids) <= {NOVEL, *found.catalog.ids}
    assert {c for c in catalog.classes if c.known or c.reviewed} <= set(found.catalog.classes)
    gone, born = (
        set(catalog.ids) - set(found.catalog.ids),
        set(found.catalog.ids) - set(catalog.ids),
    )
    assert gone <= set(found.catalog.aliases)
    assert all(catalog.next_id <= class_id < found.catalog.next_id for class_id in born)
    assert sorted(event.class_id for event in found.events) == sorted(gone | born)
    assert found.catalog.priors.sum() == pytest.approx(1)


def test_an_answer_does_not_depend_on_its_batch_or_on_storage():
    blobs = Blobs(noise=1.5)
    catalog, embeddings = blobs.world().catalog, blobs.draw(range(9), 10)[0]
    together = vars(catalog.assign(embeddings))
    restored = Catalog.from_bytes(catalog.to_bytes())
    for row, embedding in enumerate(embeddings):
        for name, column in vars(restored.assign([embedding])).items():
            assert np.array_equal(column[0], together[name][row])


def test_the_tail_weight_favours_rare_classes():
    blobs = Blobs(noise=3)
    catalog = blobs.world(known=2, each=[400, 20]).catalog
    embeddings = blobs.draw([1], 300)[0]
    recalls = [
        replace(catalog, settings=DiscoverySettings(tail_weight=w))
        .assign(embeddings)
        .candidate_ids[:, 0]
        .mean()
        for w in (0, 0.5, 1)
    ]
    assert recalls[0] < recalls[1] < recalls[2]


def test_a_damaged_catalog_is_refused():
    with pytest.raises(UserError, match="damaged"):
        Catalog.from_bytes(Blobs().world().catalog.to_bytes()[:-9])
