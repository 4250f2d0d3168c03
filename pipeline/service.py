"""Running the roles, a transport and the HTTP server in one process."""

import gc
import math
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from threadpoolctl import threadpool_limits

from sptnet.formats.errors import UserError
from sptnet.formats.listing import PATIENCE_SECONDS, ContextOptions, Describer, Place, own_prefixes
from sptnet.formats.model_folder import ModelFolder

from .allocator import reuse_freed_memory
from .monitoring.health import LoopHealth
from .settings import Role, StreamSettings
from .web.endpoint import Endpoint, withdraw_address
from .worker import Worker

# A folder run loads no Kafka client or web server.
if TYPE_CHECKING:
    from .kafka.cluster import Cluster
    from .state.discoverer import Discoverer

Loop = Callable[[threading.Event, LoopHealth], None]


def stream_folder(
    model: ModelFolder,
    state: Path,
    folder: Place,
    options: ContextOptions,
    watch: bool,
    settings: StreamSettings,
    results: TextIO,
    stop: threading.Event,
) -> None:
    from .folder.stream import FolderStream

    if isinstance(folder, Path) and not folder.is_dir():
        raise UserError(f"{folder} is not a folder.")
    if isinstance(folder, Path) and state.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"The state folder must lie outside {folder}, or it would be read too.")
    describer = Describer(options)
    settings = replace(settings, allow_links=(*settings.allow_links, *own_prefixes([folder])))
    with ExitStack() as stack:
        worker = _open_worker(stack, model, settings, stop, math.inf if watch else PATIENCE_SECONDS)
        discoverer = _open_discoverer(stack, model, state, settings, worker)
        loop = FolderStream(folder, describer, watch, worker, discoverer, results).run
        _run({Role.ALL: loop}, discoverer, settings, watch or settings.port is not None, stop)


def stream_kafka(
    model: ModelFolder,
    state: Path | None,
    cluster: Cluster,
    role: Role,
    take_over: bool,
    settings: StreamSettings,
    stop: threading.Event,
) -> None:
    from .kafka.cluster import TOPICS
    from .kafka.worker_loop import WorkerLoop

    loops: dict[str, Loop] = {}
    with ExitStack() as stack, cluster.explaining():
        if role != Role.WORKER and state is None:
            raise UserError("--state is needed, unless the role is worker.")
        worker = discoverer = None
        if role != Role.DISCOVERER:
            worker = _open_worker(stack, model, settings, stop, math.inf)
            loops[Role.WORKER] = WorkerLoop(cluster, worker).run
        if role != Role.WORKER and state is not None:
            from .kafka.discoverer_loop import DiscovererLoop

            discoverer = _open_discoverer(stack, model, state, settings, worker)
            loops[Role.DISCOVERER] = DiscovererLoop(cluster, discoverer, take_over).run
        cluster.ensure_topics(*TOPICS)
        _run(loops, discoverer, settings, True, stop)


@contextmanager
def reviewing(model: ModelFolder, state: Path, settings: StreamSettings) -> Iterator[Endpoint]:
    """Serve the review page and the API on a stopped stream's state."""
    from .state.discoverer import Discoverer
    from .state.reader import read_state

    with read_state(state) as reader:
        settings = replace(settings, **reader.get("settings", {}))
    with (
        closing(Discoverer(state, model, settings)) as discoverer,
        _serving([], discoverer, settings) as endpoint,
    ):
        yield endpoint


def stop_on_signals() -> threading.Event:
    """The first SIGINT or SIGTERM asks the stream to drain. A second one ends it at once."""
    stop = threading.Event()

    def request_stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, request_stop)
    return stop


def _open_worker(
    stack: ExitStack,
    model: ModelFolder,
    settings: StreamSettings,
    stop: threading.Event,
    patience: float,
) -> Worker:
    worker = stack.enter_context(closing(Worker(model, settings, patience)))

    def stop_fetching() -> None:
        stop.wait()
        worker.stop_fetching()

    # Draining must not wait for a server that is down. Such messages are read again next time.
    threading.Thread(target=stop_fetching, daemon=True).start()
    return worker


def _open_discoverer(
    stack: ExitStack,
    model: ModelFolder,
    state: Path,
    settings: StreamSettings,
    worker: Worker | None,
) -> Discoverer:
    from .state.discoverer import Discoverer

    embedder = worker.embedder if worker else None
    discoverer = stack.enter_context(closing(Discoverer(state, model, settings, embedder)))
    discoverer.verify()
    withdraw_address(state)  # A process that was killed has left its own.
    # For the commands that open the state while it is stopped.
    discoverer.set_meta(settings=settings.remembered, model_path=str(model.path.resolve()))
    return discoverer


def _serving(
    loops_health: Sequence[LoopHealth], discoverer: Discoverer | None, settings: StreamSettings
) -> AbstractContextManager[Endpoint]:
    from .web.server import serving

    return serving(loops_health, discoverer, settings)


def _run(
    loops: Mapping[str, Loop],
    discoverer: Discoverer | None,
    settings: StreamSettings,
    serve: bool,
    stop: threading.Event,
) -> None:
    """Run each loop in a thread. When one fails, the others drain and its error is raised."""
    loops_health = [LoopHealth(role) for role in loops]
    with ExitStack() as stack:
        if serve:
            stack.enter_context(_serving(loops_health, discoverer, settings))
        if list(loops) != [Role.DISCOVERER]:
            # The network has all the cores, and idle BLAS threads would spin on them.
            stack.enter_context(threadpool_limits(1))
        reuse_freed_memory()
        # Walking the imported modules' objects would stop every thread for a tenth of a second.
        gc.freeze()
        threads = stack.enter_context(ThreadPoolExecutor(len(loops)))
        running = [threads.submit(loops[health.role], stop, health) for health in loops_health]
        while not (ended := wait(running, 0.5, "FIRST_COMPLETED").done):
            pass  # A wait without a timeout cannot be interrupted on every system.
        if len(ended) < len(running):
            stop.set()
        for loop in (*ended, *running):
            loop.result()
