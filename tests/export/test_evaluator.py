from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sptnet.discovery.settings import DiscoverySettings
from sptnet.export import sampling
from sptnet.export.evaluator import VariantEvaluator, can_evaluate
from sptnet.formats.datasets import Example

CLASSES = np.repeat(np.arange(18), [8] * 6 + [40] * 12)
LABELS = [f"class-{number}" for number in CLASSES]
RANDOM = np.random.default_rng(0)
CENTRES = RANDOM.normal(size=(18, 32)).astype("f4")[CLASSES]
EXACT = CENTRES + RANDOM.normal(0, 0.6, CENTRES.shape).astype("f4")
NOISE = RANDOM.normal(size=EXACT.shape).astype("f4")


def examples_of(labels):
    return [Example(Path(str(row)), label) for row, label in enumerate(labels)]


def evaluator_of(held_out, exact=EXACT):
    return VariantEvaluator(
        exact, examples_of(LABELS), held_out, sampling.in_rare_classes(LABELS), DiscoverySettings()
    )


def memorised(rows):
    return np.where(rows[:, None], CENTRES + 0.2 * NOISE, EXACT + 0.6 * NOISE)


def score_of(evaluator, embeddings):
    return evaluator.evaluate([embeddings], [224])[0]


@pytest.fixture(scope="module")
def evaluator():
    return evaluator_of(np.ones(len(EXACT), bool))


def test_a_harmless_change_passes_however_far_it_moves_the_embeddings(evaluator):
    rotation = np.linalg.qr(NOISE[:32])[0]
    assert score_of(evaluator, (EXACT + 0.03 * NOISE) @ rotation).passes


def test_a_harmful_change_fails(evaluator):
    score = score_of(evaluator, EXACT + 0.6 * NOISE)
    assert not score.passes and score.expected.mean < -1


def test_sizes_pass_until_their_loss_grows_too_large(evaluator):
    scores = evaluator.evaluate([EXACT + blur * NOISE for blur in (0, 0.1, 0.5)], [224, 210, 112])
    assert [score.passes for score in scores] == [True, True, False]


def test_a_size_that_is_far_off_the_curve_fails(evaluator):
    score = evaluator.evaluate([EXACT, EXACT + 0.6 * NOISE, EXACT], [224, 220, 112])[1]
    assert score.expected.mean > -0.1 and not score.passes


def test_harm_to_rare_classes_alone_fails(evaluator):
    score = score_of(evaluator, EXACT + 1.2 * NOISE * (CLASSES < 6)[:, None])
    assert not score.passes
    assert score.measured["rare"].mean < 3 * score.measured["all"].mean < 0


def test_a_few_unchanged_answers_prove_nothing():
    few = np.arange(len(EXACT)) % 7 == 0
    evaluator = evaluator_of(few, memorised(~few))
    assert not score_of(evaluator, memorised(~few)).passes


def test_images_that_training_has_learnt_by_heart_do_not_count():
    held_out = np.arange(len(EXACT)) % 3 == 0
    assert evaluator_of(held_out, EXACT).images == len(EXACT)
    assert evaluator_of(held_out, memorised(~held_out)).images == held_out.sum()


def test_few_images_one_class_or_single_images_cannot_be_judged():
    assert can_evaluate(examples_of(["a", "b"] * 50))
    assert not can_evaluate([Example(Path(label), label) for label in ["a", "b"] * 50])
    assert not can_evaluate(examples_of(["a", "b"] * 49))
    assert not can_evaluate(examples_of(["a"] * 300))
    assert not can_evaluate(examples_of(map(str, range(300))))


@settings(max_examples=40)
@given(st.lists(st.integers(1, 400), min_size=2, max_size=60), st.integers(0, 3000))
def test_samples_are_bounded_and_spare_rare_classes(sizes, unlabelled):
    labels = [str(n) for n, size in enumerate(sizes) for _ in range(size)] + [None] * unlabelled
    kept = Counter(labels[row] for row in sampling.for_catalog(labels, 500))
    assert all(kept[str(n)] >= min(size, 16) for n, size in enumerate(sizes))
    assert kept.total() <= 500 + 16 * (len(sizes) + 1)

    sample = [
        labels[row] for row in sampling.for_evaluation(labels, np.ones(len(labels), bool), 500)
    ]
    assert None not in sample and min(sum(sizes), 400) <= len(sample) <= 500
