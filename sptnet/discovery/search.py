"""Searching unit vectors by cosine: with FAISS, or with NumPy where a process cannot load it."""

import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from sptnet.discovery.vectors import blocks, top_columns

_CELL_SIZE = 100
# Enough for k-means to find cells of about even size, which is all that the search needs.
_TRAINING_ROWS_PER_CELL, _TRAINING_ROUNDS = 25, 2
_GPU_SCRATCH_BYTES = 2**28

_chosen_gpu: bool | None = None


def use_faiss(gpu: bool = False) -> None:
    """Say that this process will load no torch, and whether it may search on a GPU."""
    global _chosen_gpu
    _chosen_gpu = gpu


def search(points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and cosines of the `count` points nearest to each query, nearest first."""
    count = min(count, len(points))
    if not count or not (faiss := _faiss()):
        return _search_with_numpy(points, queries, count)
    if _chosen_gpu and faiss.get_num_gpus():
        found = faiss.knn_gpu(_gpu(), queries, points, count, metric=faiss.METRIC_INNER_PRODUCT)
    else:
        found = faiss.knn(queries, points, count, faiss.METRIC_INNER_PRODUCT)
    return found[1], found[0]


def search_among(points: np.ndarray, count: int, probes: int) -> tuple[np.ndarray, np.ndarray]:
    """As `search` with the points as queries. FAISS on a CPU looks in only `probes` cells."""
    cells = len(points) // _CELL_SIZE
    if cells <= 4 * probes:  # One matrix product is quicker than building an index.
        return _search_with_numpy(points, points, count)
    if not (faiss := _faiss()) or (_chosen_gpu and faiss.get_num_gpus()):
        return search(points, points, count)
    index = faiss.index_factory(points.shape[1], f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.cp.spherical = _TRAINING_ROUNDS, True
    index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, _TRAINING_ROWS_PER_CELL
    index.train(points)
    # NumPy's matrix product is several times quicker than the one in FAISS's wheels.
    near, closeness = _search_with_numpy(index.quantizer.reconstruct_n(0, cells), points, probes)
    # In the order of their cells, successive queries find their candidates in the cache.
    order = np.argsort(near[:, 0], kind="stable")
    ordered, near = np.ascontiguousarray(points[order], np.float32), near[order]
    homes = np.ascontiguousarray(near[:, 0])
    index.add_core(len(order), *map(faiss.swig_ptr, (ordered, order, homes)))
    index.nprobe = probes
    cosines, rows = index.search_preassigned(ordered, count, near, closeness[order])
    if (short := rows[:, -1] < 0).any():
        rows[short], cosines[short] = search(points, ordered[short], count)
    back = np.argsort(order)
    return rows[back], cosines[back]


def _faiss() -> Any:
    """FAISS crashes beside torch on macOS, where a user's program may still import that later."""
    is_safe = _chosen_gpu is not None or (sys.platform != "darwin" and "torch" not in sys.modules)
    if not (is_safe and find_spec("faiss")):
        return None
    import faiss

    return faiss


@cache
def _gpu() -> Any:
    resources = _faiss().StandardGpuResources()
    resources.setTempMemory(_GPU_SCRATCH_BYTES)
    return resources


def _search_with_numpy(
    points: np.ndarray, queries: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    rows = np.empty((len(queries), count), np.int64)
    cosines = np.empty(rows.shape, np.float32)
    # Thinner blocks would read all the points for little work.
    for block in blocks(len(queries), min(len(points), 4096)):
        table = queries[block] @ points.T
        rows[block] = best = top_columns(table, count)
        cosines[block] = np.take_along_axis(table, best, axis=1)
    return rows, cosines
