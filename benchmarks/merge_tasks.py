"""Clustering tasks that train the scorers: labelled embeddings under simulated conditions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward

from sptnet.discovery.graph import Graph, anchor_groups
from sptnet.discovery.groups import group_means, members
from sptnet.discovery.neighbours import close_neighbours
from sptnet.discovery.space import class_residuals, height_above, whitener
from sptnet.discovery.vectors import dots, lift, rank_in_group, unit

Random = np.random.Generator
Source = tuple[np.ndarray, np.ndarray]
MOST_POINTS = 7500
CONDITIONS = {
    "plain": 0.41,
    "one-sided labels": 0.03,
    "tuned labels": 0.06,
    "scenes": 0.08,
    "cameras": 0.18,
    "degraded": 0.07,
    "coarse classes": 0.03,
    "foreign classes": 0.14,
}


@dataclass(frozen=True, eq=False)
class Rows:
    points: np.ndarray
    truth: np.ndarray
    labelled: np.ndarray
    cameras: np.ndarray

    def take(self, rows: np.ndarray) -> Rows:
        return Rows(*(column[rows] for column in vars(self).values()))

    @property
    def means(self) -> np.ndarray:
        return group_means(self.points, self.truth, self.truth.max() + 1)

    @property
    def residuals(self) -> np.ndarray:
        return self.points - self.means[self.truth]


def log_uniform(random: Random, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def gaussian_classes(random: Random) -> Source:
    """Return Gaussian classes of random number, width, overlap and shape."""
    count, dim = int(log_uniform(random, 4, 60)), int(random.choice([8, 16, 32, 64, 128, 256]))
    size, own_share = int(log_uniform(random, 20, 600)), random.uniform(0, 1) ** 2
    spectrum = unit(np.arange(1, dim + 1)[None] ** -random.uniform(0, 0.7))
    noise = log_uniform(random, 0.1, min(1.6, 0.15 * dim**0.5))
    means = unit(random.normal(size=(count, dim)))
    if random.random() < 0.6:
        # Some or all of the classes have a close relative.
        related = random.random((count, 1)) < random.choice([0.15, 0.4, 1])
        relatives = unit(means * random.uniform(0.3, 1) + random.choice(means, count))
        means, noise = np.where(related, relatives, means), 0.6 * noise
    rank, classes = int(random.integers(2, 10)), []
    for mean in means:
        shared = random.normal(size=(size, dim)) * spectrum * (1 - 0.6 * own_share)
        own = random.normal(size=(size, rank)) @ unit(random.normal(size=(rank, dim)))
        offsets = shared + 0.7 * own_share * own / rank**0.5
        classes.append(mean + noise * random.uniform(0.7, 1.3) * offsets)
    common = random.uniform(0, 2) * unit(random.normal(size=(1, dim)))
    return unit((np.vstack(classes) + common).astype("f4")), np.repeat(np.arange(count), size)


def draw_counts(sizes: np.ndarray, known: int, random: Random) -> tuple[np.ndarray, np.ndarray]:
    """Choose how many images of each class are labelled, and how many unlabelled."""
    count = len(sizes)
    kept = np.full(count, 1.0 if random.random() < 0.6 else log_uniform(random, 0.15, 1))
    shape = random.choice(["even", "long tail", "giants"], p=[0.73, 0.15, 0.12])
    if shape == "long tail":
        kept *= np.exp(-random.uniform(0, random.uniform(1, 3), count))
    if shape == "giants":
        kept *= random.uniform(0.05, 0.3)
        kept[random.choice(count, random.integers(1, 3))] = 1

    mixed = np.where(random.random(count) < 0.3, 0, 0.5)
    share = [0.5, random.uniform(0.1, 0.8), 0, mixed][random.choice(4, p=[0.55, 0.2, 0.12, 0.13])]
    is_known, seen = np.arange(count) < known, np.ones(count)
    stage = random.choice(["whole", "rare", "under way", "known only"], p=[0.4, 0.22, 0.24, 0.14])
    if known and stage == "rare":
        seen[known:] = log_uniform(random, 0.04, 0.4)
    if known and stage == "under way":
        now, starts = random.uniform(0.3, 5), np.where(is_known, 0, 1 + np.arange(count) % 4)
        seen = ((now - starts) / (5 - starts)).clip(0)
    if known and stage == "known only":
        seen[known:] = 0

    kept *= min(1, MOST_POINTS / (sizes * kept * np.maximum(seen, is_known / 2)).sum())
    totals = np.minimum(sizes, np.maximum(8 * is_known, sizes * kept)).astype(int)
    few = np.minimum(random.integers(1, 8, count), totals // 2)
    labelled = np.maximum(few, (totals * share).astype(int)) * is_known
    unlabelled = random.binomial(totals - labelled, seen)
    if random.random() < 0.15:
        one_offs = ~is_known & (random.random(count) < 0.5)
        unlabelled[one_offs] = random.integers(1, 4, one_offs.sum())
    return labelled, unlabelled


def draw_rows(source: Source, count: int, random: Random, one_sided: bool = False) -> Rows:
    """Pick `count` classes, of which none, one or some are known, and rows of each."""
    points, classes = source
    by_class = members(classes, classes.max() + 1)
    rows = [random.permutation(by_class[c]) for c in random.permutation(len(by_class))[:count]]
    share = random.choice([0, 1e-3, 0.5, random.uniform(0.15, 0.9)], p=[0.1, 0.04, 0.43, 0.43])
    known = min(int(np.ceil(len(rows) * share)), len(rows) - 1)
    labelled, unlabelled = draw_counts(np.array([len(own) for own in rows]), known, random)
    for own, size in zip(rows[: known * one_sided], labelled, strict=False):
        along = points[own] @ (points[own[0]] - points[own[-1]])
        own[:] = own[np.argsort(along / (along.std() + 1e-9) + random.normal(size=len(own)))]
        random.shuffle(own[size:])
    chosen = [own[:size] for own, size in zip(rows, labelled + unlabelled, strict=True)]
    truth = np.repeat(np.arange(len(rows)), [len(own) for own in chosen])
    held = rank_in_group(truth, np.arange(len(truth))) < labelled[truth]
    return Rows(points[np.concatenate(chosen)], truth, held, np.zeros(len(truth), np.int64))


def nuisance(residuals: np.ndarray, count: int, random: Random) -> np.ndarray:
    """Return `count` vectors with the covariance of the residuals."""
    mixed = residuals[random.integers(len(residuals), size=(3, count))]
    return (mixed[0] - mixed[1] + mixed[2] * random.choice([-1, 1], (count, 1))) / 3**0.5


def in_scenes(rows: Rows, chosen: np.ndarray, random: Random) -> Rows:
    """Replace the chosen rows by several frames each of fewer things."""
    frames, own_share = random.uniform(2, 12), random.uniform(0.15, 0.7)
    cells = np.unique([rows.truth, rows.labelled, rows.cameras], axis=1, return_inverse=True)[1]
    places = rank_in_group(cells, random.random(len(cells)))
    thinned = random.uniform(1 / frames, 1) ** 2 + 1 / frames
    things = (places < (thinned * np.bincount(cells)[cells]).clip(2)) & chosen
    counts = np.where(things, 1 + random.poisson(frames - 1, len(cells)), ~chosen)
    picked = np.repeat(np.arange(len(cells)), counts)
    residuals, framed = rows.residuals, rows.take(picked)
    # Frames differ by a few settings that all scenes share, such as the exposure, and by chance.
    settings = nuisance(residuals, int(random.integers(2, 8)), random)
    shared = random.normal(size=(len(picked), len(settings))) @ settings / len(settings) ** 0.5
    mix = random.uniform(0, 0.7)
    noise = mix**0.5 * shared + (1 - mix) ** 0.5 * nuisance(residuals, len(picked), random)
    change = own_share**0.5 * noise + ((1 - own_share / 2) ** 0.5 - 1) * residuals[picked]
    framed = replace(framed, points=framed.points + chosen[picked, None] * change)
    return framed.take(np.flatnonzero(random.random(len(picked)) < MOST_POINTS / len(picked)))


def by_cameras(rows: Rows, random: Random) -> Rows:
    """Shift each camera's images, partly alike and partly by class. Some see few objects."""
    count, classes = int(random.choice([2, 3, 4, 4, 6, 12, 40])), rows.truth.max() + 1
    chances = random.dirichlet(np.full(count, 2.0))
    by_class = random.dirichlet(random.choice([0.5, 5, 50, 50]) * count * chances, classes)
    cameras = (random.random((len(rows.truth), 1)) > by_class.cumsum(axis=1)[rows.truth]).sum(1)
    cameras = cameras.clip(max=count - 1)
    if random.random() < 0.7:
        cameras[rows.labelled] %= int(random.integers(1, count // 2 + 1))
    means, residuals = rows.means, rows.residuals
    present = means[np.unique(rows.truth)]
    gaps = ((present[:, None] - present) ** 2).sum(axis=2) + 9 * np.eye(len(present))
    shift = random.uniform(0.2, 1.1) * min(np.median(gaps.min(axis=1)), 1) * random.random(count)
    alike = random.uniform(0.1, 0.7)
    kinds = random.integers(count, size=count)  # Cameras of one kind shift a class alike.
    common = unit(nuisance(rows.points - rows.points.mean(axis=0), count, random))
    own = unit(nuisance(residuals, classes * count, random))[rows.truth * count + kinds[cameras]]
    offsets = (alike**0.5 * common[cameras] + (1 - alike) ** 0.5 * own) * shift[
        cameras, None
    ] ** 0.5
    points = (
        means[rows.truth] + offsets + random.uniform(0.6, 1.05, (count, 1))[cameras] * residuals
    )
    rows = replace(rows, points=points, cameras=cameras + 1)
    return in_scenes(rows, (random.random(count) < random.choice([0, 0.5]))[cameras], random)


def degraded(rows: Rows, random: Random) -> Rows:
    """Pull some images of every class towards a few shared points, as blur and darkness do."""
    points, count = rows.points, len(rows.points)
    centre = points.mean(axis=0)
    targets = centre + nuisance(points - centre, int(random.integers(1, 6)), random)
    pull = random.uniform(0, random.uniform(0.5, 0.9), (count, 1))
    pull *= random.random((count, 1)) < random.uniform(0.1, 0.6)
    return replace(rows, points=points + pull * (random.choice(targets, count) - points))


def coarsened(source: Source, random: Random) -> Source:
    """Join related classes, so that each has real parts."""
    points, classes = source
    means = group_means(points, classes, classes.max() + 1)
    count = max(4, int(len(means) / random.uniform(3, 8)))
    return points, fcluster(ward(unit(means)), count, "maxclust")[classes] - 1


def with_foreign(rows: Rows, source: Source, random: Random) -> Rows:
    """Add small classes of another domain. Some have a few labels, as a taught class does."""
    points, classes = source
    most, parts = int(log_uniform(random, 5, 30)), [rows]
    for number, label in enumerate(random.choice(classes.max() + 1, random.integers(2, 10), False)):
        own = random.permutation(np.flatnonzero(classes == label))[: random.integers(4, most + 1)]
        held = np.arange(len(own)) < (random.random() < 0.2) * random.integers(1, 6)
        truth = np.full(len(own), rows.truth.max() + 1 + number)
        parts.append(Rows(points[own], truth, held, 0 * truth))
    return Rows(*(np.concatenate(c) for c in zip(*(vars(p).values() for p in parts), strict=True)))


def arrival_times(rows: Rows, random: Random) -> np.ndarray:
    """Return no times, random ones, classes that start late, or sessions and drift."""
    truth, count = rows.truth, rows.truth.max() + 1
    order = random.choice(
        ["none", "random", "late", "sessions", "drift"], p=[0.3, 0.1, 0.42, 0.1, 0.08]
    )
    times = random.random(len(truth))
    if order in ("late", "drift"):
        late = (np.bincount(truth, rows.labelled, count) == 0) & (random.random(count) < 0.9)
        starts = (late * random.uniform(0.05, 0.9, count))[truth]
        if rows.cameras.any() and random.random() < 0.4:
            installed = random.uniform(-0.8, 0.8, rows.cameras.max() + 1)
            starts = np.maximum(starts, installed[rows.cameras])
        if order == "drift":
            residuals = rows.residuals
            along = dots(residuals, residuals[random.integers(len(truth), size=count)][truth])
            drifting = (random.random(count) < 0.5)[truth]
            ranks = rank_in_group(truth, along) / np.bincount(truth)[truth]
            times = np.where(drifting, ranks, times)
        times = starts + (1 - starts) * times
    if order == "sessions":
        # A class comes in a few sessions, each of which shows one side of it.
        residuals = rows.residuals
        sides = residuals[random.integers(len(truth), size=(random.integers(1, 5), count))]
        session = np.einsum("sid,id->is", sides[:, truth], residuals).argmax(axis=1)
        times = random.random((count, len(sides)))[truth, session] + times / (count * len(sides))
    streamed = ~rows.labelled & (order != "none")
    return np.where(streamed, rank_in_group(streamed, times) / max(streamed.sum(), 1), np.nan)


def draw_task(sources: list[Source], random: Random) -> tuple[Graph, np.ndarray] | None:
    """Return a graph and its points' classes, or None if too little is unlabelled."""
    condition = str(random.choice([*CONDITIONS], p=[*CONDITIONS.values()]))
    source, other, third = (sources[i] for i in random.permutation(len(sources))[:3])
    if condition != "foreign classes" and random.random() < 0.18:
        source = gaussian_classes(random)
    if condition == "coarse classes":
        source = coarsened(source, random)
    classes = source[1].max() + 1
    few = condition in ("cameras", "scenes", "degraded") or random.random() < 0.4
    count = int(log_uniform(random, 4, min(classes, 30 if condition == "cameras" else 200) + 1))
    rows = draw_rows(source, count if few else classes, random, condition == "one-sided labels")
    if (~rows.labelled).sum() < 6:
        return None
    match condition:
        case "tuned labels":
            pull = random.uniform(0.05, 0.35) * rows.labelled[:, None]
            rows = replace(rows, points=rows.points - pull * rows.residuals)
        case "scenes":
            rows = in_scenes(rows, np.ones(len(rows.truth), bool), random)
        case "cameras":
            rows = by_cameras(rows, random)
        case "degraded":
            rows = degraded(rows, random)
        case "foreign classes":
            rows = with_foreign(with_foreign(rows, other, random), third, random)
        case _ if random.random() < 0.15:  # Cameras that make no difference.
            rows = replace(rows, cameras=random.integers(1, random.integers(3, 9), len(rows.truth)))
    return _graph(rows, random), rows.truth


def _graph(rows: Rows, random: Random) -> Graph:
    points, truth = unit(rows.points.astype(np.float32)), rows.truth

    def projected_by(groups: np.ndarray) -> np.ndarray:
        whitened = (points - points.mean(axis=0)) @ whitener(class_residuals(points, groups), 0.3)
        return lift(whitened, height_above(whitened))

    given = np.where(rows.labelled, truth, -1)
    projected = projected_by(given)
    if random.random() < 0.5:  # In a stream, the model has learnt from earlier answers as well.
        answers = (projected @ unit(group_means(projected, truth, truth.max() + 1)).T).argmax(1)
        projected = projected_by(np.where(random.random(len(given)) < 0.85, answers, given))
    anchors, close = anchor_groups(projected, given)[0], close_neighbours(projected)
    cameras = rows.cameras * (random.random() < 0.6)
    return Graph.of(points, projected, anchors, close, arrival_times(rows, random), cameras)
