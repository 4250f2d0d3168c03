"""Selecting the fastest variant that loses at most a point of accuracy."""

import logging
from typing import Any

import numpy as np

from sptnet.training.run_folder import FROZEN, RunFolder

from . import sampling
from .evaluator import MIN_IMAGES, VariantEvaluator, VariantScore, can_evaluate
from .variants import Variant, VitVariant, faster_variants

log = logging.getLogger(__name__)

_EVALUATION_IMAGES = 1500
_COLUMNS = ("expected", "implied", "all", "hidden", "rare")

Row = dict[str, Any]


def select_variant(
    exact: VitVariant, run: RunFolder, stage: str, rows: np.ndarray
) -> tuple[Variant, list[Row]]:
    """Return the variant to serve, evaluated on a sample of `rows`, and the trade-off table."""
    every_label = [example.label for example in run.examples]
    unseen = np.ones(len(every_label), bool) if stage == FROZEN else run.held_out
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
    variants = list(faster_variants(exact, [run.crops[row] for row in rows]))
    scores = evaluator.evaluate(
        [variant.embed(crops) for variant in variants],
        [variant.weights.image_size for variant in variants],
    )
    # Selection stops at the first failure: a smaller variant that passes after it is noise.
    chosen = [exact, *variants][[*(score.passes for score in scores), False].index(False)]
    table = [_row(exact, None), *map(_row, variants, scores, strict=False)]
    log.info(
        "Points won or lost on %d labelled images:\n%s", evaluator.images, _text(table, chosen)
    )
    return chosen, table


def _row(variant: Variant, score: VariantScore | None) -> Row:
    deltas = {}
    if score:
        deltas = {"expected": score.expected, "implied": score.implied, **score.measured}
    return {
        "variant": variant.name,
        "images_per_core_second": round(variant.images_per_second, 1),
        "passes": score.passes if score else True,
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
