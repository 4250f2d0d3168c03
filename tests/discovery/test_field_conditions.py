"""What real streams have and tidy data lacks. The digits are real, and no scorer has met them."""

from dataclasses import replace

import numpy as np
import pytest
from blobs import Blobs, scored, stream
from sklearn.datasets import load_digits

from sptnet import DiscoverySettings, OpenWorld, UserError, discover
from sptnet.discovery.scores import open_world_split, score
from sptnet.discovery.vectors import unit


@pytest.fixture(scope="module")
def digits():
    pixels, labels = load_digits(return_X_y=True)
    return unit(pixels - pixels.mean(axis=0)), labels.astype(str)


def found(world):
    return [info.name for info in world.catalog.classes if not info.known]


def test_digits_seen_six_times_give_the_classes_of_one_pass(digits):
    points, labels = digits
    split, random = open_world_split(labels), np.random.default_rng(0)
    unseen, seen = np.split(random.permutation(split.stream), [400])
    world, figures = OpenWorld.fit(points[split.labelled], labels[split.labelled]), []
    for _ in range(6):
        noise = 0.1 * unit(random.normal(size=points[seen].shape))
        stream(world, random.permutation(points[seen] + noise), 500)
        answers = world.catalog.names(world.catalog.assign(points[unseen]).class_ids)
        figures.append((len(found(world)), score(labels[unseen], answers, split.known).all))
    (classes, accuracy), (last_classes, last_accuracy) = figures[0], figures[-1]
    assert last_classes <= 1.25 * classes
    assert last_accuracy >= max(accuracy - 2, 75)


def test_digits_without_labels(digits):
    points, labels = digits
    # Ward's method reaches 80% when it is told the number of classes.
    assert score(labels, discover(points, [None] * len(points)), set()).all > 78


@pytest.mark.parametrize("told", [False, True])
def test_parts_shot_six_times_found_no_class(told):
    blobs = Blobs(noise=1.0)

    def shoot(each, prefix):
        parts, names = blobs.draw(range(4), each)
        frames = parts.repeat(6, axis=0) + 0.5 * blobs.around(np.zeros((6 * len(parts), 64)))
        scenes = [f"{prefix}{n // 6}" if told else None for n in range(len(frames))]
        return frames, np.repeat(names, 6), scenes

    frames, names, scenes = shoot(20, "old")
    world = OpenWorld.fit(frames, names, scenes=scenes)
    frames, names, scenes = shoot(20, "new")
    world.observe(frames, scenes=scenes)
    world.rediscover()
    assert np.isin(world.labels(), found(world)).mean() <= (0.02 if told else 0.05)
    assert (world.labels() == names).mean() > 0.85


def test_a_frame_unlike_the_rest_of_its_scene_keeps_its_own_class():
    blobs = Blobs()
    world = blobs.world()
    frames = np.vstack([blobs.draw([0])[0].repeat(5, axis=0), blobs.draw([1])[0]])
    world.observe(frames, scenes=["part"] * 6)
    world.rediscover()
    assert world.labels() == ["c0"] * 5 + ["c1"]


@pytest.mark.parametrize("told", [False, True])
def test_new_cameras_make_no_new_classes(told):
    blobs = Blobs(noise=0.7)
    shifts = 0.3 * blobs.means[100:104, None] + 0.3 * blobs.means[110:150].reshape(4, 10, 64)
    numbers, cameras = blobs.random.integers(10, size=1200), blobs.random.integers(4, size=1200)
    known = np.repeat(range(5), 40)
    world = OpenWorld.fit(
        blobs.around(blobs.means[known] + shifts[0, known]),
        [f"c{number}" for number in known],
        cameras=[0] * 200 if told else None,
    )
    embeddings = blobs.around(blobs.means[numbers] + shifts[cameras, numbers])
    for rows in np.split(np.arange(1200), 4):
        world.observe(embeddings[rows], cameras=cameras[rows] if told else None)
        world.rediscover()
    assert scored([f"c{number}" for number in numbers], world.labels(), 5).all > 90


def test_one_known_class_rejects_strangers(digits):
    points, labels = digits
    rates = []
    for digit in "046":
        given, own = np.array_split(
            np.random.default_rng(0).permutation(points[labels == digit]), 2
        )
        world = OpenWorld.fit(given, [digit] * len(given))
        rates.append(
            [world.observe(x).count(None) / len(x) for x in (own, points[labels != digit])]
        )
    own, strangers = np.mean(rates, axis=0)
    assert own <= 0.08 and strangers >= 0.95


