"""The report's figures for a normal class."""

from typing import Any

import numpy as np

from ..run_folder import NORMAL, RunFolder

_OTHER_RATES = (0.01, 0.05, 0.1, 0.2)
_SHOWN = 12


def summarise_normal(run: RunFolder) -> dict[str, Any]:
    """An anomaly is the share of normal images that score lower, so the mean one is the AUROC."""
    anomalies, rate = run.anomalies(NORMAL), run.settings.false_alarms
    labels = np.array([example.label or "" for example in run.examples])
    normal, unlabelled = labels == run.settings.normal, labels == ""
    others = ~normal & ~unlabelled & (run.held_out | (not run.is_tuned(NORMAL)))
    rates = sorted({rate, *_OTHER_RATES})
    groups = [("All of them", others)] if others.any() else []
    groups += [(name, others & (labels == name)) for name in np.unique(labels[others]).tolist()]
    flagged, order = anomalies >= run.settings.threshold, np.argsort(-anomalies, kind="stable")

    def spread(mask: np.ndarray) -> list[int]:
        rows = order[mask[order]]
        return rows[np.linspace(0, len(rows) - 1, min(_SHOWN, len(rows))).astype(int)].tolist()

    return {
        "anomalies": anomalies,
        "rates": rates,
        "uncertainty": 100 * np.sqrt(rate * (1 - rate) / run.normal["scenes"]),
        "classes": [
            {
                "name": name,
                "images": int(rows.sum()),
                "auroc": anomalies[rows].mean(),
                "missed": [100 * np.mean(anomalies[rows] < 1 - each) for each in rates],
            }
            for name, rows in groups
        ],
        "sheets": {
            "Flagged": spread(flagged & ~normal),
            "Missed": spread(~flagged & others),
            "The least usual normal images": order[normal[order]][:_SHOWN].tolist(),
        },
    }
