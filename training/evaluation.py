"""Scores against true labels, as the stream and both papers define them. Needs no torch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.fit import fit
from sptnet.discovery.inputs import text_codes
from sptnet.discovery.rediscover import rediscover, rediscovery_due
from sptnet.discovery.samples import Samples
from sptnet.discovery.scores import correct_answers, score
from sptnet.formats.datasets import Example


def evaluate(
    catalog: Catalog,
    samples: Samples,
    embeddings: np.ndarray,
    examples: Sequence[Example],
    anomalies: Sequence[float | None] | None = None,
) -> dict[str, Any]:
    """Stream labelled examples from a starting catalog, in a shuffled order, and score them."""
    order = np.random.default_rng(0).permutation(len(examples))
    embeddings, examples = embeddings[order], [examples[row] for row in order.tolist()]
    known, novelty = {info.name for info in catalog.classes if info.known}, np.zeros(len(examples))
    if known:  # Novelty is measured against the known classes alone, without the discovered ones.
        novelty = _known_only(catalog, samples.take(samples.pinned)).assign(embeddings).novelty
    scores = np.array(anomalies or [None] * len(order), dtype=float)[order]
    answers = stream_labels(catalog, samples, embeddings, examples, scores)
    truth = [str(example.label) for example in examples]
    found = measure(truth, answers, known, novelty)
    if catalog.normal:
        is_normal = np.array(truth) == catalog.info(catalog.normal.class_id).name
        found["normal"] = measure_anomalies(scores, is_normal, catalog.normal.threshold)
    return found


def measure_anomalies(
    anomalies: np.ndarray, is_normal: np.ndarray, threshold: float
) -> dict[str, float | None]:
    flagged = anomalies >= threshold
    errors = {"false_alarms": flagged[is_normal], "missed": ~flagged[~is_normal]}
    shares = {
        name: 100 * float(rows.mean()) if len(rows) else None for name, rows in errors.items()
    }
    return {"auroc": auroc(anomalies, ~is_normal), **shares}


def _known_only(catalog: Catalog, labelled: Samples) -> Catalog:
    cameras, scenes = (
        [code or None for code in codes.tolist()] for codes in (labelled.cameras, labelled.scenes)
    )
    names = catalog.names(labelled.class_ids)
    return fit(labelled.embeddings, names, catalog.settings, cameras=cameras, scenes=scenes).catalog


def stream_labels(
    catalog: Catalog,
    start: Samples,
    embeddings: np.ndarray,
    examples: Sequence[Example],
    anomalies: np.ndarray | None = None,
) -> list[str | None]:
    """Answer and re-discover as a folder stream does, and return the final labels.

    Nothing is evicted. The stream's own memory is FAISS, which cannot share a process with torch.
    """
    count, first = len(embeddings), len(start)
    streamed = Samples(
        1 + np.arange(count), embeddings, np.full(count, NOVEL), np.zeros(count), np.ones(count)
    )
    streamed = replace(
        streamed,
        cameras=text_codes([example.camera for example in examples], count, "cameras"),
        scenes=text_codes([example.scene for example in examples], count, "scenes"),
        verdicts=catalog.verdicts([None] * count if anomalies is None else anomalies),
    )
    samples = Samples(
        **{name: np.concatenate([old, vars(streamed)[name]]) for name, old in vars(start).items()}
    )
    settled = first
    for end in range(first + 1, len(samples) + 1):
        if end == len(samples) or rediscovery_due(end - settled, end):
            waiting = samples.take(slice(settled, end))
            answers = catalog.assign(waiting.embeddings).class_ids
            samples.class_ids[settled:end] = catalog.overrule(answers, waiting.verdicts)
            found = rediscover(catalog, samples.take(slice(end)))
            catalog, samples.class_ids[:end], settled = found.catalog, found.class_ids, end
    return catalog.names(samples.class_ids[first:])


def measure(
    truth: Sequence[str], answers: Sequence[str | None], known: set[str], novelty: np.ndarray
) -> dict[str, Any]:
    """Return accuracies in percent. One that has no images to go by is None."""
    fixed, matched = score(truth, answers, known), score(truth, answers, known, hungarian=True)
    is_new = np.array([name not in known for name in truth])
    rows = np.flatnonzero(is_new).tolist()
    alone = score([truth[r] for r in rows], [answers[r] for r in rows], known, hungarian=True)
    recalls, sizes = class_recalls(truth, answers, known)
    by_size = [recalls[name] for name in sorted(recalls, key=lambda name: -sizes[name])]
    thirds = (float(np.mean(part)) if len(part) else None for part in np.array_split(by_size, 3))
    return {
        "images": len(truth),
        "new_classes": fixed.new_classes,
        "discovered_classes": fixed.discovered_classes,
        "names_fixed": {"all": fixed.all, "old": fixed.old, "new": fixed.new},
        "hungarian": {"all": matched.all, "old": matched.old, "new": matched.new},
        "long_tail": {"unknown_aware": alone.all, "unknown_agnostic": matched.new},
        "recall": dict(zip(("head", "middle", "tail"), thirds, strict=True)),
        "novelty_auroc": auroc(novelty, is_new),
    }


def class_recalls(
    truth: Sequence[str], answers: Sequence[str | None], known: set[str]
) -> tuple[dict[str, float], dict[str, int]]:
    """Return each true class's recall in percent, with known names fixed, and its size."""
    names, of_row, sizes = np.unique(truth, return_inverse=True, return_counts=True)
    recalls = 100 * np.bincount(of_row, correct_answers(truth, answers, known)) / sizes
    return (
        dict(zip(names.tolist(), recalls.tolist(), strict=True)),
        dict(zip(names.tolist(), sizes.tolist(), strict=True)),
    )


def auroc(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """Return 100 * P(positive > negative), with ties counted half."""
    positives, negatives = scores[positive], np.sort(scores[~positive])
    if not (len(positives) and len(negatives)):
        return None
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(50 * beaten.mean() / len(negatives))
