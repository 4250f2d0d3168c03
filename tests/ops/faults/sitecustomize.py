"""Faults for the processes that tests start. Python imports this if it is on PYTHONPATH."""

import os
import signal
import time
from pathlib import Path

if os.environ.get("FAULTY_DECODER"):
    from sptnet.inference import decoders, isolation

    def read_frame(source, *arguments, read=decoders.read_frame):
        if source == b"crash":
            signal.raise_signal(signal.SIGKILL)
        while source == b"hang":
            time.sleep(1)
        return read(source, *arguments)

    decoders.read_frame = read_frame
    isolation.TIME_LIMIT_SECONDS = 1

if gate := os.environ.get("REDISCOVERY_WAITS_FOR"):
    from sptnet.discovery import rediscover as module

    def rediscover(*arguments, run=module.rediscover, **options):
        while not Path(gate).exists():
            time.sleep(0.05)
        return run(*arguments, **options)

    module.rediscover = rediscover
