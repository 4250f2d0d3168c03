import io
import json
import re
import subprocess
import time
from contextlib import closing

import numpy as np
import pytest
import toy_world
import yaml
from alert_run import ALERTMANAGER, ROOT, LocalStack, calm_then_burst
from commands import eventually
from kafka_broker import start_broker
from kafka_stream import KafkaStream, messages
from PIL import Image, ImageFilter
from prometheus_client import CollectorRegistry

from sptnet.discovery.samples import Samples
from sptnet.formats.context import Context
from sptnet.pipeline.monitoring import cameras
from sptnet.pipeline.monitoring.class_mix import BASELINE, RECENT, mix_shift
from sptnet.pipeline.monitoring.drift import camera_drifts
from sptnet.pipeline.web.client import Client
from sptnet.pipeline.web.endpoint import Endpoint

PROMETHEUS = ROOT / "ops/prometheus"
RULES = [
    rule
    for group in yaml.safe_load((PROMETHEUS / "rules.yml").read_text())["groups"]
    for rule in group["rules"]
]


@pytest.fixture(scope="module")
def after_burst(program, model, tmp_path_factory):
    """Compose's services after a calm and a burst, with Prometheus's clock ten times as fast."""
    program("prometheus"), program(*ALERTMANAGER)
    folder, chance = tmp_path_factory.mktemp("stack"), np.random.default_rng(0)
    toy_world.write_pictures(folder / "calm", chance.choice(toy_world.KNOWN, 400).tolist())
    toy_world.write_pictures(folder / "burst", chance.choice([0, 1, 10, 11], 1500).tolist(), 400)
    with (
        closing(start_broker()) as broker,
        LocalStack(folder, model.path, KafkaStream(broker), speed=10) as stack,
    ):
        stack.start(workers=1)
        yield stack, calm_then_burst(stack, folder / "calm", folder / "burst", rate=40)


def test_a_burst_reaches_alertmanager_though_rediscovery_absorbs_it(after_burst):
    stack, (early, seconds) = after_burst
    assert not early and seconds is not None, [service.log for service in stack.services]
    eventually(lambda: "NewClassFound" in stack.alerts())
    eventually(lambda: stack.services[0].metric("sptnet_images_total", status="discovered"))
    assert not stack.query('ALERTS{severity="critical", alertstate="firing"}')


@pytest.fixture(scope="module")
def after_audit(after_burst):
    """A person has taken the calm's pictures for new things, and the burst's for class 5."""
    stack, _ = after_burst
    api = Client(Endpoint(stack.services[-1].url))
    for _ in range(60):
        key = api.get("/audit/question")["key"]
        api.post(f"/audit/{key}/reply", truth="new" if key <= 400 else 5)
    eventually(lambda: stack.graph("sptnet_audit_replies == 60"))
    return stack


def test_an_audit_that_contradicts_the_labels_reaches_alertmanager(after_audit):
    eventually(lambda: {"AccuracyLow", "NewThingsPassAsKnown"} <= after_audit.alerts())


def blurred(picture):
    encoded = io.BytesIO()
    Image.open(io.BytesIO(picture)).filter(ImageFilter.GaussianBlur(3)).save(encoded, "PNG")
    return encoded.getvalue()


def test_daily_batches_raise_nothing_until_a_new_class_or_a_blurred_camera(
    program, model, kafka, tmp_path
):
    """Half a day takes 5 s. The hour before a batch is empty, so short windows are blind."""
    program("prometheus"), program(*ALERTMANAGER)
    durations, sent = {"12h": 5, "1h": 0.1, "10m": 2, "2m": 0.5}, []

    def day(numbers, camera, change=bytes):
        headers = Context(camera).to_headers()
        kafka.send([(key, change(data), headers) for key, data in messages(numbers, len(sent))])
        sent.extend(numbers)
        eventually(lambda: stack.query(f"sum(sptnet_images_total) == {len(sent)}"))

    def fired(name):
        series = stack.graph(f'ALERTS{{alertname="{name}", alertstate="firing"}}')
        return {each["metric"].get("camera") for each in series}

    with LocalStack(tmp_path, model.path, kafka, 20, durations) as stack:
        stack.start(workers=1)
        for _ in range(2):
            day([*toy_world.KNOWN] * 20, "gate")
            time.sleep(durations["12h"] + 1)
        eventually(lambda: stack.graph('sptnet_drift_ratio{camera="gate"}'))
        assert stack.graph('sptnet:images:baseline{window="batch"} >= 50')
        assert not stack.graph('ALERTS{severity="warning", alertstate="firing"}')
        day([*toy_world.KNOWN, 10, 10] * 15, "yard")
        eventually(lambda: fired("NovelClassRateSpike"))
        assert not fired("PicturesChanged")
        day([*toy_world.KNOWN] * 7, "gate", blurred)
        assert eventually(lambda: fired("PicturesChanged")) == {"gate"}


