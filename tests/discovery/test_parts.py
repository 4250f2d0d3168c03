import sys
from dataclasses import replace

import numpy as np
import pytest
from blobs import Blobs

from sptnet.discovery import search
from sptnet.discovery.groups import cosines_to_groups, group_sums, majority
from sptnet.discovery.identity import follow_drift
from sptnet.discovery.memory import Memory
from sptnet.discovery.merge_scorer import shipped_scorer
from sptnet.discovery.neighbours import nearest_neighbours
from sptnet.discovery.pair_features import Pairs
from sptnet.discovery.priors import update_priors
from sptnet.discovery.samples import Samples
from sptnet.discovery.scores import open_world_split, score
from sptnet.discovery.vectors import unit


def test_a_scorer_refuses_features_that_it_was_not_trained_on():
    scorer, rows = shipped_scorer("merge"), np.zeros(1, int)
    pairs = Pairs(rows, rows, scorer.names, np.zeros((1, len(scorer.names)), np.float32))
    assert np.isfinite(scorer(pairs)).all()
    with pytest.raises(ValueError, match="other features"):
        scorer(replace(pairs, names=scorer.names[::-1]))


@pytest.mark.parametrize("with_faiss", [True, False])
def test_the_neighbour_search_finds_nearly_all_of_the_exact_one(with_faiss, monkeypatch):
    if with_faiss:
        monkeypatch.setattr(search, "_chosen_gpu", False)
    else:
        monkeypatch.setitem(sys.modules, "faiss", None)
    points = unit(Blobs(noise=1).draw(range(40), 75)[0])
    rows, cosines = nearest_neighbours(points, 10)
    table = points @ points.T - 9 * np.eye(len(points))
    assert np.allclose(np.take_along_axis(table, rows, axis=1), cosines, atol=1e-5)
    assert (cosines >= np.sort(table)[:, [-10]] - 1e-5).mean() > 0.97


def test_no_point_is_its_own_neighbour_among_copies_and_outliers(monkeypatch):
    monkeypatch.setattr(search, "_chosen_gpu", False)
    random = np.random.default_rng(0)
    points = unit(random.normal(size=(60, 16)).astype("f4")).repeat([1000] * 3 + [1] * 57, axis=0)
    rows, cosines = nearest_neighbours(points, 15)
    assert (rows >= 0).all() and (rows != np.arange(len(points))[:, None]).all()
    assert cosines[:3000] == pytest.approx(1, abs=1e-5)


def test_a_row_is_left_out_of_its_own_group():
    points, groups = unit(Blobs().draw(range(2), 3)[0]), np.array([0, 0, 0, 1, 1, -1])
    ((_, table),) = cosines_to_groups(points, groups, group_sums(points, groups, 2))
    rests = unit(np.stack([points[1:3].sum(axis=0), points[3:5].sum(axis=0)]))
    assert table[0] == pytest.approx(rests @ points[0], abs=1e-5)


def test_majority_ignores_negatives_and_breaks_ties_low():
    values, votes = majority(np.array([0, 0, 0, 1, 1, -1]), np.array([-1, -1, 4, 3, 2, 2]), 3)
    assert (values.tolist(), votes.tolist()) == ([4, 2, -1], [1, 1, 0])


def test_priors_do_not_depend_on_batching():
    start, counts = np.array([0.5, 0.5]), np.array([90.0, 10.0])
    twice = update_priors(update_priors(start, counts, 200), counts, 200)
    assert twice == pytest.approx(update_priors(start, 2 * counts, 200))
    assert twice == pytest.approx([0.7, 0.3])


def test_memory_evicts_the_oldest_of_the_largest_class_and_never_a_pinned_sample():
    embeddings = Blobs().draw(range(2), 20)[0]
    class_ids = [-1] * 5 + [1] * 5 + [0] * 30
    samples = Samples(np.arange(1, 41), embeddings, class_ids, np.zeros(40), np.ones(40))
    memory = Memory(samples.take(slice(30)), capacity=30)
    memory.pin([11, 12], [0, 0])
    memory.pin([12], [0], pinned=False)
    evicted = memory.add(samples.take(slice(30, None)))
    assert (evicted.keys.tolist(), evicted.novel) == (list(range(12, 22)), 0)
    assert memory.novel_count == 5
    held = memory.snapshot()
    assert (held.embeddings == embeddings[held.keys - 1].astype("f4").astype("f2")).all()


@pytest.mark.parametrize("seed", range(20))
def test_the_newest_novel_samples_outlast_eviction_up_to_the_novel_capacity(seed):
    chance = np.random.default_rng(seed)
    capacity, count = int(chance.integers(20, 300)), 900
    classes = chance.integers(0, chance.integers(1, 40), count)
    class_ids = np.where(chance.random(count) < chance.uniform(0.2, 0.9), -1, classes)
    pinned = np.arange(count) < chance.uniform(0, 0.7) * capacity
    keys, embeddings = np.arange(1, count + 1), chance.normal(size=(count, 4))
    samples = Samples(keys, embeddings, class_ids, pinned, np.ones(count))
    memory = Memory(samples.take(slice(capacity)), capacity)
    for end in range(capacity + 9, count, 9):
        memory.add(samples.take(slice(end - 9, end)))
        newest = keys[:end][(class_ids[:end] == -1) & ~pinned[:end]][-memory.novel_capacity :]
        assert np.isin(newest, memory.snapshot().keys).all()
        assert memory.novel_after(newest[0] - 1) == len(newest)


def test_known_names_are_fixed_and_discovered_ones_matched_once():
    truth = ["a", "a", "x", "x", "x", "x", "y", "y"]
    result = score(truth, ["a", "n1", "n1", "n1", "n2", "n2", "n3", None], {"a"})
    assert (result.all, result.old, result.discovered_classes) == (37.5, 50, 3)


def test_the_split_labels_half_of_half_of_the_classes():
    labels = np.repeat(list("abcdefgh"), 40)
    split = open_world_split(labels, rho=4)
    assert set(labels[split.labelled]) == split.known
    assert len(split.labelled) == 80
    assert not set(split.labelled) & set(split.stream)
    assert np.isin(labels[split.stream], list(split.known), invert=True).sum() == 20


@pytest.mark.parametrize(("left_behind", "owner"), [(3, 0), (100, -1)])
def test_a_cluster_is_drift_unless_its_class_really_keeps_arriving(left_behind, owner):
    """Cluster 0 holds 40 labelled images and some of the stream. Cluster 1 holds the rest."""
    keys = np.r_[-40:0, 1:301]
    clusters = (keys > 0).astype(int)
    clusters[np.linspace(50, 330, left_behind).astype(int)] = 0
    groups = np.zeros(len(keys), int)

    assert follow_drift(clusters, groups, groups, keys, np.array([0, -1])).tolist() == [0, owner]
