import copy
from contextlib import closing
from dataclasses import replace

import pytest
from fault_check import check, source_of
from fault_run import fault_run
from kafka_broker import MockBroker

from sptnet.discovery.catalog import Catalog


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    with closing(MockBroker()) as broker:
        return fault_run(tmp_path_factory.mktemp("faults"), broker, 900, kills=3, outage_seconds=3)


def test_kills_and_a_broker_outage_lose_and_double_nothing(outcome):
    evidence, findings = outcome
    assert findings == {}
    assert len(evidence.dead_letters) >= 9 and len(evidence.events) > 3
    assert any(result["revision"] and "box" in result for result in evidence.results)
    assert len(evidence.sent) > 1100


def lose_a_message(evidence):
    lost = evidence.results[500]["id"]
    evidence.results = [result for result in evidence.results if result["id"] != lost]


def lose_a_box(evidence):
    lost = next(source for source in evidence.sent if source[2])
    evidence.results = [result for result in evidence.results if source_of(result) != lost]


def lose_the_revisions(evidence):
    evidence.results = [result for result in evidence.results if not result["revision"]]


def reuse_a_version(evidence):
    version, data = evidence.snapshots[-1]
    catalog = Catalog.from_bytes(data)
    evidence.snapshots.append((version, replace(catalog, next_id=catalog.next_id + 1).to_bytes()))


def reuse_an_id(evidence):
    evidence.events.append(evidence.events[0] | {"catalog_version": 10**6})


@pytest.mark.parametrize(
    ("tamper", "finding"),
    [
        (lose_a_message, "no result"),
        (lose_a_box, "no result"),
        (lose_the_revisions, "results that do not fold to the labels"),
        (reuse_a_version, "versions with two contents"),
        (reuse_an_id, "class ids with two meanings"),
        (lambda evidence: evidence.labels.pop(), "not in the state"),
        (lambda evidence: evidence.labels.append(evidence.labels[0]), "counted twice"),
        (lambda evidence: evidence.vectors.append(evidence.vectors[0]), "counted twice"),
        (lambda evidence: evidence.dead_letters.clear(), "dead letters missing or undeserved"),
    ],
)
def test_the_checker_notices(outcome, tamper, finding):
    evidence = copy.deepcopy(outcome[0])
    tamper(evidence)
    assert finding in check(evidence)
