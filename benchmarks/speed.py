"""Images per second from encoded bytes to answer: sptnet's interfaces, beside the peers.

    python benchmarks/speed.py MODEL IMAGES WORK [--parts peers interfaces photos latency]

MODEL is exported from a run of the default backbone, and IMAGES is a folder of distinct
images. WORK keeps the peers' converted networks. Run it on an idle machine.
"""

import argparse
import io
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import speed_kafka
from PIL import Image
from speed_peers import FP32, ROUNDED, Peers

from sptnet import Recognizer
from sptnet.formats.files import list_images
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.recognizer import starting_catalog
from sptnet.inference.session import relative_errors

PROGRAM = Path(sys.executable).with_name("sptnet-cli")
PARTS = ("peers", "interfaces", "photos", "latency")
PHOTOS = 600


def peer_rates(peers, names, files, catalog, draft=False):
    """Loading and warming up are not timed, and a peer neither stores nor discovers anything."""
    images, rates, exact = [path.read_bytes() for path in files], {}, None
    for name in names:
        network = peers.network(name)
        peers.embed(network, images[:6], draft)
        started = time.perf_counter()
        embeddings = peers.embed(network, images, draft)
        catalog.assign(np.pad(embeddings, ((0, 0), (0, catalog.dim - embeddings.shape[1]))))
        rates[name + (", reduced decoding" if draft else "")] = len(images) / since(started)
        if name in FP32:
            exact = embeddings if exact is None else exact
            assert relative_errors(embeddings, exact).max() < 1e-4
    return rates


def command_rate(count, *arguments):
    """Time a command from its first line of results to its exit."""
    launched = time.perf_counter()
    with subprocess.Popen(
        [PROGRAM, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        process.stdout.readline()
        started = time.perf_counter()
        lines = 1 + process.stdout.read().count(b"\n")
    assert process.returncode == 0 and lines >= count
    # The first results come as a batch, which was embedded before the clock started.
    return (count - 32) / since(started), count / since(launched)


def stream_rates(model, folder):
    with tempfile.TemporaryDirectory() as state:
        arguments = ("stream", model.path, "--folder", folder, "--state", state)
        running, whole = command_rate(len(list_images(folder)), *arguments)
    return {"stream --folder": running, "stream --folder, start-up included": whole}


def other_interface_rates(model, files):
    predict, _ = command_rate(len(files), "predict", model.path, *files)
    recognizer, images = Recognizer.load(model.path), [path.read_bytes() for path in files]
    started = time.perf_counter()
    recognizer.predict(images)
    rates = {"predict": predict, "Recognizer": len(images) / since(started)}
    return rates | {"stream --kafka": speed_kafka.full_load(model, images, "all").rate}


def write_photos(files, folder):
    """Enlarge images to 12 megapixels, with a sensor's noise so that they weigh what photos do."""
    noise = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.int16)
    folder.mkdir()
    for number, path in enumerate(files[:12]):
        large = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000)))
        encoded = io.BytesIO()
        Image.fromarray((large + noise).clip(0, 255).astype(np.uint8)).save(
            encoded, "JPEG", quality=92
        )
        for copy in range(number, PHOTOS, 12):  # A trailer gives each copy its own hash.
            (folder / f"{copy:03}.jpg").write_bytes(encoded.getvalue() + b"%d" % copy)
    return list_images(folder)


def start_up_seconds(*arguments):
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run([PROGRAM, *arguments], capture_output=True, check=True)
        seconds.append(since(started))
    return np.median(seconds)


def since(started):
    return time.perf_counter() - started


def show(title, rates):
    fp32 = max((rates[name] for name in FP32 if name in rates), default=np.nan)
    print(f"\n| {title} | Images/s | Times the fastest fp32 peer |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.1f} | {rate / fp32:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "images", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peers", nargs="+", choices=FP32 + ROUNDED, default=FP32 + ROUNDED)
    options = parser.parse_args()
    model, files = ModelFolder.open(options.model), list_images(options.images)
    peers, catalog = Peers(options.work / "peers", files), starting_catalog(model)
    print(f"{model.about['variant']}, {len(files)} images")

    rates = {}
    if "peers" in options.parts:
        rates |= peer_rates(peers, options.peers, files[:120], catalog)
        rates |= stream_rates(model, options.images)
    if "interfaces" in options.parts:
        rates |= other_interface_rates(model, files[:1500])
    show("Images as given", rates)

    if "photos" in options.parts:
        shutil.rmtree(folder := options.work / "photos", ignore_errors=True)
        photos, fastest = write_photos(files, folder), ("OpenVINO fp32", "OpenVINO INT8")
        rates = peer_rates(peers, fastest, photos[:48], catalog)
        rates |= peer_rates(peers, fastest, photos[:96], catalog, draft=True)
        show(f"12 MP, {photos[0].stat().st_size / 1e6:.1f} MB", rates | stream_rates(model, folder))
        shutil.rmtree(folder)

    if "latency" in options.parts:
        images = [path.read_bytes() for path in files[:1500]]
        worker = speed_kafka.full_load(model, images[:600], "worker")
        print(f"\nA worker: {worker.rate:.1f} images/s in {worker.megabytes:.0f} MB")
        half = speed_kafka.paced(model, images, worker.rate / 2)
        p50, p99 = 1000 * np.percentile(half.waits, (50, 99))
        print(
            f"Both roles at {half.rate:.1f} images/s, through {half.rediscoveries:.0f} "
            f"re-discoveries: p50 {p50:.0f} ms, p99 {p99:.0f} ms, {half.megabytes:.0f} MB"
        )
        print(f"--help: {start_up_seconds('--help'):.2f} s")
        print(f"predict, one image: {start_up_seconds('predict', model.path, files[0]):.2f} s")


if __name__ == "__main__":
    main()
