"""Re-discovery in a child process, so that it holds neither the stream's lock nor its cores."""

import json
import logging
import os
import threading
from contextlib import suppress
from dataclasses import asdict

import numpy as np

from sptnet.discovery.catalog import Catalog
from sptnet.discovery.events import ClassEvent
from sptnet.discovery.outcome import Rediscovery
from sptnet.discovery.packing import pack, unpack
from sptnet.discovery.samples import Samples
from sptnet.discovery.search import use_faiss
from sptnet.inference.children import Child, Pipe

log = logging.getLogger(__name__)

# Beside busy processes it gets a quarter of a core. At the lowest priority it would starve.
_NICENESS = 5


class RediscoveryProcess:
    """One thread at a time may call `run`. With `gpu`, FAISS uses one if it finds one."""

    def __init__(self, gpu: bool, low_priority: bool) -> None:
        self._gpu = gpu
        self._child = Child(_serve, [low_priority], pipes=2)
        self._running = threading.Lock()
        self._closed = False

    def run(self, catalog: Catalog, samples: Samples) -> Rediscovery:
        with self._running:
            if (reply := self._request(catalog, samples)) is None:
                if self._gpu and not self._closed:
                    log.warning(
                        "Re-discovery failed. It is tried again, and uses no GPU from now on."
                    )
                self._gpu = False
                reply = self._request(catalog, samples)
        if reply is None:
            raise RuntimeError("The re-discovery process failed, or was killed for lack of memory.")
        arrays, fields = unpack("rediscovery", reply)
        events = [ClassEvent(**event) for event in fields["events"]]
        found = Catalog.from_bytes(arrays["catalog"].tobytes())
        return Rediscovery(found, arrays["class_ids"], events, arrays["weights"])

    def close(self) -> None:
        """End a run that is under way."""
        self._closed = True
        while not self._running.acquire(timeout=0.05):
            self._child.kill()
        self._child.close()
        self._running.release()

    def _request(self, catalog: Catalog, samples: Samples) -> bytes | None:
        if self._closed:
            return None
        pipe, _ = self._child.ready()
        try:
            for part in (json.dumps(self._gpu).encode(), catalog.to_bytes(), samples.to_bytes()):
                pipe.send(part)
            return pipe.receive()
        except EOFError, OSError:
            if not self._closed:
                self._child.restart()
            return None


def _serve(pipe: Pipe, lifeline: Pipe, low_priority: bool) -> None:
    from sptnet.discovery.rediscover import rediscover  # The parent need not load SciPy.

    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    if low_priority:
        os.nice(_NICENESS)
    while True:
        use_faiss(gpu=json.loads(pipe.receive()))
        found = rediscover(Catalog.from_bytes(pipe.receive()), Samples.from_bytes(pipe.receive()))
        catalog = np.frombuffer(found.catalog.to_bytes(), np.uint8)
        arrays = {"catalog": catalog, "class_ids": found.class_ids, "weights": found.weights}
        pipe.send(pack("rediscovery", arrays, {"events": [*map(asdict, found.events)]}))


def _exit_with_parent(lifeline: Pipe) -> None:
    with suppress(EOFError, OSError):
        lifeline.receive()
    os._exit(0)
