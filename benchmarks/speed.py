"""How fast sptnet answers, from encoded bytes, beside the peers. Run it on an idle machine.

    python benchmarks/speed.py throughput IMAGES WORK --model MODEL    the peers and each interface
    python benchmarks/speed.py photos IMAGES WORK --model MODEL        on 12-megapixel JPEGs
    python benchmarks/speed.py latency IMAGES WORK --model MODEL       Kafka, memory and start-up
    python benchmarks/speed.py links IMAGES WORK --model MODEL         links and boxes, as ratios
    python benchmarks/speed.py accuracy IMAGES WORK                    what the quantised peers lose

MODEL is exported from a run of the default backbone. IMAGES holds distinct images, for `accuracy`
in class folders. WORK keeps the peers' converted networks and embeddings.
"""

import argparse
import io
import json
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from PIL import Image
from speed_peers import FP32, QUANTISED, Peers

from sptnet import OpenWorld, Recognizer
from sptnet.discovery.rediscover import rediscovery_due
from sptnet.discovery.scores import open_world_split, score
from sptnet.formats.boxes import Box
from sptnet.formats.datasets import list_examples
from sptnet.formats.files import list_images
from sptnet.formats.images import read_scaled
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.decoders import Decoder, Task
from sptnet.inference.recognizer import starting_catalog
from sptnet.inference.session import relative_errors
from sptnet.serving_check import command_rates

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from commands import Service, run
from https_server import HttpsServer
from kafka_broker import PARTITIONS, MockBroker

PHOTOS = 600
IN_FLIGHT = 300  # The mock broker keeps only 5 MiB of a partition.
STREAM_BATCH = 250
LINK_SECONDS = 0.05


def throughput(options):
    model, files = ModelFolder.open(options.model), list_images(options.images)
    rates = peer_rates(options, options.peers or FP32 + QUANTISED, files[:120])
    rates |= stream_rates(model, options.images)
    files = files[:1500]
    rates["predict"] = command_rates("predict", model.path, *files)[0]
    recognizer, images = Recognizer.load(model.path), [path.read_bytes() for path in files]
    rates["Recognizer"] = len(images) / seconds(recognizer.predict, images)
    rates["stream --kafka"] = time_kafka(model, images, "all")["images_per_second"]
    print_rates(model.about["variant"], rates)


def as_photo(path):
    """Enlarge an image to 12 megapixels, with sensor noise so that its JPEG has a photo's size."""
    noise = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.int16)
    large = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000))) + noise
    encoded = io.BytesIO()
    Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(encoded, "JPEG", quality=92)
    return encoded.getvalue()


def photos(options):
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        for number, photo in enumerate(map(as_photo, list_images(options.images)[:12])):
            for copy in range(number, PHOTOS, 12):  # A trailer gives each copy its own hash.
                Path(folder, f"{copy:03}.jpg").write_bytes(photo + b"%d" % copy)
        files, names = (
            list_images(Path(folder)),
            options.peers or ("OpenVINO fp32", "OpenVINO INT8"),
        )
        rates = peer_rates(options, names, files[:48])
        rates |= peer_rates(options, names, files[:96], draft=True)
        rates |= stream_rates(ModelFolder.open(options.model), Path(folder))
        print_rates(f"12 MP, {files[0].stat().st_size / 1e6:.1f} MB", rates)


def latency(options):
    model, files = ModelFolder.open(options.model), list_images(options.images)[:1500]
    images = [path.read_bytes() for path in files]
    worker = time_kafka(model, images[:600], "worker")
    print("A worker at full load:", worker)
    print(
        "Both roles at half load:",
        time_kafka(model, images, "all", worker["images_per_second"] / 2),
    )
    for command in (["--help"], ["predict", model.path, files[0]]):
        print(f"{command[0]}: {np.median([seconds(run, *command) for _ in range(5)]):.2f} s")


