"""The CPU that everything but the network takes an image, which bounds the rate on a GPU.

    python benchmarks/feed.py prepare WORK --photos IMAGES --embeddings NPZ...
    python benchmarks/feed.py folder WORK      stream --folder
    python benchmarks/feed.py kafka WORK       a worker and the discoverer
    python benchmarks/feed.py predict WORK     predict and Recognizer, with boxes and links

`prepare` writes 640 x 480 JPEGs and networks that cost nothing: each reads a number off a strip at
the top of the picture, and gives that row of a table. They run in batches of 64, as on a GPU. The
table sets how many thumbnails, revisions and classes there are, and `--model` picks it:

    easy    Gaussian classes. 40 are known, and a tenth of the images are of 10 new ones.
    hard    The `embeddings` and `labels` of the NPZ files. Half of the classes are known.

Figures are CPU time, less that of starting and stopping, over that of a bare Pillow decode (at
reduced scale) and resize, which is timed throughout the same run.
"""

import argparse
import io
import json
import os
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from itertools import batched, cycle
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from sptnet.formats.files import list_images
from sptnet.formats.model_folder import CATALOG, INPUT, NETWORK, OUTPUT, SAMPLES, ModelFolder

sys.path.append(str(Path(__file__).parents[1] / "tests"))

WIDTH, HEIGHT, SIZE = 640, 480, 224
BITS, STRIP_HEIGHT = 16, 32
LABELLED_PER_CLASS = 20
# The mock broker keeps only 5 MiB of a partition.
IN_FLIGHT, BACKLOG = 1200, 2000
MORE_PARTITIONS = {"images": 16, "observations": 48}
IN_BATCHES = "from sptnet.inference.session import CpuSession; CpuSession.batch_size = 64\n"
COMMAND_LINE = "from sptnet.cli.app import main; main()"
RECOGNIZER = """
import json, pathlib, sys, sptnet
images = json.loads(pathlib.Path(sys.argv[2]).read_text())
results = sptnet.Recognizer.load(sys.argv[1], allow_links=sys.argv[3:]).predict(images)
assert all(result["status"] != "rejected" for result in results)
"""


def prepare(options):
    random, sets = np.random.default_rng(0), [*map(np.load, options.embeddings)]
    embeddings = np.concatenate([each["embeddings"] for each in sets]).astype(np.float32)
    labels = np.array([f"{n}-{label}" for n, each in enumerate(sets) for label in each["labels"]])
    known = random.permutation(np.unique(labels))[::2]
    write_model(options.work / "hard", embeddings, labels, known, options.images)

    labels = random.choice(50, 2 * options.images, p=[0.9 / 40] * 40 + [0.1 / 10] * 10)
    centres, dim = random.normal(size=(50, embeddings.shape[1])), embeddings.shape[1]
    embeddings = (centres[labels] + random.normal(size=(len(labels), dim))).astype(np.float32)
    write_model(options.work / "easy", embeddings, labels, range(40), options.images)

    (options.work / "images").mkdir()
    photos = [as_photo(path, random) for path in random.choice(list_images(options.photos), 100)]
    for number, photo in zip(range(options.images), cycle(photos)):
        bits = (number >> np.arange(BITS) & 1).astype(np.uint8)
        strip = Image.fromarray(255 * bits[None]).resize((WIDTH, STRIP_HEIGHT), 0)
        photo.paste(strip)
        photo.save(options.work / "images" / f"{number:05}.jpg", quality=85)


def write_model(folder, embeddings, labels, known, images):
    from sptnet.discovery.fit import fit

    labelled = np.concatenate([np.flatnonzero(labels == k)[:LABELLED_PER_CLASS] for k in known])
    others = np.setdiff1d(np.arange(len(labels)), labelled)
    assert len(others) >= images, f"There are embeddings for only {len(others)} images."
    stream = np.random.default_rng(0).permutation(others)[:images]
    start = fit(embeddings[labelled], labels[labelled])
    folder.mkdir(parents=True)
    (folder / NETWORK).write_bytes(lookup_network(embeddings[stream]))
    (folder / CATALOG).write_bytes(start.catalog.to_bytes())
    (folder / SAMPLES).write_bytes(start.samples.to_bytes())
    ModelFolder.describe(folder, SIZE, {"backbone": "a table"})