def test_every_dashboard_query_finds_data(after_audit):
    stack = after_audit
    dashboard = json.loads((ROOT / "ops/grafana/dashboards/sptnet.json").read_text())
    # A graph's last step can lie before an alert that has only just fired.
    eventually(lambda: stack.graph('ALERTS{alertstate="firing"}'))
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$job", "sptnet").replace("$__rate_interval", "40s")
            assert stack.graph(query), query


def test_every_metric_that_rules_or_docs_name_exists_and_is_well_named(
    after_audit, program, model, start, tmp_path
):
    toy_world.write_pictures(tmp_path / "in/gate", [0])
    options = ("--folder", tmp_path / "in", "--camera-from", 1, "--watch", "--port", 0)
    watcher = start("stream", model.path, "--state", tmp_path / "state", *options)
    eventually(lambda: watcher.results)
    services = [*after_audit.services, watcher]
    text = "".join(service.get("/metrics")[1] for service in services)
    exported = set(re.findall(r"# TYPE (sptnet_\w+)", text))
    assert set(re.findall(r"sptnet_\w+", str(RULES))) <= exported
    assert set(re.findall(r"`(sptnet_\w+)", (ROOT / "docs/alerts.md").read_text())) == exported
    for service in services:
        page = service.get("/metrics")[1].encode()
        subprocess.run([program("promtool"), "check", "metrics"], input=page, check=True)


def test_the_series_of_cameras_are_bounded_and_idle_ones_give_way(monkeypatch):
    registry = CollectorRegistry()
    metrics = cameras.CameraMetrics(registry)

    def series():
        totals = ([s for s in m.samples if s.name.endswith("_total")] for m in registry.collect())
        return [{s.labels["camera"]: s.value for s in samples} for samples in totals]

    for number in range(1000):
        metrics.count(str(number), novel=False)
    images, novel = series()
    assert len(images) == len(novel) == cameras.MAX_CAMERAS + 1 and sum(images.values()) == 1000
    monkeypatch.setattr(cameras, "IDLE_SECONDS", 0)
    metrics.count("late", novel=True)
    assert all(len(each) == len(images) and each["late"] == 1 for each in series())


def test_the_rules_pass_their_cases(program):
    promtool = program("promtool")
    subprocess.run([promtool, "check", "config", PROMETHEUS / "prometheus.yml"], check=True)
    subprocess.run([promtool, "test", "rules", *PROMETHEUS.glob("*.test.yml")], check=True)


@pytest.mark.parametrize("name", [rule["alert"] for rule in RULES if "alert" in rule])
def test_an_alert_has_a_runbook_entry_and_cases_both_ways(name):
    assert f"\n### {name}\n" in (ROOT / "docs/alerts.md").read_text()
    cases = yaml.safe_load((PROMETHEUS / "rules.test.yml").read_text())["tests"]
    checks = [check for case in cases for check in case["promql_expr_test"]]
    assert {bool(c["exp_samples"]) for c in checks if f'"{name}"' in c["expr"]} == {True, False}


@pytest.mark.parametrize("classes", [5, 50, 500])
def test_the_class_mix_shift_tells_a_change_from_chance(classes):
    chance = np.random.default_rng(classes)
    mix = chance.dirichlet(np.ones(classes))
    latest = chance.choice(classes, RECENT + BASELINE, p=mix)
    assert mix_shift(latest) < 0.05
    latest[: RECENT // 2] = mix.argmin()
    assert mix_shift(latest) > 0.25


def camera_samples(points, cameras, scenes=None):
    keys, zeros = np.arange(1, len(points) + 1), np.zeros(len(points))
    return Samples(
        keys, points, zeros, zeros, zeros + 1, cameras, zeros if scenes is None else scenes
    )


def test_drift_tells_a_common_change_from_a_new_mix_a_long_visit_and_a_frozen_camera():
    chance = np.random.default_rng(0)
    centres, classes = chance.normal(size=(8, 384)), chance.integers(8, size=(5, 200))
    classes[1, -40:] = 0
    points = centres[classes] + chance.normal(size=(5, 200, 384))
    points[2, -40:] += 0.6 * chance.normal(size=384)
    points[3, -40:] = points[3, -1] + 0.1 * chance.normal(size=(40, 384))
    points[4] = points[4, 0]
    scenes = np.arange(1, 1001).reshape(5, 200)
    scenes[3, -40:] = scenes[3, -1]
    drifts = camera_drifts(
        camera_samples(np.vstack(points), np.repeat(range(5), 200), scenes.ravel())
    )
    assert [drifts[camera] > 0.1 for camera in range(5)] == [False, False, True, False, False]


def test_drift_is_given_for_the_latest_cameras_that_have_enough_pictures():
    codes = np.repeat(np.arange(cameras.MAX_CAMERAS + 11), 82)[:-1]
    points = np.random.default_rng(0).normal(size=(len(codes), 4))
    assert set(camera_drifts(camera_samples(points, codes))) == {*range(10, codes[-1])}
