"""The metrics of the audit and of drift. They are renewed after a scrape, which never waits."""

import threading
import time
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sptnet.discovery.inputs import text_codes

from ..audit.intervals import Share
from ..audit.service import AuditService
from ..state.discoverer import Discoverer
from ..state.reader import read_state
from .drift import camera_drifts

# Renewing takes at most this share of a core.
_LOAD = 0.02
# Enough for an interval of about 10 points either way.
_RECENT_REPLIES = 100


class QualityMetrics(Collector):
    def __init__(self, discoverer: Discoverer, audit: AuditService) -> None:
        self._discoverer, self._audit = discoverer, audit
        self._renewing = threading.Lock()
        self._due = 0.0
        self._metrics: list[Metric] = []

    def collect(self) -> list[Metric]:
        return self._metrics

    def renew(self) -> None:
        if time.monotonic() < self._due or not self._renewing.acquire(blocking=False):
            return
        try:
            started = time.thread_time()
            self._metrics = [self._drift(), *self._audited()]
            self._due = time.monotonic() + (time.thread_time() - started) / _LOAD
        finally:
            self._renewing.release()

    def _drift(self) -> Metric:
        gauge = GaugeMetricFamily(
            "sptnet_drift_ratio",
            "How alike the latest pictures are in what earlier ones do not explain",
            labels=["camera"],
        )
        drifts = camera_drifts(self._discoverer.snapshot().samples)
        with read_state(self._discoverer.folder) as state:
            cameras = [*set(state.samples.cameras().values())]
        codes = text_codes(cameras, len(cameras), "cameras").tolist()
        for code, camera in [(0, ""), *zip(codes, cameras, strict=True)]:
            if code in drifts:
                gauge.add_metric([camera], drifts[code])
        return gauge

    def _audited(self) -> Iterator[Metric]:
        recent, earlier = self._audit.recent_and_earlier("arrival", _RECENT_REPLIES)
        replies = recent.accuracy.replies + earlier.accuracy.replies
        yield GaugeMetricFamily("sptnet_audit_replies", "Replies held", replies)
        accuracy = GaugeMetricFamily(
            "sptnet_audit_accuracy_ratio",
            "Share of images that were labelled right on arrival",
            labels=["period", "camera", "bound"],
        )
        _add(accuracy, ["recent", ""], recent.accuracy)
        _add(accuracy, ["earlier", ""], earlier.accuracy)
        for camera in recent.by_camera:
            _add(accuracy, ["recent", str(camera.name)], camera)
        yield accuracy
        passed = GaugeMetricFamily(
            "sptnet_audit_new_passed_as_known_ratio",
            "Share of recent new things that got the name of another class",
            labels=["bound"],
        )
        _add(passed, [], recent.new_passed_as_known)
        yield passed


def _add(gauge: GaugeMetricFamily, labels: list[str], share: Share) -> None:
    for bound in ("low", "estimate", "high"):
        if (value := getattr(share, bound)) is not None:
            gauge.add_metric([*labels, bound], value)