def as_photo(path, random):
    """Sensor noise gives an enlarged picture's JPEG the size of a photo's."""
    pixels = np.asarray(Image.open(path).convert("RGB").resize((WIDTH, HEIGHT)))
    noisy = pixels + random.normal(0, 3, (HEIGHT, WIDTH, 1))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def lookup_network(table):
    from onnx import TensorProto, helper, numpy_helper

    step, node = SIZE // BITS, helper.make_node
    constants = {
        "starts": np.array([2, step // 2, 0]),
        "ends": np.array([3, SIZE, 1]),
        "axes": np.array([1, 2, 3]),
        "steps": np.array([1, step, 1]),
        "grey": np.array(127, np.uint8),
        "powers": 2 ** np.arange(BITS),
        "rows": np.array(len(table)),
        "table": table,
    }
    nodes = [
        node("Slice", [INPUT, "starts", "ends", "axes", "steps"], ["strip"]),
        node("Flatten", ["strip"], ["levels"]),
        node("Greater", ["levels", "grey"], ["white"]),
        node("Cast", ["white"], ["bits"], to=TensorProto.INT64),
        node("MatMul", ["bits", "powers"], ["number"]),
        node("Mod", ["number", "rows"], ["row"]),  # A crop has no strip.
        node("Gather", ["table", "row"], [OUTPUT]),
    ]
    graph = helper.make_graph(
        nodes,
        "lookup",
        [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", SIZE, SIZE, 3])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", table.shape[1]])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    return model.SerializeToString()


def folder(options):
    def stream(files):
        with tempfile.TemporaryDirectory(dir=options.work) as scratch:
            images = linked(files, Path(scratch, "images"))
            arguments = ("--folder", images, "--state", Path(scratch, "state"), *options.extra)
            return cpu_seconds(
                start(COMMAND_LINE, "stream", options.work / options.model, *arguments)
            )

    report(options, "stream --folder", stream)


def predict(options):
    from https_server import HttpsServer

    with tempfile.TemporaryDirectory(dir=options.work) as scratch:
        model, listed = options.work / options.model, Path(scratch, "images.json")

        def command(files):
            images = linked(files, Path(scratch, str(len(files))))
            return cpu_seconds(start(COMMAND_LINE, "predict", model, images))

        def recognizer(images, *allowed, environment=None):
            listed.write_text(json.dumps(images))
            return cpu_seconds(start(RECOGNIZER, model, listed, *allowed, environment=environment))

        def boxes(files):
            four = [[x, y, x + 250, y + 200] for x in (20, 350) for y in (40, 260)]
            return recognizer([{"image": str(path), "boxes": four} for path in files])

        def links(files):
            with closing(HttpsServer(Path(scratch))) as web:
                web.routes.update({f"/{path.name}": path.read_bytes() for path in files})
                urls = [web.url + route for route in web.routes]
                return recognizer(urls, web.url, environment=web.environment)

        report(options, "predict", command)
        report(options, "Recognizer", lambda files: recognizer([*map(str, files)]))
        report(options, "Recognizer, four boxes an image", boxes)
        report(options, "Recognizer, links", links)


def kafka(options):
    """The discoverer is suspended while a backlog builds up, so that it works flat out."""
    from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
    from kafka_broker import PARTITIONS, MockBroker

    files = list_images(options.work / "images")[: options.images]
    with ExitStack() as stack:
        state = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.work)), "state")
        broker = stack.enter_context(closing(MockBroker()))
        PARTITIONS.update(MORE_PARTITIONS)
        broker.create_topics()
        common = ("stream", options.work / options.model, "--kafka", broker.address, "--port", 0)
        roles = {"worker": (), "discoverer": ("--state", state)}
        worker, discoverer = processes = [
            start(COMMAND_LINE, *common, "--role", role, *more, environment=broker.environment)
            for role, more in roles.items()
        ]
        for process in processes:
            stack.callback(process.kill)
        servers = {"bootstrap.servers": broker.address}
        producer = Producer(servers | {"linger.ms": 50, "log_level": 0})
        # The second asks for offsets, which would wait behind the first one's fetches.
        settings = servers | {"group.id": "sptnet.discoverer", "enable.auto.commit": False}
        consumer, offsets = (stack.enter_context(closing(Consumer(settings))) for _ in range(2))
        results, observations = (
            [TopicPartition(f"sptnet.{name}", n, OFFSET_BEGINNING) for n in range(PARTITIONS[name])]
            for name in ("results", "observations")
        )
        consumer.assign(results)

        def answer(paths):
            waiting = set()

            def await_all_but(count):
                while len(waiting) > count:
                    assert worker.poll() is None, "The worker has stopped."
                    waiting.difference_update(m.key() for m in consumer.consume(500, 0.02))

            for path in paths:
                waiting.add(path.name.encode())
                producer.produce("sptnet.images", path.read_bytes(), path.name)
                if len(waiting) == IN_FLIGHT:
                    await_all_but(IN_FLIGHT * 3 // 4)
            producer.flush()
            await_all_but(0)

        def await_discoverer():
            ends = [offsets.get_watermark_offsets(each)[1] for each in observations]
            while [max(each.offset, 0) for each in offsets.committed(observations)] != ends:
                assert discoverer.poll() is None, "The discoverer has stopped."
                time.sleep(0.1)

        answer(files[:8])
        await_discoverer()
        spent = np.zeros((2, 2))
        with timing_bare_decodes(files) as bare:
            for paths in batched(files[8:], BACKLOG, strict=False):
                discoverer.suspend()
                spent[0] -= cpu_so_far(worker)
                answer(paths)
                spent[0] += cpu_so_far(worker)
                spent[1] -= cpu_so_far(discoverer)
                discoverer.resume()
                await_discoverer()
                spent[1] += cpu_so_far(discoverer)
        spent /= len(files) - 8
        for role, each in zip(roles, spent, strict=True):
            print_row(f"Kafka {role}", each, np.mean(bare))


def linked(files, folder):
    folder.mkdir()
    for path in files:
        (folder / path.name).hardlink_to(path)
    return folder


def start(program, *arguments, environment=None):
    command = [sys.executable, "-P", "-c", IN_BATCHES + program, *map(str, arguments)]
    environment = os.environ | (environment or {})
    with Path(os.devnull).open("w") as nowhere:
        return psutil.Popen(command, stdout=nowhere, env=environment)


def cpu_so_far(process):
    """Return the seconds of a process itself, and together with its children."""
    times = [each.cpu_times() for each in (process, *process.children(recursive=True))]
    return np.array([sum(times[0][:2]), sum(sum(each[:4]) for each in times)])


def cpu_seconds(process):
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # Its times can still be read.
    spent = cpu_so_far(process)
    assert process.wait() == 0
    return spent


@contextmanager
def timing_bare_decodes(files):
    """Yield a list that gets the seconds of a decode, twice a second, so that drift cancels."""
    times, ended = [], threading.Event()

    def sample():
        for paths in cycle(batched(files[:100], 5, strict=False)):
            for path in paths:
                data, started = path.read_bytes(), time.thread_time()
                image = Image.open(io.BytesIO(data))
                image.draft("RGB", (SIZE, SIZE))
                np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BICUBIC))
                if path != paths[0]:  # The first finds the caches cold.
                    times.append(time.thread_time() - started)
            if ended.wait(0.5):
                return

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield times
    finally:
        ended.set()
        thread.join()


def report(options, name, run):
    files = list_images(options.work / "images")[: options.images]
    with timing_bare_decodes(files) as bare:
        lone, whole = run(files[:1]), run(files)
    print_row(name, (whole - lone) / (len(files) - 1), np.mean(bare), f"{lone[1]:.1f} s")


def print_row(name, seconds, bare, lone=""):
    cells = [f"{each / bare:.3f} ({1e6 * each:.0f} µs)" for each in seconds]
    print(f"| {name} | {' | '.join(cells)} | {1e6 * bare:.0f} µs | {lone} |", flush=True)


def main():
    commands = {command.__name__: command for command in (prepare, folder, kafka, predict)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("work", type=Path)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--model", choices=("easy", "hard"), default="easy")
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--embeddings", type=Path, nargs="+")
    parser.add_argument("--extra", type=str.split, default=[], help="options for stream --folder")
    options = parser.parse_args()
    if options.command != "prepare":
        print("| | Own process | All processes | Bare decode | One image, from launch |")
        print("|---|---|---|---|---|")
    elif not (options.photos and options.embeddings):
        parser.error("prepare needs --photos and --embeddings")
    commands[options.command](options)


if __name__ == "__main__":
    main()
