from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sptnet.discovery.settings import DiscoverySettings
from sptnet.export import sampling
from sptnet.export.evaluator import Delta, VariantEvaluator, can_evaluate
from sptnet.export.selection import search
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


def kept(evaluator, *variants):
    return search(len(variants), variants.__getitem__, evaluator)[0]


@pytest.fixture(scope="module")
def evaluator():
    return evaluator_of(np.ones(len(EXACT), bool))


def test_a_harmless_change_passes_however_far_it_moves_the_embeddings(evaluator):
    rotation = np.linalg.qr(NOISE[:32])[0]
    assert kept(evaluator, (EXACT + 0.03 * NOISE) @ rotation) == 0


def test_a_harmful_change_fails(evaluator):
    best, scores = search(1, lambda _: EXACT + 0.6 * NOISE, evaluator)
    assert best is None and scores[0]["implied"].mean < -1


def test_sizes_pass_until_their_loss_grows_too_large_and_not_all_are_tried(evaluator):
    blurs = (0, 0.02, 0.05, 0.5, 0.6)
    best, scores = search(5, lambda index: EXACT + blurs[index] * NOISE, evaluator)
    assert best == 2 and sorted(scores) == [1, 2, 3]


def test_measured_harm_vetoes_a_size_that_retrieval_passed():
    hidden = [Delta(-0.4, 0.9), Delta(-5.7, 2.3)]
    figures = SimpleNamespace(
        implied=lambda _: Delta(-0.3, 0.2), measured=lambda index: {"hidden": hidden[index]}
    )
    assert kept(figures, 0, 1) == 0


def test_a_loss_just_over_a_point_rarely_passes(evaluator):
    """Each draw harms other images, so that the estimate scatters around the true loss."""
    random = np.random.default_rng(1)
    draws = random.normal(0, 0.45, (8, *EXACT.shape)).astype("f4")
    deltas = [evaluator.implied(EXACT + noise) for noise in draws]
    assert -1.5 < np.mean([delta.mean for delta in deltas]) < -1
    assert sum(delta.is_shown_harmless for delta in deltas) <= 1


def test_harm_to_rare_classes_alone_fails(evaluator):
    harmed = EXACT + 1.2 * NOISE * (CLASSES < 6)[:, None]
    measured = evaluator.measured(harmed)
    assert measured["rare"].is_shown_harmful and kept(evaluator, harmed) is None
    assert measured["rare"].mean < 2 * measured["all"].mean < 0


def test_a_few_unchanged_answers_prove_nothing():
    few = np.arange(len(EXACT)) % 7 == 0
    evaluator = evaluator_of(few, memorised(~few))
    assert kept(evaluator, memorised(~few)) is None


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
