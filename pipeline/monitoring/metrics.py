"""Prometheus metrics. The only label from users' data is `camera`, whose values are capped."""

from functools import cache
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from sptnet.discovery.events import EventKind
from sptnet.inference.results import Status

from .cameras import CameraMetrics

disable_created_metrics()

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)

STAGE_SECONDS = Histogram(
    "sptnet_stage_seconds", "Time that a stage took for one batch", ["stage"], buckets=_SECONDS
)
# increase() misses what a counter gains before its first scrape, so rules ask for a process's age.
STARTED = Gauge("sptnet_start_timestamp_seconds", "When this process started")
STARTED.set_to_current_time()
CATALOG_VERSION = Gauge("sptnet_catalog_version", "Version of the catalog in use", ["role"])
LAST_PROGRESS = Gauge(
    "sptnet_last_progress_timestamp_seconds",
    "When the loop last finished work, or found none",
    ["role"],
)
BROKER_REACHABLE = Gauge("sptnet_broker_reachable", "1 while Kafka answers", ["role"])
CONSUMER_LAG = Gauge(
    "sptnet_consumer_lag_messages", "Messages that wait in this process's partitions", ["role"]
)
DEAD_LETTERS = Counter("sptnet_dead_letters", "Dead letters written")
LOST_MESSAGES = Counter(
    "sptnet_lost_messages", "Messages that Kafka deleted before they were read", ["role"]
)


class WorkerMetrics:
    def __init__(self) -> None:
        self.images = _counter(
            "sptnet_images", "Images or boxes answered", "status", get_args(Status)
        )
        self.novel_class_images = Counter(
            "sptnet_novel_class_images",
            "Images that were novel, or of a class found lately that nobody has reviewed",
        )
        self.cameras = CameraMetrics()
        self.novelty = Histogram(
            "sptnet_novelty", "Novelty of the images", buckets=(0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 1)
        )
        self.batch_size = Histogram(
            "sptnet_batch_size_images",
            "Images in one run of the network",
            buckets=(1, 2, 4, 8, 16, 32, 64, 128, 256),
        )
        self.provider = Gauge("sptnet_provider_info", "ONNX Runtime's provider", ["provider"])

    def observe_stage(self, stage: str, images: int, seconds: float) -> None:
        STAGE_SECONDS.labels(stage).observe(seconds)
        if stage == "embed":
            self.batch_size.observe(images)


class DiscovererMetrics:
    def __init__(self) -> None:
        self.vectors = Gauge("sptnet_memory_vectors", "Vectors held for re-discovery and review")
        self.novel_buffer = Gauge("sptnet_novel_buffer_images", "Novel images that await a class")
        self.novel_evicted = Counter(
            "sptnet_novel_evicted_images", "Images that left the memory while still novel"
        )
        self.classes = Gauge("sptnet_classes", "Live classes", ["status"])
        self.class_events = _counter(
            "sptnet_class_events", "Changes to the classes", "kind", get_args(EventKind)
        )
        self.revisions = Counter("sptnet_revisions", "Answers revised")
        self.rediscoveries = _counter(
            "sptnet_rediscoveries", "Re-discovery runs", "outcome", ("success", "failure")
        )
        self.class_mix_shift = Gauge(
            "sptnet_class_mix_shift_ratio",
            "Share of the latest images whose class the earlier mix does not account for",
        )


# A role's metrics appear only in processes that play it, so that no other reports zeros.
worker_metrics = cache(WorkerMetrics)
discoverer_metrics = cache(DiscovererMetrics)


@cache
def skipped_folders() -> Gauge:
    return Gauge("sptnet_skipped_folders", "Unreadable subfolders and link loops in the last scan")


def _counter(name: str, description: str, label: str, values: tuple[str, ...]) -> Counter:
    """Start each series at zero, or Prometheus would miss its first increase."""
    counter = Counter(name, description, [label])
    for value in values:
        counter.labels(value)
    return counter
