"""Choosing the fastest variant that loses at most a point."""

import logging
from typing import Any

import numpy as np

from sptnet.export import sampling
from sptnet.export.jury import FEWEST_IMAGES, Jury, Verdict, can_judge
from sptnet.export.variants import Variant, faster_variants
from sptnet.training.run_folder import FROZEN, RunFolder

log = logging.getLogger(__name__)

_TRIAL_IMAGES = 1500
_COLUMNS = ("expected", "implied", "all", "hidden", "rare")

Row = dict[str, Any]


def choose(
    exact: Variant, run: RunFolder, stage: str, rows: np.ndarray
) -> tuple[Variant, list[Row]]:
    """Return the variant to serve, judged on some of the given examples, and the trade-off."""
    every_label = [example.label for example in run.examples]
    unseen = np.ones(len(every_label), bool) if stage == FROZEN else run.held_out
    trial = rows[sampling.for_trials([every_label[r] for r in rows], unseen[rows], _TRIAL_IMAGES)]
    labels = [str(every_label[row]) for row in trial]
    if not can_judge(labels):
        log.info(
            "Keeping fp32: to judge a faster variant takes %d labelled images, "
            "of two classes or more",
            FEWEST_IMAGES,
        )
        return exact, []
    rare = sampling.in_rare_classes(every_label)[trial]
    jury = Jury(run.embeddings(stage)[trial], labels, unseen[trial], rare, run.settings.discovery)
    paths = [run.examples[row].path for row in trial]
    variants = list(faster_variants(exact, [run.examples[row].path for row in rows]))
    verdicts = jury.judge(
        [variant.embed(paths) for variant in variants],
        [variant.weights.image_size for variant in variants],
    )
    # A variant cannot be better than a larger one that failed, however lucky its figures are.
    chosen = [exact, *variants][[*(verdict.passes for verdict in verdicts), False].index(False)]
    table = [_row(exact, None), *map(_row, variants, verdicts, strict=False)]
    log.info("Points won or lost on %d labelled images:\n%s", jury.images, _text(table, chosen))
    return chosen, table


def _row(variant: Variant, verdict: Verdict | None) -> Row:
    changes = {}
    if verdict:
        changes = {"expected": verdict.expected, "implied": verdict.implied, **verdict.measured}
    return {
        "variant": variant.name,
        "images_per_core_second": round(variant.images_per_second, 1),
        "passes": verdict.passes if verdict else True,
        **{name: [round(number, 2) for number in change] for name, change in changes.items()},
    }


def _text(table: list[Row], chosen: Variant) -> str:
    lines = [f"{'variant':<14}{'images/s/core':>14}" + "".join(f"{name:>13}" for name in _COLUMNS)]
    for row in table:
        cells = ("{:+.1f} ± {:.1f}".format(*row[name]) if name in row else "" for name in _COLUMNS)
        note = "kept" if row["variant"] == chosen.name else "" if row["passes"] else "may lose more"
        line = f"{row['variant']:<14}{row['images_per_core_second']:>14.1f}"
        lines.append(f"{line}{''.join(f'{cell:>13}' for cell in cells)}  {note}".rstrip())
    return "\n".join(lines)
