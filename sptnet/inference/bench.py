"""Throughput, latency and time per stage, on a user's own images and machine."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import batched, cycle, takewhile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from sptnet.formats.cpus import usable_cpus
from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.images import open_encoded
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.decoders import Task
from sptnet.inference.embedder import Embedder
from sptnet.inference.jobs import Embedded, Job
from sptnet.inference.recognizer import starting_catalog
from sptnet.inference.results import Answer, answer

_MAX_IMAGES = 256
_MAX_BYTES = 2**28
_BATCH_SIZE = 32

type _Answering = Callable[[Sequence[Embedded]], list[Answer]]


@dataclass(frozen=True)
class Measurements:
    provider: str
    cpus: int
    images: int
    images_per_second: float
    half_load_ms: dict[str, float]  # Latency percentiles, from arrival to answer.
    stage_ms: dict[str, float]  # Medians, one image at a time.


def measure(
    model: ModelFolder,
    files: Sequence[Path],
    seconds: float,
    make_embedder: Callable[..., Embedder],
) -> Measurements:
    """Spend `seconds` at full load, and as long at half load. Repeats are embedded anew."""
    stages: dict[str, list[float]] = defaultdict(list)
    answers = partial(answer, catalog=starting_catalog(model), model=model.id)
    with (
        threadpool_limits(1),
        make_embedder(
            answer_repeats=False, observe=lambda stage, _, took: stages[stage].append(took)
        ) as embedder,
    ):
        encoded = list(_sample(files))
        embedded = zip(encoded, embedder.embed(encoded), strict=True)
        images = [image for image, outcome in embedded if outcome.reason is None]
        if not images:
            raise UserError("None of the files that were tried is a readable image.")
        stages.clear()
        for image in images[:32]:
            (outcome,) = embedder.embed([image])
            started = time.perf_counter()
            answers([outcome])
            stages["assign"].append(time.perf_counter() - started)
        stage_ms = {stage: 1000 * float(np.median(times)) for stage, times in stages.items()}
        rate = _throughput(embedder, answers, images, seconds)
        latencies = _latencies(embedder, answers, images, seconds, rate / 2)
    percentiles = {f"p{share}": 1000 * float(np.percentile(latencies, share)) for share in (50, 99)}
    return Measurements(embedder.provider, usable_cpus(), len(images), rate, percentiles, stage_ms)


def _sample(files: Sequence[Path]) -> Iterator[bytes]:
    """Read a random sample into memory, so that the disk plays no part in the timings."""
    free_bytes = _MAX_BYTES
    for row in np.random.default_rng(0).permutation(len(files))[:_MAX_IMAGES].tolist():
        try:
            with open_encoded(files[row]) as file:
                content = file.read()
        except BadImageError:
            continue
        yield content
        if (free_bytes := free_bytes - len(content)) < 0:
            return


def _throughput(
    embedder: Embedder,
    answers: _Answering,
    images: list[bytes],
    seconds: float,
) -> float:
    started = time.perf_counter()
    supply = takewhile(lambda _: time.perf_counter() < started + seconds, cycle(images))
    count = sum(
        len(answers(batch)) for batch in batched(embedder.embed(supply), _BATCH_SIZE, strict=False)
    )
    return count / (time.perf_counter() - started)


def _latencies(
    embedder: Embedder,
    answers: _Answering,
    images: list[bytes],
    seconds: float,
    rate: float,
) -> list[float]:
    """Poisson arrivals. Latency counts from the scheduled time, even if submission is late."""

    def finish(job: Job, due: float) -> float:
        answers(job.result())
        return time.perf_counter() - due

    gaps = np.random.default_rng(0).exponential(1 / rate, max(1, round(seconds * rate)))
    latencies = []
    with ThreadPoolExecutor(1) as answering:
        for due, image in zip(time.perf_counter() + gaps.cumsum(), cycle(images)):
            time.sleep(max(0, due - time.perf_counter()))
            (job,) = embedder.start([Job(Task(image))])
            latencies.append(answering.submit(finish, job, due))
    return [wait.result() for wait in latencies]
