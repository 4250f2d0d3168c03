import subprocess
import sys

import numpy as np
import pytest
from blobs import Blobs, scored
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from sptnet import DiscoverySettings, UserError, discover
from sptnet.discovery.fit import fit
from sptnet.discovery.scores import open_world_split, score


def run(blobs, known, labelled, classes, each, scale=1):
    given, names = blobs.draw(range(known), labelled)
    rest, truth = blobs.draw(classes, each)
    answers = discover(scale * np.vstack([given, rest]), names + [None] * len(rest))
    assert answers[: len(names)] == names
    return scored(truth, answers[len(names) :], known)


@pytest.mark.parametrize(
    ("known", "labelled", "classes", "each"),
    [
        pytest.param(6, 30, range(12), 40, id="balanced"),
        pytest.param(6, 30, range(12), [100] * 6 + [6] * 6, id="rare new classes"),
        pytest.param(2, 30, range(8), 40, id="two known classes"),
        pytest.param(1, 30, range(4), 40, id="one known class"),
        pytest.param(6, 5, range(12), 40, id="five labels a class"),
        pytest.param(6, 1, range(9), 30, id="one label a class"),
        pytest.param(6, 20, range(9), [5000, *[30] * 5, 30, 30, 5], id="a known giant"),
        pytest.param(6, 20, range(9), [*[30] * 6, 5000, 30, 5], id="a new giant"),
        pytest.param(6, 30, range(6), 100, id="nothing new"),
        pytest.param(6, 30, range(6, 10), 40, id="nothing known"),
    ],
)
def test_finds_the_classes_and_their_number(known, labelled, classes, each):
    result = run(Blobs(), known, labelled, classes, each)
    assert result.all >= 98
    assert result.discovered_classes == result.new_classes


@pytest.mark.parametrize(("dim", "scale"), [(8, 1), (64, 1e-20), (64, 1e20), (1500, 1)])
def test_width_and_scale_do_not_matter(dim, scale):
    assert run(Blobs(dim=dim, noise=0.25), 4, 20, range(7), 30, scale).all >= 97


def test_beats_k_means_on_digits_that_it_was_never_tuned_on():
    pixels, digits = load_digits(return_X_y=True)
    split = open_world_split(digits, seed=0)
    rows = np.concatenate([split.labelled, split.stream])
    answers = discover(pixels[rows], [*digits[split.labelled], *[None] * len(split.stream)])
    truth = digits[split.stream].astype(str).tolist()
    # k-means reaches 79% when it is told the number of classes.
    assert score(truth, answers[len(split.labelled) :], split.known).all > 80


def test_rows_sorted_by_class_do_as_well():
    blobs = Blobs()
    given, names = blobs.draw(range(6), 30)
    rest, truth = blobs.draw(range(12), 40)
    order = np.argsort(truth)
    answers = discover(np.vstack([given, rest[order]]), names + [None] * len(rest))
    assert scored(sorted(truth), answers[len(names) :]).all >= 98


def test_held_out_rows_keep_the_false_novel_rate_for_a_tuned_network():
    numbers, held_out, rates = np.repeat(range(4), 50), np.arange(200) % 5 == 0, []
    for blobs in (Blobs(seed, noise=0.7) for seed in range(8)):
        embeddings, unseen = blobs.around(blobs.means[numbers]), blobs.draw(range(4), 200)[0]
        embeddings[~held_out] = (embeddings + blobs.means[numbers])[~held_out] / 2
        catalogs = [fit(embeddings, numbers, held_out=m).catalog for m in (None, held_out)]
        rates.append([(catalog.assign(unseen).class_ids < 0).mean() for catalog in catalogs])
    plain, told = np.mean(rates, axis=0)
    assert plain > 0.15
    assert told < 0.07


def test_a_small_memory_keeps_labelled_samples_of_every_class():
    embeddings, names = Blobs().draw(range(4), [300, 20, 20, 20])
    start = fit(embeddings, names, DiscoverySettings(memory_size=80))
    assert np.bincount(start.samples.class_ids).tolist() == [10] * 4
    assert np.array_equal(start.samples.embeddings, embeddings[start.samples.keys])


@settings(max_examples=80)
@given(st.data())
def test_any_small_table_gets_a_name_for_every_row(data):
    rows, dim = data.draw(st.integers(1, 24)), data.draw(st.integers(1, 5))
    row = st.lists(st.sampled_from([0, 1, -1, 0.5, 1e-3]), min_size=dim, max_size=dim)
    table = data.draw(st.lists(row, min_size=rows, max_size=rows))
    label = st.sampled_from([None, None, "a", "b", "new-2"])
    labels = data.draw(st.lists(label, min_size=rows, max_size=rows))
    with np.errstate(all="raise", under="ignore"):
        answers = discover(table, labels)
        catalog = fit(table, labels).catalog
        confidence = catalog.assign(table).confidence
    assert all(answer == (label or answer) for answer, label in zip(answers, labels, strict=True))
    assert ((confidence >= 0) & (confidence <= 1)).all()
    assert len({info.name for info in catalog.classes}) == len(catalog.classes)


@pytest.mark.parametrize(
    ("embeddings", "labels", "message"),
    [
        ([[1, 2], [3, np.nan]], ["a", None], "Row 1"),
        ([1, 2], ["a", None], "shape"),
        ([[1, 2], [3, 4]], ["a"], "2 embeddings but 1 labels"),
        ([[1, 2], [3]], ["a", None], "not a table"),
    ],
)
def test_bad_input_is_named(embeddings, labels, message):
    with pytest.raises(UserError, match=message):
        discover(embeddings, labels)


def test_answering_needs_numpy_alone_and_fitting_needs_no_faiss():
    code = """
import sys, sptnet.discovery.catalog
assert not {"scipy", "sklearn"} & set(sys.modules)
import sptnet.discovery.fit, sptnet.discovery.scores
assert not {"faiss", "torch", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
