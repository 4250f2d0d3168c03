"""Selecting the fastest variant that loses at most a point of accuracy."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sptnet.training.run_folder import RunFolder

from . import sampling
from .evaluator import MIN_IMAGES, Delta, VariantEvaluator, can_evaluate
from .variants import Variant, VitVariant, quantised_weights, smaller_grids

log = logging.getLogger(__name__)

_EVALUATION_IMAGES = 1500
_COLUMNS = ("implied", "all", "hidden", "rare")

Row = dict[str, Any]
Scores = dict[str, Delta]  # By column.


def select_variant(
    exact: VitVariant, run: RunFolder, stage: str, rows: np.ndarray
) -> tuple[Variant, list[Row]]:
    """Return the variant to serve, evaluated on a sample of `rows`, and the trade-off table."""
    every_label = [example.label for example in run.examples]
    unseen = run.held_out | (not run.is_tuned(stage))
    sample = rows[
        sampling.for_evaluation([every_label[r] for r in rows], unseen[rows], _EVALUATION_IMAGES)
    ]
    examples = [run.examples[row] for row in sample]
    if not can_evaluate(examples):
        log.info(
            "Keeping fp32: to evaluate a faster variant takes %d labelled images, "
            "of two classes or more with several scenes each",
            MIN_IMAGES,
        )
        return exact, []
    rare = sampling.in_rare_classes(every_label)[sample]
    evaluator = VariantEvaluator(
        run.embeddings(stage)[sample], examples, unseen[sample], rare, run.settings.discovery
    )
    crops = [run.crops[row] for row in sample]
    calibration = [run.crops[row] for row in rows]
    grids, quantised = smaller_grids(exact, calibration), quantised_weights(exact, calibration)

    @cache
    def variant(index: int) -> Variant:
        return VitVariant(exact.weights.with_grid(grids[index]), quantised.with_grid(grids[index]))

    best, scores = search(len(grids), lambda index: variant(index).embed(crops), evaluator)
    chosen = exact if best is None else variant(best)
    table = [_row(exact, {}), *(_row(variant(index), scores[index]) for index in sorted(scores))]
    log.info(
        "Points won or lost on %d labelled images:\n%s", evaluator.images, _text(table, chosen)
    )
    return chosen, table


def search(
    count: int, embed: Callable[[int], np.ndarray], evaluator: VariantEvaluator
) -> tuple[int | None, dict[int, Scores]]:
    """Of variants numbered from the safest, return the last that passes, and those evaluated.

    Retrieval is tested in a fixed sequence up to the first failure, so that false passes do not
    add up. The first variant is embedded only if it is needed. If discovery vetoes the candidate,
    the next safer one must pass both tests in its turn.
    """
    scores: dict[int, Scores] = {}

    def fails(index: int) -> bool:
        if index not in scores:
            scores[index] = {"implied": evaluator.implied(embed(index))}
        return not _passes(scores[index])

    for index in reversed(range(next(filter(fails, range(1, count)), count))):
        if not fails(index):
            scores[index] |= evaluator.measured(embed(index))
        if not fails(index):
            return index, scores
    return None, scores


def _passes(scores: Scores) -> bool:
    shown = scores["implied"].is_shown_harmless
    return shown and not any(delta.is_shown_harmful for delta in scores.values())


def _row(variant: Variant, deltas: Scores) -> Row:
    return {
        "variant": variant.name,
        "images_per_core_second": round(variant.images_per_second, 1),
        "passes": not deltas or _passes(deltas),
        **{name: [round(number, 2) for number in delta] for name, delta in deltas.items()},
    }


def _text(table: list[Row], chosen: Variant) -> str:
    lines = [f"{'variant':<14}{'images/s/core':>14}" + "".join(f"{name:>13}" for name in _COLUMNS)]
    for row in table:
        cells = ("{:+.1f} ± {:.1f}".format(*row[name]) if name in row else "" for name in _COLUMNS)
        note = "kept" if row["variant"] == chosen.name else "" if row["passes"] else "may lose more"
        line = f"{row['variant']:<14}{row['images_per_core_second']:>14.1f}"
        lines.append(f"{line}{''.join(f'{cell:>13}' for cell in cells)}  {note}".rstrip())
    return "\n".join(lines)
