"""The CPU time and peak memory of what reads or changes a state, on small and large inputs.

    python benchmarks/interfaces.py ledger WORK [--rows 2000 2000000] [--only labels parquet]
    python benchmarks/interfaces.py api WORK [--rows 2000 2000000]
    python benchmarks/interfaces.py models WORK [--images 200 2000]

ledger: labels, the exports, their import and evaluate, beside a bare copy of the ledger to CSV.
api: each request's time, client included.
models: dataset, switch and retrain, by the number of streamed images.

The networks are the tests' tiny ones, so the times are what sptnet adds to a network's. Beyond
2,000 rows, a ledger is filled with copies under new ids. WORK keeps the states for the next call.
"""

import argparse
import csv
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from sptnet.discovery.catalog import Catalog
from sptnet.formats.model_folder import ModelFolder
from sptnet.formats.state_folder import DATABASE, current_catalog

sys.path.append(str(Path(__file__).parents[1] / "tests"))

STREAMED, CORRECTED = 2000, 500
BARE_COPY = """
import csv, sqlite3, sys
columns = "id, class_id, confidence, novelty, revision, reason, camera, scene, time, box, by_person"
with open(sys.stdout.fileno(), "w", newline="") as out:
    csv.writer(out).writerows(sqlite3.connect(sys.argv[1]).execute(f"SELECT {columns} FROM ledger"))
"""
# A child's peak memory starts at its parent's, so a small process stands in between.
MEASURE = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


def python(*arguments, name=None):
    command = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    if name:
        seconds, megabytes = map(float, done.stdout.split())
        print(f"  {name:28}{seconds:7.1f} s{megabytes:7.0f} MB", flush=True)


def cli(*arguments, name=None):
    python("-m", "sptnet", *arguments, name=name)


def fresh(path):
    shutil.rmtree(path, ignore_errors=True)
    return path


def toy_state(work, rows):
    import toy_world

    small, state = work / "streamed", work / f"state-{rows}"
    if not small.exists():
        toy_world.write_model(fresh(work / "model"))
        toy_world.write_pictures(work / "images", toy_world.arrivals(STREAMED))
        cli("stream", work / "model", "--state", small, "--folder", work / "images")
    if not state.exists():
        partial = shutil.copytree(small, fresh(work / "partial"))
        with closing(sqlite3.connect(partial / DATABASE)) as db, db:
            copies = f"SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n + 1 < {rows // STREAMED}"
            for table in ("ledger", "files") if rows > STREAMED else ():
                names = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
                renamed = {name: f"printf('%04d/', n) || {name}" for name in ("id", "name")}
                renamed |= {"key": "NULL", "offset": f"offset + n * {STREAMED}"}
                values = ", ".join(renamed.get(name, name) for name in names)
                db.execute(
                    f"WITH copies(n) AS ({copies}), first AS MATERIALIZED (SELECT * FROM {table}) "
                    f"INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN first"
                )
        partial.rename(state)
    return state


def correct_some(exported, corrected):
    import pyarrow as pa
    import pyarrow.parquet as pq

    source = pq.ParquetFile(exported)
    with pq.ParquetWriter(corrected, source.schema_arrow) as writer:
        for batch in source.iter_batches():
            confirmed = pa.array(batch["key"].to_numpy() <= CORRECTED)
            writer.write_batch(
                batch.drop_columns("confirmed").append_column("confirmed", confirmed)
            )


def ledger(options):
    work = options.work
    for rows in options.rows:
        state, out = toy_state(work, rows), work / "exported"
        print(f"{rows:,} rows")
        wanted = options.only.__contains__
        if wanted("labels"):
            python("-c", BARE_COPY, state / DATABASE, name="bare copy to CSV")
            cli("labels", "--state", state, name="labels")
        if wanted("json"):
            cli("labels", "--state", state, "--json", name="labels --json")
        for form in filter(wanted, ("fiftyone", "label-studio", "parquet")):
            arguments = ("--state", state, "--out", fresh(out), "--format", form)
            cli("export-labels", *arguments, name=f"export-labels, {form}")
        if wanted("parquet"):
            correct_some(out / "labels.parquet", out / "corrected")
            cli("import-labels", out / "corrected", "--state", state, name=f"import {CORRECTED}")
            cli("classes", "undo", "--state", state, name="undo that")
        if wanted("evaluate"):
            with (work / "truth.csv").open("w", newline="") as file:
                truth = ((f"{n:06}.png", f"class-{n % 8}") for n in range(STREAMED))
                csv.writer(file).writerows([("id", "label"), *truth])
            cli("evaluate", state, work / "truth.csv", name=f"evaluate {STREAMED:,} labels")


def api(options):
    import toy_world

    from sptnet.pipeline.service import reviewing
    from sptnet.pipeline.settings import StreamSettings
    from sptnet.pipeline.web.client import Client

    picture = toy_world.picture(0, 0)
    requests = {
        "overview": lambda client: client.get("/overview"),
        "list the classes": lambda client: client.get("/classes"),
        "describe a class": lambda client: client.get("/classes/1"),
        "a class's images": lambda client: client.get("/classes/1/images"),
        "find an id": lambda client: client.get("/images", id="000007.png"),
        "predict": lambda client: client.upload("/predict", picture),
        "similar": lambda client: client.upload("/similar", picture),
        "merge, and undo": lambda client: (
            client.post("/classes/3/merge", into=1),
            client.post("/undo"),
        ),
    }
    for rows in options.rows:
        state = toy_state(options.work, rows)
        print(f"{rows:,} rows")
        model = ModelFolder.open(options.work / "model")
        with reviewing(model, state, StreamSettings(port=0)) as endpoint:
            client = Client(endpoint)
            for name, request in requests.items():
                times = []
                for _ in range(3):
                    started = time.process_time()
                    request(client)
                    times.append(time.process_time() - started)
                print(f"  {name:28}{1000 * sorted(times)[1]:7.1f} ms", flush=True)


def models(options):
    from tiny_backbone import backbone_flags, draw_classes

    work = options.work
    first = work / "first"
    if not first.exists():
        labelled = draw_classes(fresh(work / "labelled"), count=25)
        cli("train", labelled, "--out", work / "run", "--preset", "frozen", *backbone_flags(work))
        cli("export", work / "run", "--out", first, "--exact")
    for count in options.images:
        print(f"{count:,} streamed images")
        images = draw_classes(fresh(work / "drawn"), [0, 1, 2, 6], count // 4, seed=1)
        state, second = ("--state", fresh(work / "stored")), fresh(work / "second")
        cli("stream", first, *state, "--folder", images, name="stream")
        for info in Catalog.from_bytes(current_catalog(state[1])).classes:
            if not info.known:
                cli("classes", "rename", info.name, f"found {info.id}", *state)
        cli("dataset", *state, "--out", fresh(work / "dataset"), name="dataset")
        settings = ("--preset", "frozen", "--exact", "--cache-gigabytes", 0)
        cli("retrain", first, *state, "--out", second, *settings, name="retrain, frozen")
        cli("switch", first, *state, "--to", second / "model", name="switch")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ["labels", "json", "fiftyone", "label-studio", "parquet", "evaluate"]
    parser.add_argument("what", choices=["ledger", "api", "models"])
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[STREAMED, 2_000_000])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--images", type=int, nargs="+", default=[200, 2000])
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    os.environ["OMP_NUM_THREADS"] = "1"
    {"ledger": ledger, "api": api, "models": models}[options.what](options)


if __name__ == "__main__":
    main()
