"""Writes this folder. Run it with sptnet 0.1.0 (d79b763) and that commit's tests/ on PYTHONPATH."""

import json
import shutil
import subprocess
import sys
import tempfile
from base64 import b64encode
from contextlib import closing
from os import environ
from pathlib import Path

import toy_world
from commands import eventually
from kafka_broker import MockBroker
from kafka_stream import KafkaStream, messages

HERE = Path(__file__).parent
# Small chunks, so that a small catalog has several.
CLI = """
import runpy
from sptnet.pipeline.kafka import catalog_log
catalog_log.CHUNK_BYTES = 3000
runpy.run_module("sptnet", run_name="__main__")
"""


def encode(data):
    return b64encode(data).decode()


toy_world.SIZE, toy_world.DIM = 4, 16
shutil.rmtree(HERE / "model", ignore_errors=True)
model = toy_world.write_model(HERE / "model", known=range(3))
with closing(MockBroker()) as broker, closing(KafkaStream(broker)) as stream:
    sent = [(*message, [("trace", b"\xff1")]) for message in messages([0, 1] + [10] * 10)]
    stream.send([*sent, (b"words", b"not a picture")])
    environment = environ | stream.environment | {"PYTHONPATH": environ["PYTHONPATH"]}
    command = [sys.executable, "-c", CLI, "stream", model.path, "--state", tempfile.mkdtemp()]
    with subprocess.Popen(command, env=environment) as process:
        try:
            eventually(lambda: stream.values("classes"), 40)
        finally:
            process.terminate()
    with (HERE / "messages.jsonl").open("w") as file:
        for topic in ("catalog", "observations", "results", "classes"):
            for record in stream.records(topic):
                headers = {name: encode(value) for name, value in record.headers}
                line = {"topic": topic, "key": record.key.decode(), "headers": headers}
                print(json.dumps(line | {"value": encode(record.value)}), file=file)
