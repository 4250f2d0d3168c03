import csv
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from tiny_backbone import draw_classes

from sptnet.formats.datasets import list_examples
from sptnet.training.evaluation import auroc, measure
from sptnet.training.splits import grouped_split, write_split
from sptnet.training.validation import Holdout, split_held_out


def test_the_scores_of_a_case_counted_by_hand():
    truth = [*"aaaaa", *"bbbb", *"xxx"]
    # The known names are swapped, and "a" has swallowed two of the new class.
    answers = [*"bbbbb", *"aaaa", "a", "a", None]

    scores = measure(truth, answers, {"a", "b"}, np.arange(12))

    assert scores["names_fixed"] == {"all": 0, "old": 0, "new": 0}
    assert scores["hungarian"] == {"all": 75, "old": 100, "new": 0}
    assert scores["long_tail"] == pytest.approx({"unknown_aware": 200 / 3, "unknown_agnostic": 0})
    assert scores["novelty_auroc"] == 100


def test_head_middle_and_tail_go_by_class_size():
    truth = [*"cc", *"aaaaa", *"bbbb"]
    answers = [None, None, *"aaaaa", *"bbaa"]

    scores = measure(truth, answers, {"a", "b", "c"}, np.zeros(11))

    assert scores["recall"] == {"head": 100, "middle": 50, "tail": 0}
    assert scores["novelty_auroc"] is None and scores["long_tail"]["unknown_aware"] is None


def test_auroc_with_ties_is_scikit_learns():
    random = np.random.default_rng(0)
    scores, positive = random.integers(5, size=200), random.random(200) < 0.3

    assert auroc(scores, positive) == pytest.approx(100 * roc_auc_score(positive, scores))


def test_the_long_tailed_split_has_rho_known_images_for_each_new_one(tmp_path):
    write_split(draw_classes(tmp_path / "all", count=20), tmp_path / "split", rho=5)

    labelled = Counter(e.label for e in list_examples(tmp_path / "split" / "labelled.csv"))
    with (tmp_path / "split" / "truth.csv").open() as table:
        truth = list(csv.DictReader(table))
    assert list(labelled.values()) == [10, 10]
    assert Counter(row["label"] in labelled for row in truth) == {True: 20, False: 4}
    assert len(list((tmp_path / "split" / "unlabelled").iterdir())) == 24


@given(st.lists(st.tuples(st.sampled_from([*"abcdef", None]), st.integers(0, 30)), min_size=1))
def test_a_trial_keeps_duplicates_together_and_something_to_learn_from(rows):
    labels, groups = [label for label, _ in rows], np.array([group for _, group in rows])

    aside, hidden = split_held_out(labels, groups, seed=0)

    labelled = np.array([label is not None for label in labels])
    trial = Holdout.without_leaks(labels, aside | hidden, groups)
    shown = np.array([label is not None for label in trial.train_labels])
    for taught, held_out in ((labelled & ~aside, aside), (shown, trial.held_out)):
        assert not set(groups[taught]) & set(groups[held_out])
        assert labelled[held_out].all() and taught.any() == labelled.any()
    assert not shown[hidden].any()
    assert set(np.array(labels)[labelled & ~aside]) == set(labels) - {None}


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(2, 30))), st.integers(0, 9))
def test_a_split_keeps_groups_whole_and_loses_no_row(rows, seed):
    labels, groups = zip(("a", 0), ("b", 1), *rows, strict=True)
    labels, groups = np.array(labels), np.array(groups)

    split = grouped_split(labels.tolist(), groups, seed)

    assert sorted([*split.labelled, *split.stream]) == list(range(len(labels)))
    assert not set(groups[split.labelled]) & set(groups[split.stream])
    assert split.known == set(labels[split.labelled]) != set(labels)


def test_scenes_that_mix_classes_or_exceed_a_quarter_are_still_held_out():
    mixed, _ = split_held_out(["a", "b"] * 20, np.arange(40) // 2, seed=0)
    large, _ = split_held_out(["a"] * 11, np.array([0] * 6 + [1] * 5), seed=0)

    assert mixed.sum() == 10 and large.tolist() == [False] * 6 + [True] * 5


def test_a_trial_hides_whole_classes_and_a_part_of_each_other():
    labels = [name for name in "abcdefghij" for _ in range(8)]

    aside, hidden = split_held_out(labels, np.arange(80), seed=0)

    assert aside.reshape(10, 8).sum(axis=1).tolist() == [2] * 10
    assert sorted(hidden.reshape(10, 8).sum(axis=1)) == [0] * 8 + [8] * 2
