"""Whether memory and state level off while a worker and a discoverer run for long.

python tests/soak.py [--messages N]. It uses the tests' small model, and their broker or the
one at SPTNET_TEST_KAFKA. The ledger is capped low enough to fill; every other cap is the default.
"""

import argparse
import random
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import toy_world
from commands import Service, eventually
from confluent_kafka import Producer
from kafka_broker import start_broker
from kafka_stream import KafkaStream

ROLES = ("worker", "discoverer")
STEP = 2000
ROWS = 20
CLASSES = [*toy_world.KNOWN, *range(10, 30)]
MOST_GROWTH = 1.1


def measure(services: list[Service], state: Path) -> dict[str, float]:
    figures = {}
    for role, service in zip(ROLES, services, strict=True):
        parent = psutil.Process(service.process.pid)
        family = [parent, *parent.children()]
        figures[f"{role} MB"] = sum(process.memory_info().rss for process in family) / 1e6
        figures[f"{role} files"] = parent.num_fds()
    return figures | {"state MB": sum(path.stat().st_size for path in state.iterdir()) / 1e6}


def soak(folder: Path, count: int, ledger_rows: int) -> list[dict[str, float]]:
    model, state = toy_world.write_model(folder / "model"), folder / "state"
    chance, samples = random.Random(0), []
    with ExitStack() as stack:
        broker = stack.enter_context(closing(start_broker()))
        stream = KafkaStream(broker)
        environment = stream.environment | {"SPTNET_REDISCOVER_SECONDS": "30"}
        options = ("stream", model.path, "--state", state, "--ledger-rows", ledger_rows, "--role")
        services = [Service(folder / r, *options, r, environment=environment) for r in ROLES]
        for service in services:
            stack.callback(service.kill)
            service.says("catalog version")
        producer = Producer({"bootstrap.servers": broker.address, "linger.ms": 200, "log_level": 0})

        def caught_up(sent: int) -> bool:
            time.sleep(0.5)
            waiting = sent - services[0].metric("sptnet_images_total")
            return waiting + services[1].metric("sptnet_consumer_lag_messages") <= 2 * STEP

        for sent in range(STEP, count + 1, STEP):
            for index in range(sent - STEP, sent):
                picture = toy_world.picture(chance.choice(CLASSES), 1000 + index)
                data = picture if index % 100 else picture[:60]
                producer.produce(f"{stream.prefix}.images", data, str(index))
            producer.flush()
            eventually(lambda sent=sent: caught_up(sent), 600)
            samples.append(measure(services, state))
            if len(samples) == 1:
                print("messages", *samples[0], sep="  ")
            if len(samples) % max(1, count // STEP // ROWS) == 0:
                row = (f"{value:{len(name)}.0f}" for name, value in samples[-1].items())
                print(f"{sent:8}", *row, sep="  ", flush=True)
        for role, service in zip(ROLES, services, strict=True):
            seconds = sum(psutil.Process(service.process.pid).cpu_times()[:2])
            print(f"{role}: {1000 * seconds / count:.2f} ms of CPU a message, less decoding")
        assert not sum(service.metric("sptnet_lost_messages_total") for service in services)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=200_000)
    parser.add_argument("--ledger-rows", type=int, default=50_000)
    options = parser.parse_args()
    if options.messages < 3 * STEP:
        parser.error(f"--messages must be at least {3 * STEP}")
    with tempfile.TemporaryDirectory() as folder:
        samples = soak(Path(folder), options.messages, options.ledger_rows)
    third = len(samples) // 3
    growth = {
        name: max(s[name] for s in samples[-third:]) / max(s[name] for s in samples[third:-third])
        for name in samples[0]
    }
    print("The last third's peak over the middle third's:")
    print(*(f"  {name}: {ratio:.3f}" for name, ratio in growth.items()), sep="\n")
    sys.exit(max(growth.values()) > MOST_GROWTH)


if __name__ == "__main__":
    main()
