from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from blobs import Blobs, scored, stream

from sptnet import DiscoverySettings, OpenWorld, UserError


def names(world):
    return [info.name for info in world.catalog.classes]


def test_classes_are_found_as_they_come_and_keep_their_ids():
    blobs = Blobs()
    world, truth, events = blobs.world(), [], []
    for classes in (6, 8, 10, 10, 10):
        embeddings, batch = blobs.draw(range(classes), 20)
        arrival, news = stream(world, embeddings)
        truth, events = truth + batch, events + news
    assert [event.kind for event in events] == ["created"] * 4
    assert scored(truth, world.labels()).all >= 99
    assert scored(batch, arrival).all >= 90


@pytest.mark.parametrize("rate", [0.02, 0.15])
def test_known_images_are_called_novel_at_the_set_rate_and_found_nothing(rate):
    blobs = Blobs(noise=1.2)
    world = blobs.world(each=80, settings=DiscoverySettings(false_novel_rate=rate))
    arrival, events = stream(world, blobs.draw(range(6), 250)[0])
    assert rate / 3 < arrival.count(None) / len(arrival) < rate * 1.3
    assert not events


def test_confidence_matches_accuracy_among_strangers():
    blobs = Blobs(noise=1.5)
    blobs.means[20:26] = 0.8 * blobs.means[:6] + 0.6 * blobs.means[20:26]
    world, said, right = blobs.world(known=20, each=40), [], []
    for classes in (20, 22, 22, 24, 24, 26, 26, 26):
        embeddings, truth = blobs.draw(range(classes), 10)
        answers = world.catalog.assign(embeddings)
        known = (answers.class_ids >= 0) & (answers.class_ids < 20)
        said += answers.confidence[known].tolist()
        right += (np.array(world.catalog.names(answers.class_ids)) == truth)[known].tolist()
        stream(world, embeddings)
    gaps = np.bincount((np.array(said) * 10).astype(int), np.subtract(said, right))
    assert np.mean(right) < 0.95
    assert np.abs(gaps).sum() / len(said) < 0.1


def test_a_known_class_gives_up_a_look_alike_that_it_swallowed():
    blobs = Blobs()
    blobs.means[6] = blobs.means[0] + 0.3 * blobs.means[6]
    world = blobs.world()
    first, truth = blobs.draw(range(7), [20] * 6 + [3])
    stream(world, first)
    later, more = blobs.draw(range(7), 60)
    arrival, events = stream(world, later)
    assert Counter(zip(more, arrival, strict=True))["c6", "c0"] >= 5
    assert [event.kind for event in events] in (["split"], ["created"])
    assert scored(truth + more, world.labels()).new >= 95


def test_a_late_look_alike_is_not_mistaken_for_drift():
    blobs = Blobs()
    blobs.means[6] = blobs.means[0] + 0.5 * blobs.means[6]
    world = blobs.world()
    stream(world, blobs.draw(range(6), 100)[0])
    embeddings, truth = blobs.draw(range(7), 20)
    world.observe(embeddings)
    swallowed = 601 + np.flatnonzero(np.array(truth) == "c6")
    world.memory.relabel(swallowed, 0)
    world.catalog = replace(world.catalog, counted_key=740)
    assert [(event.kind, event.other_id) for event in world.rediscover()] == [("split", 0)]


@pytest.mark.parametrize("drifting", [0, 6], ids=["known", "discovered"])
@pytest.mark.parametrize("memory", [20_000, 600])
def test_slow_drift_is_followed_and_the_old_look_stays_known(drifting, memory):
    blobs = Blobs()
    world = blobs.world(settings=DiscoverySettings(memory_size=memory))
    start, end = blobs.means[drifting].copy(), blobs.means[50]
    stream(world, blobs.draw(range(7), 30)[0])
    classes = names(world)
    for angle in np.linspace(0, np.pi / 2, 16):
        blobs.means[drifting] = np.cos(angle) * start + np.sin(angle) * end
        stream(world, blobs.draw(range(7), 15)[0])
    assert names(world) == classes
    assert world.observe(blobs.draw([drifting], 50)[0]).count(classes[drifting]) >= 40
    if drifting == 0:
        assert world.observe(blobs.around(np.tile(start, (50, 1)))).count("c0") >= 40