def test_rare_classes_keep_their_ids_while_the_memory_turns_over():
    blobs = Blobs()
    world = blobs.world(settings=DiscoverySettings(memory_size=1500))
    blobs.means[21] = 0.8 * blobs.means[20] + 0.6 * blobs.means[21]
    stream(world, blobs.draw([*range(6), 20, 21, 22], [30] * 6 + [8] * 3)[0])
    first = world.catalog.assign(blobs.means[20:23]).class_ids.tolist()
    assert len(set(first)) == 3 and min(first) >= 6
    stream(world, blobs.draw(range(12), 400)[0], 800)
    assert world.catalog.assign(blobs.means[20:23]).class_ids.tolist() == first


def test_repeats_leave_the_memory_before_distinct_images():
    blobs = Blobs()
    world = blobs.world(each=10, settings=DiscoverySettings(memory_size=600))
    stream(world, np.vstack([blobs.draw(range(6), 20)[0], blobs.draw(range(30, 35))[0]]))
    still = np.vstack([blobs.draw([0])[0], blobs.draw([50])[0]])
    stream(world, np.tile(still, (600, 1)) + 0.05 * blobs.around(np.zeros((1200, 64))), 50)
    assert np.isin(np.arange(1, 126), world.memory.snapshot().keys).all()


def test_a_world_without_labels_starts_empty_and_finds_its_classes(tmp_path):
    blobs = Blobs()
    world = OpenWorld.fit(blobs.draw(range(2))[0], [None, None])
    world.save(tmp_path / "world")
    world = OpenWorld.load(tmp_path / "world")
    embeddings, truth = blobs.draw(range(5), 60)
    answers, _ = stream(world, embeddings, 150)
    assert answers[:150] == [None] * 150
    assert scored(truth, world.labels(), known=0).all >= 98


@pytest.mark.parametrize("noise", [0.1, 0.5])
def test_discover_without_labels(noise):
    embeddings, truth = Blobs(noise=noise).draw(range(7), 30)
    assert scored(truth, discover(embeddings, [None] * len(truth)), known=0).all >= 98


def test_a_taught_class_leaves_its_relatives_alone():
    blobs = Blobs()
    blobs.means[20:24] = 0.8 * blobs.means[30] + 0.6 * blobs.means[20:24]
    world = blobs.world()
    first, truth = blobs.draw(range(20, 24), 3)
    stream(world, first)
    world.teach("cardinal", blobs.draw([20], 4)[0])
    later, more = blobs.draw(range(20, 24), 6)
    stream(world, later)
    taken = [
        name for name, said in zip(truth + more, world.labels(), strict=True) if said == "cardinal"
    ]
    assert taken == ["c20"] * 9


def test_teaching_a_known_name_adds_to_its_class():
    blobs = Blobs()
    world = blobs.world()
    world.observe(blobs.draw([9], 3)[0])
    world.teach("c0", blobs.draw([9], 6)[0])
    assert not found(world) and world.labels() == ["c0"] * 3
    with pytest.raises(UserError, match="a name"):
        world.teach(" ", blobs.draw([9])[0])


def test_a_dismissed_class_does_not_come_back_in_pieces():
    blobs = Blobs()
    world = blobs.world()
    stream(world, blobs.draw(range(9), 30)[0])
    samples, (*known, junk, second, third) = world.memory.snapshot(), world.catalog.classes
    world.memory.pin(samples.keys[samples.class_ids == junk.id][:8], junk.id)
    junk = replace(junk, reviewed=True, dismissed=True)
    world.catalog = world.catalog.with_classes(
        [*known, junk], {second.id: junk.id, third.id: junk.id}
    )
    assert not world.rediscover()


def test_new_classes_are_found_beside_more_known_ones_than_the_memory_holds():
    blobs = Blobs(noise=0.3)
    blobs.means = blobs.random.normal(size=(1010, 64)) / 8
    world = blobs.world(1000, 4, DiscoverySettings(memory_size=1000))
    embeddings, truth = blobs.draw(range(1000, 1010), 20)
    stream(world, embeddings)
    assert scored(truth, world.labels(), 1000).all >= 95


def test_cameras_and_scenes_are_checked():
    blobs = Blobs()
    with pytest.raises(UserError, match="3 embeddings but 1 scenes"):
        blobs.world().observe(blobs.draw(range(3))[0], scenes=["a"])
