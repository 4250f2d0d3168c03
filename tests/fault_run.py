"""Two workers and a discoverer, under random kills and a broker outage, and then the checker.

python tests/fault_run.py [--kafka HOST:PORT --stop-broker COMMAND --start-broker COMMAND]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import toy_world
from commands import Service, eventually
from confluent_kafka import Producer
from fault_check import BAD_BOX, Witness, check, source_of
from https_server import HttpsServer
from kafka_broker import MockBroker, OutsideBroker
from kafka_stream import KafkaStream
from toy_frames import frame

ROLES = ("worker", "worker", "discoverer")
BAD_SHARE = 0.01
BOXED_SHARE = LINKED_SHARE = 0.2
# Of the boxed messages, those with no box or a bad one. Of the links, those that fail at first.
ODD_SHARE = 0.05
SIGNATURE = "never-to-be-written"
NEW_CLASSES = range(10, 30)
ROUND_SECONDS = 1.5
QUIET_SECONDS = 2
PATIENCE_SECONDS = 240
# The other kills fall while a process starts or the group rebalances.
SHARE_OF_KILLS_AT_WORK = 0.75


class Fleet:
    """The three processes. Like a supervisor, it starts again one that ends."""

    def __init__(self, folder, model, environment, static_members):
        self.state = folder / "state"
        self.exits = []
        self._folder, self._model, self._environment = folder, model, environment
        self._static_members = static_members
        self._started = []
        self._services = [self._start(place) for place in range(len(ROLES))]

    def kill(self, place):
        self._services[place].kill()
        self._services[place] = self._start(place)

    def at_work(self):
        for place, service in enumerate(self._services):
            if service.process.poll() is not None:
                self.exits.append(service.log.strip().rpartition("\n")[2])
                self._services[place] = self._start(place)
        return all("catalog version" in service.log for service in self._services)

    def lag(self):
        return sum(service.metric("sptnet_consumer_lag_messages") for service in self._services)

    def stop(self):
        for service in self._services:
            service.stop()

    def tracebacks(self):
        return [service.log for service in self._started if "Traceback" in service.log]

    def close(self):
        for service in self._services:
            service.kill()

    def _start(self, place):
        role, environment = ROLES[place], dict(self._environment)
        if self._static_members:
            options = json.loads(environment["SPTNET_KAFKA_OPTIONS"])
            options["group_instance_id"] = f"member-{place}"
            environment["SPTNET_KAFKA_OPTIONS"] = json.dumps(options)
        path = self._folder / f"{len(self._started):02}-{role}"
        arguments = ("stream", self._model, "--role", role, "--state", self.state)
        self._started.append(Service(path, *arguments, environment=environment))
        return self._started[-1]


def messages(count, chance, web):
    """Return (id, value, headers) tuples, among which new classes keep turning up."""
    bad = set(chance.sample(range(count), round(BAD_SHARE * count)))
    made = []
    for index in range(count):
        arrived = NEW_CLASSES[: 1 + len(NEW_CLASSES) * index // count]
        numbers = [
            chance.choice(arrived if chance.random() < 0.3 else toy_world.KNOWN)
            for _ in range(chance.randint(2, 4))
        ]
        kind, data, headers = "good", toy_world.picture(numbers[0], 1000 + index), {}
        if chance.random() < BOXED_SHARE:
            data, boxes = frame(numbers, index)
            if chance.random() < ODD_SHARE and index not in bad:
                kind, boxes = chance.choice([("empty", []), ("good", [*boxes, BAD_BOX])])
            headers = {"sptnet.boxes": json.dumps(boxes), "sptnet.camera": f"camera-{index % 7}"}
        if index in bad:
            kind, data = "bad", chance.choice([None, b"", data[:60], chance.randbytes(200)])
        if chance.random() < LINKED_SHARE:
            if data:
                web.routes[f"/{index}"] = _route(data, fails=chance.random() < ODD_SHARE)
            data = f"{web.url}/{index}?X-Amz-Signature={SIGNATURE}"
        made.append((f"{kind}-{index}", data, headers))
    return made


def _route(data, fails):
    failures = iter([(503, {}, b"")] * 2 * fails)
    return lambda: next(failures, (200, {}, data))


def fault_run(folder, broker, count, kills, outage_seconds, seed=0, static_members=False):
    """Return the evidence and the checker's findings."""
    chance, stream = random.Random(seed), KafkaStream(broker)
    faults = [number % len(ROLES) for number in range(kills)]
    chance.shuffle(faults)
    if outage_seconds:
        faults.insert(chance.randint(0, kills), "outage")
    model = toy_world.write_model(folder / "model").path
    producer = Producer({"bootstrap.servers": broker.address, "log_level": 0, "linger.ms": 50})

    with ExitStack() as stack:
        web = stack.enter_context(closing(HttpsServer(folder)))
        made = messages(count, chance, web)
        environment = stream.environment | web.environment | {"SPTNET_ALLOW_LINKS": web.url}
        fleet = stack.enter_context(closing(Fleet(folder, model, environment, static_members)))
        eventually(fleet.at_work, PATIENCE_SECONDS)
        witness = stack.enter_context(closing(Witness(broker.address, stream.prefix)))

        def await_answers(number):
            eventually(
                lambda: fleet.at_work() and len(witness.answered) >= number, PATIENCE_SECONDS
            )

        for number, fault in enumerate(faults):
            first, end = (count * n // len(faults) for n in (number, number + 1))
            if fault == "outage" or chance.random() < SHARE_OF_KILLS_AT_WORK:
                await_answers(first)
            moment = chance.randrange(first, end)
            for index, (name, data, headers) in enumerate(made[first:end], first):
                producer.produce(f"{stream.prefix}.images", data, name, headers=headers)
                time.sleep(ROUND_SECONDS / (end - first))
                if index == moment and fault == "outage":
                    print(f"{index:>6} sent: the broker goes down for {outage_seconds} s")
                    broker.go_down()
                    time.sleep(outage_seconds)
                    broker.come_up()
                elif index == moment:
                    print(f"{index:>6} sent: kill -9 {ROLES[fault]}")
                    fleet.kill(fault)
        assert producer.flush(PATIENCE_SECONDS) == 0, "the sender could not deliver"

        # The verdict waits for replays and revisions to end. A lost message outlasts the wait.
        deadline, seen = time.monotonic() + PATIENCE_SECONDS, None
        while time.monotonic() < deadline:
            time.sleep(QUIET_SECONDS)
            before, seen = seen, sum(map(len, witness.records.values()))
            quiet = fleet.at_work() and seen == before and len(witness.answered) == count
            if quiet and not fleet.lag():
                break
        fleet.stop()
        time.sleep(QUIET_SECONDS)
        evidence = witness.evidence(fleet.state)

    findings = check(evidence)
    if unsent := {name for name, *_ in made} - set(evidence.sent.values()):
        findings["never seen on the images topic"] = sorted(unsent)
    outputs = [
        (r.value(), r.headers()) for t in ("results", "dead-letters") for r in witness.records[t]
    ]
    files = [path.read_bytes() for path in (*folder.glob("*.log"), *fleet.state.iterdir())]
    if leaks := [str(item)[:200] for item in outputs + files if SIGNATURE in str(item)]:
        findings["signed links written"] = leaks
    if tracebacks := fleet.tracebacks():
        findings["tracebacks"] = tracebacks
    for line in fleet.exits:
        print(f"A process ended unasked: {line}")
    return evidence, findings


class CommandedBroker(OutsideBroker):
    def __init__(self, address, stop_command, start_command):
        super().__init__(address)
        self.go_down = lambda: subprocess.run(stop_command, shell=True, check=True)
        self.come_up = lambda: subprocess.run(start_command, shell=True, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--outage-seconds", type=float, default=30, help="0 for no outage")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kafka", help="by default, a mock broker of its own")
    parser.add_argument("--stop-broker", help="a shell command that starts the outage at --kafka")
    parser.add_argument("--start-broker", help="a shell command that ends it")
    parser.add_argument(
        "--static-members", action="store_true", help="give each worker a group_instance_id"
    )
    options = parser.parse_args()
    commands = options.stop_broker, options.start_broker
    if options.kafka and options.outage_seconds and not all(commands):
        parser.error("--kafka needs --stop-broker and --start-broker, or --outage-seconds 0")
    if not 1 <= options.kills < options.messages:
        parser.error("--kills must be at least 1, and fewer than --messages")

    folder = Path(tempfile.mkdtemp(prefix="sptnet-fault-run-"))
    print(f"Logs and state: {folder}")
    broker = CommandedBroker(options.kafka, *commands) if options.kafka else MockBroker()
    with closing(broker):
        evidence, findings = fault_run(
            folder,
            broker,
            options.messages,
            options.kills,
            options.outage_seconds,
            options.seed,
            options.static_members,
        )
    first_answers = [source_of(result) for result in evidence.results if not result["revision"]]
    print(
        f"{options.messages:,} messages, {len(evidence.sent):,} images and boxes, "
        f"{len(evidence.dead_letters):,} dead letters, "
        f"{len(first_answers) - len(set(first_answers)):,} answers repeated, "
        f"{len(evidence.results) - len(first_answers):,} revisions, "
        f"{len(dict(evidence.snapshots)):,} catalog versions, "
        f"class events: {dict(Counter(event['kind'] for event in evidence.events))}"
    )
    for promise, broken in findings.items():
        print(f"FAULT, {promise}: {len(broken):,}, such as {broken[:3]}")
    print("Failed." if findings else "Passed.")
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