def test_an_absent_class_outlives_a_full_memory():
    blobs = Blobs()
    world = blobs.world(each=10, settings=DiscoverySettings(memory_size=300))
    stream(world, blobs.draw(range(7), 20)[0])
    found = names(world)[6]
    stream(world, blobs.draw(range(6), 300)[0])
    assert len(world.memory) <= 300
    assert world.observe(blobs.draw([6], 50)[0]).count(found) >= 40


@pytest.mark.parametrize("background", [0, 6], ids=["known", "new"])
def test_a_background_of_seven_in_ten_hides_nothing(background):
    blobs = Blobs()
    world, each = blobs.world(), np.full(10, 60)
    each[background] = 1260
    embeddings, truth = blobs.draw(range(10), each)
    stream(world, embeddings)
    result = scored(truth, world.labels())
    assert result.all >= 98
    assert result.discovered_classes == 4


def test_a_burst_counts_once_for_founding_and_for_priors():
    blobs = Blobs()
    world = blobs.world()
    scenes = np.vstack([blobs.draw([0])[0], blobs.draw([9])[0]]).repeat(200, axis=0)
    frames = scenes + 0.1 * blobs.around(np.zeros_like(scenes))
    _, events = stream(world, np.vstack([frames, blobs.draw(range(6), 10)[0]]))
    assert not events
    assert world.labels()[:400] == ["c0"] * 200 + [None] * 200
    assert world.catalog.priors.max() < 1.02 / 6
    stream(world, blobs.draw([9], 6)[0])
    assert set(world.labels()[200:400]) == {names(world)[6]}


def test_images_that_come_again_get_the_class_that_they_had():
    blobs = Blobs()
    given, labels = blobs.draw(range(6), 30)
    rest, truth = blobs.draw([*range(9), 20], [30] * 9 + [2])
    world = OpenWorld.fit(np.vstack([given, rest]), labels + [None] * len(rest))
    _, events = stream(world, np.vstack([rest, rest, given]))
    assert not events
    assert scored(truth * 2 + labels, world.labels()).all >= 98


def test_one_offs_stay_novel_and_are_evicted_last_and_counted():
    blobs = Blobs()
    world = blobs.world(each=10, settings=DiscoverySettings(memory_size=300))
    stream(world, blobs.draw(range(8), 20)[0])
    stream(world, blobs.draw([*range(20, 30), 40, 40, 40])[0])
    stream(world, blobs.draw(range(8), 100)[0])
    assert world.labels()[160:173] == [None] * 13
    assert world.evicted_novel == 0
    assert world.observe(blobs.random.normal(size=(400, 64))).count(None) > 390
    assert world.evicted_novel > 150
    assert len(world.memory) <= 300


def test_priors_follow_a_change_in_frequencies():
    blobs = Blobs()
    world = blobs.world(settings=DiscoverySettings(prior_half_life=200))
    stream(world, blobs.draw(range(6), [700, 60, 60, 60, 60, 60])[0])
    assert world.catalog.priors[0] == pytest.approx(0.7, abs=0.05)
    stream(world, blobs.draw(range(6), [60, 700, 60, 60, 60, 60])[0])
    assert world.catalog.priors[:2] == pytest.approx([0.06, 0.7], abs=0.05)


def test_a_saved_world_carries_on_exactly(tmp_path):
    blobs = Blobs()
    world = blobs.world()
    stream(world, blobs.draw(range(8), 20)[0])
    world.save(tmp_path / "world")
    world.save(tmp_path / "world")
    twin, more = OpenWorld.load(tmp_path / "world"), blobs.draw(range(10), 20)[0]
    assert stream(twin, more) == stream(world, more)
    assert twin.labels() == world.labels()
    assert twin.catalog.to_bytes() == world.catalog.to_bytes()


def test_saving_leaves_other_files_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError):
        Blobs().world().save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_empty_and_wrong_batches():
    world = Blobs().world()
    assert world.observe([]) == []
    assert world.rediscover() == []
    with pytest.raises(UserError, match="width 64"):
        world.observe(np.ones((2, 3)))
    assert world.labels() == []


@pytest.mark.parametrize("noise", [0.1, 0.3])
def test_tight_classes_keep_every_image(noise):
    blobs = Blobs(noise=noise)
    world = blobs.world()
    embeddings, truth = blobs.draw(range(6), 300)
    stream(world, embeddings)
    assert all(label in (name, None) for label, name in zip(world.labels(), truth, strict=True))