def links(options):
    """Each ratio is of measurements that take turns, so the machine's drift falls on both."""
    model, files = ModelFolder.open(options.model), list_images(options.images)[:1000]
    images = [path.read_bytes() for path in files]
    with closing(HttpsServer(options.work)) as web:
        for number, data in enumerate(images):
            web.routes[f"/{number}"] = lambda data=data: time.sleep(LINK_SECONDS) or (200, {}, data)
        values = images, [(web.url + path).encode() for path in web.routes]
        allowed = web.environment | {"SPTNET_ALLOW_LINKS": web.url}
        rates = np.array(
            [
                [
                    time_kafka(model, v, "worker", environment=allowed)["images_per_second"]
                    for v in values
                ]
                for _ in range(options.rounds)
            ]
        )
    print(f"Images a second, as bytes and as links: {rates.round(1).tolist()}")
    print(f"Links with 50 ms of latency over bytes: {np.median(rates[:, 1] / rates[:, 0]):.2f}")

    photo, size = as_photo(files[0]), model.image_size
    corners = [(x, y) for x in range(200, 4000, 1000) for y in (500, 2000)]
    boxes, decoder = [Box(x, y, x + 500, y + 400) for x, y in corners], Decoder(size, size)
    jobs = {
        "eight boxes": lambda: decoder.decode([Task(photo, boxes)]),
        "one box": lambda: decoder.decode([Task(photo, boxes[:1])]),
        "the whole frame at reduced scale": lambda: decoder.decode([Task(photo)]),
        "one decode at full scale": lambda: read_scaled(photo, min),
    }
    cpu = np.array(
        [
            [seconds(job, clock=time.process_time) for job in jobs.values()]
            for _ in range(5 * options.rounds)
        ]
    )
    for name, ratio in [*zip(jobs, np.median(cpu[:, :1] / cpu, axis=0), strict=True)][1:]:
        print(f"CPU of eight boxes on 12 MP, without the network, over {name}: {ratio:.2f}")


def accuracy(options):
    """Stream each peer's embeddings through the same discovery, on the same open-world splits."""
    examples = list_examples(options.images)
    labels = np.array([example.label for example in examples])
    splits = [open_world_split(labels, seed) for seed in range(options.seeds)]
    peers = Peers(options.work / "peers", [examples[row].path for row in splits[0].labelled])
    means = []
    print("| Network | all | From the first | Each seed |\n|---|---|---|---|")
    # Any fp32 peer serves as the reference: `throughput` checks that they agree.
    for name in options.peers or ("OpenVINO fp32", *QUANTISED):
        if not (file := options.work / f"{name}.npy").exists():
            np.save(file, peers.embed(peers.network(name), (e.path.read_bytes() for e in examples)))
        scores = [stream_accuracy(np.load(file), labels, split) for split in splits]
        means.append(np.mean(scores))
        print(f"| {name} | {means[-1]:.1f} | {means[-1] - means[0]:+.1f} | {np.round(scores, 1)} |")


def stream_accuracy(embeddings, labels, split):
    """Re-discover when a folder stream would."""
    world, unseen = OpenWorld.fit(embeddings[split.labelled], labels[split.labelled]), 0
    for start in range(0, len(split.stream), STREAM_BATCH):
        unseen += len(world.observe(embeddings[split.stream[start : start + STREAM_BATCH]]))
        if rediscovery_due(unseen, len(world.memory)) or start + STREAM_BATCH >= len(split.stream):
            world.rediscover()
            unseen = 0
    return score(labels[split.stream].tolist(), world.labels(), split.known).all


def peer_rates(options, names, files, draft=False):
    """Loading and warming up are not timed, and a peer neither stores nor discovers anything."""
    peers = Peers(options.work / "peers", list_images(options.images))
    catalog = starting_catalog(ModelFolder.open(options.model))
    images, rates, exact = [path.read_bytes() for path in files], {}, None
    for name in names:
        network = peers.network(name)
        peers.embed(network, images[:6], draft)
        started = time.perf_counter()
        embeddings = peers.embed(network, images, draft)
        catalog.assign(np.pad(embeddings, ((0, 0), (0, catalog.dim - embeddings.shape[1]))))
        rates[name + ", reduced decoding" * draft] = len(images) / (time.perf_counter() - started)
        if name in FP32:
            exact = embeddings if exact is None else exact
            assert relative_errors(embeddings, exact).max() < 1e-4
    return rates


