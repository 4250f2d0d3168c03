"""Faults for the processes that tests start. Python imports this if it is on PYTHONPATH."""

import os
import signal
import time
from pathlib import Path

if os.environ.get("FAULTY_DECODER"):
    from sptnet.inference import decoders

    def read_picture(source, size, read=decoders.read_picture):
        if source == b"crash":
            signal.raise_signal(signal.SIGKILL)
        while source == b"hang":
            time.sleep(1)
        return read(source, size)

    decoders.read_picture = read_picture
    decoders.TIME_LIMIT_SECONDS = 1

if gate := os.environ.get("REDISCOVERY_WAITS_FOR"):
    from sptnet.pipeline import rediscoverer

    def rediscover(*arguments, run=rediscoverer.rediscover, **options):
        while not Path(gate).exists():
            time.sleep(0.05)
        return run(*arguments, **options)

    rediscoverer.rediscover = rediscover
