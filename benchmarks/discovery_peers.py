"""What one could assemble from scikit-learn, and FINCH, for comparison.

Each takes unit embeddings, labels (None where unlabelled) and the true number of classes, and
returns a name for every row.
"""

from collections.abc import Callable

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform
from sklearn.cluster import HDBSCAN, KMeans, kmeans_plusplus
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import NearestNeighbors

from sptnet.discovery.groups import group_means
from sptnet.discovery.scores import match_classes
from sptnet.discovery.vectors import unit

Labels = list[str | None]


def k_means(points: np.ndarray, labels: Labels, classes: int) -> Labels:
    return _named(KMeans(classes, n_init=3, random_state=0).fit_predict(points), labels)


def ward_linkage(points: np.ndarray, labels: Labels, classes: int) -> Labels:
    tree = ward(squareform(euclidean_distances(points), checks=False))
    return _named(fcluster(tree, classes, "maxclust"), labels)


def semi_supervised_k_means(points: np.ndarray, labels: Labels, classes: int) -> Labels:
    """Labelled rows stay in their class, and k-means++ on the others seeds the new classes."""
    held, names = _labelled(labels)
    known, given = np.unique(names, return_inverse=True)
    seeds = kmeans_plusplus(points[~held], max(classes - len(known), 1), random_state=0)[0]
    centres = np.vstack([group_means(points[held], given, len(known)), seeds])
    for _ in range(30):
        clusters = euclidean_distances(points, centres).argmin(axis=1)
        clusters[held] = given
        centres = group_means(points, clusters, len(centres))
    return _named(clusters, labels)


def hdbscan(points: np.ndarray, labels: Labels, _: int) -> Labels:
    """Logistic regression, and HDBSCAN on what a nearest-neighbour gate rejects."""
    held, names = _labelled(labels)
    answers = (
        LogisticRegression(C=100, max_iter=300).fit(points[held], names).predict(points).tolist()
    )
    search = NearestNeighbors(n_neighbors=1).fit(points[held])
    gate = np.quantile(search.kneighbors()[0], 0.9)
    rejected = np.flatnonzero(search.kneighbors(points)[0][:, 0] > gate)
    if len(rejected) >= 5:
        distances = euclidean_distances(points[rejected].astype(np.float64))
        clusters = HDBSCAN(min_samples=2, metric="precomputed", copy=True).fit_predict(distances)
        for row, cluster in zip(rejected[clusters >= 0], clusters[clusters >= 0], strict=True):
            answers[row] = f"cluster {cluster}"
    return answers


def finch(points: np.ndarray, labels: Labels, classes: int) -> Labels:
    """Link first neighbours level by level, and take the level nearest to the true count."""
    levels = [np.arange(len(points))]
    while (count := levels[-1].max() + 1) > 1:
        means = unit(group_means(points, levels[-1], count))
        nearest = NearestNeighbors(n_neighbors=1).fit(means).kneighbors()[1][:, 0]
        links = csr_array((np.ones(count), (np.arange(count), nearest)), (count, count))
        levels.append(connected_components(links, directed=False)[1][levels[-1]])
    return _named(min(levels, key=lambda level: abs(np.log((level.max() + 1) / classes))), labels)


def _labelled(labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    return np.array([bool(label) for label in labels]), np.array(list(filter(None, labels)))


def _named(clusters: np.ndarray, labels: Labels) -> Labels:
    """Give known names to the clusters that the labelled rows match best, one to one."""
    (held, names), said = _labelled(labels), np.char.add("cluster ", clusters.astype(str))
    meaning = match_classes(names, said[held])
    return [meaning.get(answer, answer) for answer in said.tolist()]


PEERS: dict[str, Callable[[np.ndarray, Labels, int], Labels]] = {
    "k-means, K": k_means,
    "Ward, K": ward_linkage,
    "Semi-supervised k-means, K": semi_supervised_k_means,
    "FINCH, K": finch,
    "HDBSCAN": hdbscan,
}