def stream_rates(model, folder):
    with tempfile.TemporaryDirectory() as state:
        arguments = ("stream", model.path, "--folder", folder, "--state", state)
        running, whole = command_rates(*arguments)
    return {"stream --folder": running, "stream --folder, start-up included": whole}


def time_kafka(model, images, role, rate=np.inf, environment=None):
    """Send Poisson arrivals at `rate`. The broker and this client share the stream's cores."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(closing(MockBroker()))
        broker.create_topics()
        arguments = ("stream", model.path, "--state", scratch / "state", "--port", 0)
        arguments += ("--kafka", broker.address, "--role", role)
        environment = broker.environment | (environment or {})
        service = Service(scratch / "stream", *arguments, environment=environment)
        stack.callback(service.kill)
        common = {"bootstrap.servers": broker.address, "socket.nagle.disable": True}
        producer = Producer(common | {"linger.ms": 0})
        consumer = Consumer(common | {"group.id": "speed", "fetch.wait.max.ms": 10})
        stack.callback(consumer.close)
        numbers = range(PARTITIONS["results"])
        consumer.assign([TopicPartition("sptnet.results", n, OFFSET_BEGINNING) for n in numbers])
        exchange(producer, consumer, [b"to see that it has joined its group"], np.inf, "warm-up")
        sent, answered = exchange(producer, consumer, images, rate, "image")
        assert service.metric("sptnet_images_total", status="rejected") == 1, (
            "Images were rejected."
        )
        process = psutil.Process(service.process.pid)
        return {
            "images_per_second": float(len(images) / (answered.max() - sent.min())),
            "p50_p99_ms": np.percentile(1000 * (answered - sent), (50, 99)).round().tolist(),
            "peak_megabytes": round(sum(map(peak_megabytes, [process, *process.children()]))),
            "rediscoveries": service.metric("sptnet_rediscoveries_total", outcome="success"),
        }


def exchange(producer, consumer, images, rate, prefix):
    """Return when each image was sent, and when its first result was read."""
    sent, answered = np.zeros((2, len(images)))
    gaps = np.random.default_rng(0).exponential(1 / rate, len(images))
    in_flight = threading.Semaphore(IN_FLIGHT)

    def send():
        for number, due in enumerate(time.perf_counter() + gaps.cumsum()):
            time.sleep(max(0, due - time.perf_counter()))
            in_flight.acquire()
            sent[number] = time.perf_counter()
            producer.produce("sptnet.images", images[number], f"{prefix} {number}")
            producer.poll(0)

    threading.Thread(target=send, daemon=True).start()
    while not answered.all():
        message = consumer.poll(60)
        assert message and not message.error(), "The stream has stopped answering."
        result = json.loads(message.value())
        name, number = result["id"].split()
        if name == prefix and result["revision"] == 0 and not answered[int(number)]:
            answered[int(number)] = time.perf_counter()
            in_flight.release()
    producer.flush()
    return sent, answered


def seconds(function, *arguments, clock=time.perf_counter):
    started = clock()
    function(*arguments)
    return clock() - started


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def print_rates(title, rates):
    fp32 = max((rates[name] for name in FP32 if name in rates), default=np.nan)
    print(f"| {title} | Images/s | Times the fastest fp32 peer |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.1f} | {rate / fp32:.2f} |")


def main():
    commands = {
        command.__name__: command for command in (throughput, photos, latency, links, accuracy)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("images", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--peers", nargs="+", choices=FP32 + QUANTISED)
    parser.add_argument("--seeds", type=int, default=3, help="for accuracy")
    parser.add_argument("--rounds", type=int, default=3, help="for links")
    options = parser.parse_args()
    if options.command != "accuracy" and not options.model:
        parser.error(f"{options.command} needs --model")
    options.work.mkdir(parents=True, exist_ok=True)
    commands[options.command](options)


if __name__ == "__main__":
    main()
