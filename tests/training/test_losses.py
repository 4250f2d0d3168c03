"""Each term, against loops over plain numbers."""

import math
from statistics import mean

import pytest
import torch
from torch.nn.functional import normalize

from sptnet.training.losses import TERMS, loss_terms
from sptnet.training.settings import LossSettings

SETTINGS = LossSettings(0.3, 1.5, 2.5, None, 0.8, 0.2, 0.1, contrast_weight=1, cluster_weight=0.4)
TEACHER = 0.05
PRIOR = [0.6, 0.3, 0.1]


def softmax(scores, temperature):
    odds = [math.exp(score / temperature) for score in scores]
    return [odd / sum(odds) for odd in odds]


def contrast(points, views, same, temperature):
    losses = []
    for anchor in views:
        others = [view for view in views if view != anchor]
        scores = [
            sum(a * b for a, b in zip(points[anchor], points[o], strict=True)) for o in others
        ]
        probabilities = dict(zip(others, softmax(scores, temperature), strict=True))
        losses.append(mean(-math.log(probabilities[o]) for o in others if same(anchor[1], o[1])))
    return mean(losses or [0])


def by_hand(cosines, projections, labels, groups):
    views = [(view, image) for view in (0, 1) for image in range(len(labels))]
    labelled = [(view, image) for view, image in views if labels[image] >= 0]
    points = {view: projections[view].tolist() for view in views}
    student = {view: softmax(cosines[view].tolist(), 0.1) for view in views}
    teacher = {(v, i): softmax(cosines[1 - v, i].tolist(), TEACHER) for v, i in views}
    average = [mean(student[view][c] for view in views) for c in range(3)]
    distilled = mean(-sum(teacher[v][c] * math.log(student[v][c]) for c in range(3)) for v in views)
    classified = mean([-math.log(student[v][labels[v[1]]]) for v in labelled] or [0])
    pulled = [image for image, label in enumerate(labels) if label < 0 <= groups[image]]
    return {
        "distillation": 0.7 * distilled,
        "instance_contrast": 0.7 * contrast(points, views, lambda a, b: a == b, 0.8),
        "prior": 0.7 * 1.5 * sum(q * math.log(q / r) for q, r in zip(average, PRIOR, strict=True)),
        "tail": 0.7 * 2.5 * (math.log(3) + sum(q * math.log(q) for q in average)),
        "cluster": 0.4 * mean(-math.log(student[v][groups[v[1]]]) for v in views if v[1]),
        "pull": 0.5 * sum(1 - float(cosines[0, i, groups[i]]) for i in pulled) / len(labels),
        "classification": 0.3 * classified,
        "class_contrast": 0.3
        * contrast(points, labelled, lambda a, b: labels[a] == labels[b], 0.2),
    }


@pytest.mark.parametrize("labels", [[0, -1, 0, 1, -1], [-1, -1, -1], [2, 2], [1, -1]])
def test_each_term_has_the_value_worked_out_by_hand(labels):
    generator = torch.Generator().manual_seed(len(labels))
    cosines = 2 * torch.rand(2, len(labels), 3, generator=generator) - 1
    projections = normalize(torch.randn(2, len(labels), 4, generator=generator), dim=-1)

    groups = [-1, 2, 0, 1, 1][: len(labels)]
    prior = torch.tensor(PRIOR)

    terms = loss_terms(
        cosines, projections, torch.tensor(labels), torch.tensor(groups), prior, TEACHER, SETTINGS
    )

    found = dict(zip(TERMS, terms.tolist(), strict=True))
    assert found == pytest.approx(by_hand(cosines, projections, labels, groups), rel=1e-4, abs=1e-6)


def test_the_tail_term_raises_a_class_that_is_rarely_predicted():
    cosines = torch.tensor([0.5, 0.4, 0.1]).repeat(2, 4, 1).requires_grad_()
    projections, unlabelled = torch.ones(2, 4, 1), torch.full((4,), -1)

    terms = loss_terms(
        cosines, projections, unlabelled, unlabelled, torch.tensor(PRIOR), TEACHER, SETTINGS
    )
    terms[TERMS.index("tail")].backward()

    assert (cosines.grad[..., 2] < 0).all() and (cosines.grad[..., 0] > 0).all()
