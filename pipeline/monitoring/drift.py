"""Whether a camera's pictures have changed, from the embeddings that the discoverer holds.

Each of the latest embeddings is fitted, by ridge regression, from the camera's earlier ones and
from labelled ones of the same classes. Another mix of classes leaves residuals that are unrelated.
Blur, darkness or a new view leaves residuals that point the same way.
"""

import numpy as np

from sptnet.discovery.samples import Samples, is_streamed
from sptnet.discovery.vectors import unit

from .cameras import MAX_CAMERAS

RECENT = 32
MIN_EARLIER, MAX_EARLIER = 50, 200
_LABELLED = 100
# As a share of the regressors' mean squared length. A tenth or ten times this does nearly as well.
_RIDGE = 0.1


def drift(recent: np.ndarray, earlier: np.ndarray) -> float:
    """Return the median cosine between the residuals of two recent embeddings."""
    recent, earlier = (unit(points.astype(np.float64)) for points in (recent, earlier))
    centre = earlier.mean(axis=0)
    recent, earlier = recent - centre, earlier - centre
    gram = earlier @ earlier.T
    # The floor is for a camera that repeats one picture.
    gram += np.eye(len(gram)) * max(_RIDGE * gram.diagonal().mean(), 1e-9)
    residuals = recent - np.linalg.solve(gram, earlier @ recent.T).T @ earlier
    # What is no larger than the rounding of stored vectors has no direction.
    residuals /= np.linalg.norm(residuals, axis=1, keepdims=True).clip(0.01)
    return max(0.0, float(np.median((residuals @ residuals.T)[np.triu_indices(len(recent), 1)])))


def camera_drifts(samples: Samples) -> dict[int, float]:
    """Return the drift of the latest cameras that have enough pictures, by camera code.

    The samples are in order of their keys. Those without a camera count as one, with code 0.
    """
    streamed, drifts = np.flatnonzero(is_streamed(samples.keys)), {}
    cameras = samples.cameras[streamed]
    codes, ages, counts = np.unique(cameras[::-1], return_index=True, return_counts=True)
    ready = counts >= RECENT + MIN_EARLIER
    for code in codes[ready][np.argsort(ages[ready])][:MAX_CAMERAS].tolist():
        rows = _one_of_each_scene(streamed[cameras == code], samples.scenes)
        recent, earlier = rows[-RECENT:], rows[: max(MIN_EARLIER, len(rows) // 2)]
        alike = samples.pinned & np.isin(samples.class_ids, samples.class_ids[recent])
        labelled = np.flatnonzero(alike[: earlier[-1]])
        regressors = np.union1d(_spread(earlier, MAX_EARLIER), _spread(labelled, _LABELLED))
        drifts[code] = drift(samples.embeddings[recent], samples.embeddings[regressors])
    return drifts


def _one_of_each_scene(rows: np.ndarray, scenes: np.ndarray) -> np.ndarray:
    """A long visit of one subject is no change. But continuous video has too few scenes."""
    codes = scenes[rows]
    kept = codes == 0
    kept[np.unique(codes, return_index=True)[1]] = True
    return rows[kept] if kept.sum() >= RECENT + MIN_EARLIER else rows


def _spread(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]
