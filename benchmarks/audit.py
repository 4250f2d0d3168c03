"""How often the audit's 95% interval holds the true accuracy, and how wide it is.

python benchmarks/audit.py cifar100.npz cub200.npz grocery.npz [--runs 100] [--replies 200]

A set is an .npz with `embeddings` and `labels`. It is split and streamed as in discovery.py, and
the largest class found of each new kind is named after it. Each run draws another sample from that
stream into a real state, where a scripted person who never errs replies. The true accuracy is that
of all images, and is worked out apart from the audit's code. With --sittings, the replies are
spread over the stream, so that later arrivals weigh more.
"""

import argparse
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from sptnet import OpenWorld
from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.scores import open_world_split
from sptnet.pipeline.audit.report import report
from sptnet.pipeline.audit.sampling import PICTURES_A_DAY, Sampler
from sptnet.pipeline.audit.verdicts import Verdicts
from sptnet.pipeline.records import Observation, Source
from sptnet.pipeline.state import schema
from sptnet.pipeline.state.reader import StateReader

BATCH = 250


def stream(path, seed):
    """Return the last catalog, and each image's class on arrival, at the end, and in truth."""
    with np.load(path) as data:
        points, labels = data["embeddings"].astype(np.float32), data["labels"]
    split = open_world_split(labels, seed)
    world = OpenWorld.fit(points[split.labelled], labels[split.labelled].tolist())
    arrival = []
    for number, start in enumerate(range(0, len(split.stream), BATCH), 1):
        batch = points[split.stream[start : start + BATCH]]
        arrival += world.catalog.assign(batch).class_ids.tolist()
        world.observe(batch)
        if number & (number - 1) == 0:
            world.rediscover()
    world.rediscover()
    ids = {info.name: info.id for info in world.catalog.classes}
    current = np.array([ids.get(name, NOVEL) for name in world.labels()])
    catalog = named(world.catalog, current, labels[split.stream])
    ids = {info.name: info.id for info in catalog.classes}
    truth = np.array([ids.get(name, NOVEL) for name in labels[split.stream].tolist()])
    return catalog, np.array(arrival), current, truth


def named(catalog, class_ids, labels):
    infos = {info.id: info for info in catalog.classes}
    for class_id, _ in Counter(class_ids[class_ids != NOVEL].tolist()).most_common():
        ((name, _),) = Counter(labels[class_ids == class_id].tolist()).most_common(1)
        if not infos[class_id].known and name not in {info.name for info in infos.values()}:
            infos[class_id] = replace(infos[class_id], name=name, reviewed=True)
    return catalog.with_classes(infos.values())


def audit(catalog, arrival, current, truth, run, options):
    """Return the reports on the current labels and on those of arrival."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(schema.VERSION_1)
        schema.migrate(db)
        state, sampler = StateReader(db), Sampler()
        for part in np.array_split(np.arange(len(truth)), options.sittings):
            for rows in np.array_split(part, len(part) // BATCH + 1):
                sources = [Source("images", 0, row, run) for row in rows.tolist()]
                drawn = []
                for index, draw in sampler.draw([(source, 0) for source in sources]).items():
                    row = int(rows[index])
                    result = dict.fromkeys(("status", "confidence", "novelty")) | {
                        "id": str(row),
                        "source": sources[index].to_json(),
                        "class_id": int(arrival[row]),
                        "catalog_version": 0,
                    }
                    seen = Observation(result, [], None, b"a thumbnail", draw=draw)
                    drawn.append((state.ledger.add(seen), seen))
                state.audit.add(drawn, PICTURES_A_DAY)
                for entry, _ in drawn:
                    state.ledger.revise(entry._replace(class_id=int(current[int(entry.id)])))
            for _ in range(options.replies // options.sittings):
                key = state.audit.next_key()
                state.audit.reply(key, int(truth[int(state.ledger.get(key).id)]), catalog.version)
        replies = state.audit.replies()
    named_in = {info.id: catalog.version for info in catalog.classes if not info.known}
    return [
        report(Verdicts(replies, catalog, named_in, kind), catalog)
        for kind in ("current", "arrival")
    ]


def measure(path, options):
    catalog, arrival, current, truth = streamed = stream(path, options.seed)
    known = [info.id for info in catalog.classes if info.known]
    with_name = known + [info.id for info in catalog.classes if info.reviewed]
    now, first = (
        np.where(np.isin(ids, with_name), ids, NOVEL)
        for ids in (current, catalog.live_ids(arrival))
    )
    new = ~np.isin(truth, known)
    true = {
        "accuracy": np.mean(now == truth),
        "on arrival": np.mean((first == truth) | (new & (first == NOVEL))),
        "new as known": np.mean(((now != truth) & (now != NOVEL))[new]),
    }
    reports = [audit(*streamed, run, options) for run in range(options.runs)]
    shares = [(a.accuracy, b.accuracy, a.new_passed_as_known) for a, b in reports]
    for (name, value), found in zip(true.items(), zip(*shares, strict=True), strict=True):
        low, estimate, high = np.array([(s.low, s.estimate, s.high) for s in found]).T
        half, held = 50 * (high - low), np.mean((low <= value) & (value <= high))
        print(
            f"{path.stem:14}{len(truth):7}  {name:14}{100 * value:6.1f}{100 * held:8.1f}"
            f"{100 * (estimate.mean() - value):+7.1f}{half.mean():9.1f}{half.max():8.1f}"
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", type=Path, nargs="+")
    for name, default in {"runs": 100, "replies": 200, "sittings": 1, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    print(f"{'set':14} images  {'share, %':14}  true  covered  bias  mean +-  max +-")
    for path in options.sets:
        measure(path, options)


if __name__ == "__main__":
    main()
