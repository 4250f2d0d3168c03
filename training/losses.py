"""The terms of the objective.

Each takes two views of a batch, shaped (2, batch, ...). A label of -1 means unlabelled.
Masks replace indexing, so that shapes are static and no step synchronises with the device.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from .settings import LossSettings

TERMS = (
    "distillation",
    "instance_contrast",
    "prior",
    "tail",
    "classification",
    "class_contrast",
    "cluster",
    "pull",
)


def distillation(cosines: Tensor, student: float, teacher: float) -> Tensor:
    """Cross-entropy against the other view's sharper, detached prediction."""
    targets = (cosines.detach().flip(0) / teacher).softmax(dim=-1)
    return cross_entropy(cosines.flatten(0, 1) / student, targets.flatten(0, 1))


def classification(cosines: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Mean cross-entropy of the labelled images."""
    both = labels.repeat(len(cosines))
    total = cross_entropy(
        cosines.flatten(0, 1) / temperature, both, ignore_index=-1, reduction="sum"
    )
    return total / (both >= 0).sum().clamp(min=1)


def pull(cosines: Tensor, groups: Tensor) -> Tensor:
    """Cosine distance from the first view to its group's prototype, over the whole batch.

    Discovery expects new classes to be as tight as the labelled ones, and splits them otherwise.
    """
    own = cosines[0].gather(1, groups.clamp(min=0)[:, None])[:, 0]
    return ((1 - own) * (groups >= 0)).mean()


def contrast(projections: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """SupCon among the labelled images. With a distinct label for each image, it is InfoNCE."""
    points, both = projections.flatten(0, 1), labels.repeat(2)
    labelled = both >= 0
    others = labelled & ~torch.eye(len(both), dtype=torch.bool, device=both.device)
    positives = others & (both[:, None] == both)
    log_probs = (points @ points.T / temperature).masked_fill(~others, -1e4).log_softmax(dim=1)
    per_anchor = -(log_probs * positives).sum(dim=1) / positives.sum(dim=1).clamp(min=1)
    return per_anchor.sum() / labelled.sum().clamp(min=1)


def divergence(mean_prediction: Tensor, target: Tensor) -> Tensor:
    """KL(mean prediction || target)."""
    log_ratio = mean_prediction.clamp(min=1e-8).log() - target.clamp(min=1e-8).log()
    return (mean_prediction * log_ratio).sum()


def loss_terms(
    cosines: Tensor,
    projections: Tensor,
    labels: Tensor,
    groups: Tensor,
    prior: Tensor,
    teacher_temperature: float,
    settings: LossSettings,
) -> Tensor:
    """Return the weighted `TERMS`, whose sum is the loss. `groups` are the pseudo-labels."""
    student = settings.student_temperature
    mean_prediction = (cosines / student).softmax(dim=-1).mean(dim=(0, 1))
    instance_ids = torch.arange(len(labels), device=labels.device)
    unsupervised = [
        distillation(cosines, student, teacher_temperature),
        settings.contrast_weight
        * contrast(projections, instance_ids, settings.instance_temperature),
        settings.alpha * divergence(mean_prediction, prior),
        settings.beta * divergence(mean_prediction, torch.full_like(prior, 1 / len(prior))),
    ]
    supervised = [
        classification(cosines, labels, student),
        settings.contrast_weight * contrast(projections, labels, settings.class_temperature),
    ]
    clustered = [
        settings.cluster_weight * classification(cosines, groups, student),
        settings.pull_weight * pull(cosines, torch.where(labels < 0, groups, -1)),
    ]
    weight = settings.supervised_weight
    parts = ((1 - weight, unsupervised), (weight, supervised), (1, clustered))
    return torch.cat([share * torch.stack(terms) for share, terms in parts])
