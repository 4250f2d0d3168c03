"""The fault run's checker. It judges from the topics and the state, with no pipeline code."""

import hashlib
import json
import sqlite3
import threading
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

from commands import json_lines, run
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from sptnet.discovery.catalog import Catalog

WATCHED = ("images", "results", "classes", "dead-letters", "catalog")
BAD_BOX = (9, 9, 3, 3)


@dataclass
class Evidence:
    sent: dict
    """The id for each (partition, offset, box) that the images topic asks an answer for.

    The ids of bad images start with "bad", and those of empty frames with "empty".
    """
    results: list
    events: list
    dead_letters: list
    snapshots: list
    labels: list
    vectors: list
    """The source of each vector from the stream that the state holds."""


class Witness:
    """Reads the topics while they are written, with librdkafka and not the product's client."""

    def __init__(self, address, prefix):
        self.records = {name: [] for name in WATCHED}
        self.answered = set()
        self._prefix = f"{prefix}."
        settings = {"bootstrap.servers": address, "group.id": f"{prefix}.witness", "log_level": 0}
        self._consumer = Consumer(
            settings | {"enable.auto.commit": False, "fetch.wait.max.ms": 100}
        )
        topics = self._consumer.list_topics(timeout=30).topics
        self._consumer.assign(
            [
                TopicPartition(self._prefix + name, number, OFFSET_BEGINNING)
                for name in WATCHED
                for number in topics[self._prefix + name].partitions
            ]
        )
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def evidence(self, state):
        labels = json_lines(run("labels", "--state", state, "--json", "--every-source").stdout)
        with closing(sqlite3.connect(f"file:{state}/state.sqlite?mode=ro", uri=True)) as db:
            query = "SELECT partition, offset, box FROM samples LEFT JOIN ledger USING (key)"
            rows = db.execute(f"{query} WHERE key > 0")
            vectors = [(*place, tuple(json.loads(box or "[]"))) for *place, box in rows]
        records = {name: list(found) for name, found in self.records.items()}
        return Evidence(
            sent={
                (record.partition(), record.offset(), tuple(box)): record.key().decode()
                for record in records["images"]
                for box in json.loads(dict(record.headers() or []).get("sptnet.boxes", "[]"))
                or [()]
            },
            results=[json.loads(record.value()) for record in records["results"]],
            events=[json.loads(record.value()) for record in records["classes"]],
            dead_letters=[dict(record.headers()) for record in records["dead-letters"]],
            snapshots=[*_whole_snapshots(records["catalog"])],
            labels=labels,
            vectors=vectors,
        )

    def close(self):
        self._closed.set()
        self._thread.join()
        self._consumer.close()

    def _read(self):
        while not self._closed.is_set():
            for record in self._consumer.consume(1000, 0.1):
                if not record.error():
                    name = record.topic().removeprefix(self._prefix)
                    self.records[name].append(record)
                    if name == "results":
                        self.answered.add(record.key())


def check(evidence):
    """Return what breaks each promise that is broken."""
    sent, labels = evidence.sent, {source_of(row): row for row in evidence.labels}
    bad = {
        source for source, name in sent.items() if name.startswith("bad") or source[2] == BAD_BOX
    }
    empty = {source for source, name in sent.items() if name.startswith("empty")}
    answered = {source_of(r): r["id"] for r in evidence.results if r["revision"] == 0}
    gaps = [h for h in evidence.dead_letters if b"offset" in h["sptnet.reason"]]
    lettered = {
        (int(headers["sptnet.partition"]), int(headers["sptnet.offset"]))
        for headers in evidence.dead_letters
        if headers["sptnet.reason"] and headers not in gaps
    }
    rejected = {source for source, row in labels.items() if row["status"] == "rejected"}
    folded = fold(evidence.results, evidence.events)
    faults = {
        "no result": sent.items() ^ answered.items(),
        "not in the state": sent.keys() ^ labels.keys(),
        "wrongly rejected or accepted": bad ^ rejected,
        "dead letters missing or undeserved": {source[:2] for source in bad} ^ lettered,
        "wrongly empty or not": empty
        ^ {at for at, row in labels.items() if row["status"] == "empty"},
        "records that the broker lost": [headers["sptnet.reason"] for headers in gaps],
        "counted twice": _repeated(map(source_of, evidence.labels)) | _repeated(evidence.vectors),
        "vectors of no image": set(evidence.vectors) - (sent.keys() - bad - empty),
        "versions with two contents": _ambiguous(evidence.snapshots),
        "revisions with two answers": _ambiguous(
            ((source_of(result), result["revision"]), result["class_id"])
            for result in evidence.results
            if result["revision"]
        ),
        "class ids with two meanings": _ids_with_two_meanings(evidence),
        "results that do not fold to the labels": {
            source for source, row in labels.items() if folded.get(source) != {row["label"]}
        },
    }
    return {promise: sorted(broken, key=str) for promise, broken in faults.items() if broken}


def fold(results, events):
    """Return the labels of each source's highest revision, after renames and merges."""
    names = {result["class_id"]: result["label"] for result in results}
    aliases = {}
    for event in events:
        if event["kind"] in ("merged", "retired"):
            aliases[event["class_id"]] = event["other_id"]
        else:
            names[event["class_id"]] = event["name"]
            aliases.pop(event["class_id"], None)

    def label(class_id):
        while class_id in aliases:
            class_id = aliases[class_id]
        return names.get(class_id)

    by_revision = defaultdict(lambda: defaultdict(set))
    for result in results:
        by_revision[source_of(result)][result["revision"]].add(label(result["class_id"]))
    return {source: revisions[max(revisions)] for source, revisions in by_revision.items()}


def source_of(result):
    source = result["source"]
    return source["partition"], source["offset"], tuple(result.get("box") or ())


def _ids_with_two_meanings(evidence):
    catalogs = {version: Catalog.from_bytes(data) for version, data in evidence.snapshots}
    # Nobody renames a class in this run, so an id has one name and one birth.
    names = [(info.id, info.name) for catalog in catalogs.values() for info in catalog.classes]
    names += [(result["class_id"], result["label"]) for result in evidence.results]
    births = [
        (event["class_id"], event["catalog_version"])
        for event in evidence.events
        if event["kind"] in ("created", "split")
    ]
    revived = set()
    for old, new in pairwise(catalogs[version] for version in sorted(catalogs)):
        added = {info.id for info in new.classes} - {info.id for info in old.classes}
        revived |= {class_id for class_id in added if class_id < old.next_id}
    unlisted = {
        result["class_id"]
        for result in evidence.results
        if result["class_id"] is not None
        and result["catalog_version"] in catalogs
        and result["class_id"] not in catalogs[result["catalog_version"]].ids
    }
    return _ambiguous(names) | _ambiguous(births) | revived | unlisted


def _whole_snapshots(records):
    """Yield the version and bytes of every snapshot that was written to its end, by anyone."""
    chunks = defaultdict(dict)
    for record in records:
        if header := dict(record.headers() or []).get("snapshot"):
            about = json.loads(header)
            parts = chunks[about["sha256"]]
            parts[about["chunk"]] = record.value()
            data = b"".join(parts[number] for number in sorted(parts))
            if hashlib.sha256(data).hexdigest() == about["sha256"]:
                yield about["version"], data


def _repeated(items):
    return {item for item, count in Counter(items).items() if count > 1}


def _ambiguous(pairs):
    return _repeated(key for key, _ in set(pairs))
