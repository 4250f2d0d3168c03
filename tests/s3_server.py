"""An S3-protocol server on loopback: rclone, which serves a folder's subfolders as buckets."""

import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest


@contextmanager
def serve_s3(root, anonymous=False):
    """Yield the environment variables with which a client reaches it."""
    if not (rclone := shutil.which("rclone")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("rclone is not installed")
    root.mkdir(parents=True, exist_ok=True)
    keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "test-secret"}
    log = root.with_name(root.name + ".log")
    command = [rclone, "serve", "s3", root, "--addr=127.0.0.1:0", "--dir-cache-time=0s"]
    command += ["--config=", *([] if anonymous else ["--auth-key", ",".join(keys.values())])]
    with log.open("w") as output, subprocess.Popen(command, stderr=output, env={}) as server:
        try:
            deadline = time.monotonic() + 60
            while not (address := re.search(r"(http://127\.0\.0\.1:\d+)\D", log.read_text())):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)
            yield {
                "AWS_ENDPOINT_URL": address[1],
                "AWS_ENDPOINT_URL_S3": address[1],
                "AWS_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                **({} if anonymous else keys),
            }
        finally:
            server.kill()
