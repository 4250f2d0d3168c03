"""Counters for each camera, with a bounded number of series."""

import time
from collections import OrderedDict

from prometheus_client import REGISTRY, CollectorRegistry, Counter

MAX_CAMERAS = 200
OTHERS = "(other)"
# Longer than the alert's window and baseline together.
IDLE_SECONDS = 7200


class CameraMetrics:
    """Past `MAX_CAMERAS`, a new camera replaces one that has been idle, or counts as `OTHERS`."""

    def __init__(self, registry: CollectorRegistry = REGISTRY) -> None:
        self._images = Counter(
            "sptnet_camera_images",
            "Images or boxes from a camera that were embedded",
            ["camera"],
            registry=registry,
        )
        self._novel = Counter(
            "sptnet_camera_novel_class_images",
            "Those that were novel, or of a class found lately that nobody has reviewed",
            ["camera"],
            registry=registry,
        )
        self._last_seen: OrderedDict[str, float] = OrderedDict()

    def count(self, camera: str, novel: bool) -> None:
        label = self._label(camera)
        self._images.labels(label).inc()
        self._novel.labels(label).inc(novel)

    def _label(self, camera: str) -> str:
        now = time.monotonic()
        if camera not in self._last_seen and len(self._last_seen) >= MAX_CAMERAS:
            idlest, seen = next(iter(self._last_seen.items()))
            if now - seen < IDLE_SECONDS:
                return OTHERS
            del self._last_seen[idlest]
            self._images.remove(idlest)
            self._novel.remove(idlest)
        self._last_seen[camera] = now
        self._last_seen.move_to_end(camera)
        return camera
