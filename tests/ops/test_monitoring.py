import json
import re
import subprocess
from contextlib import closing

import numpy as np
import pytest
import toy_world
import yaml
from alert_run import ALERTMANAGER, ROOT, LocalStack, calm_then_burst
from commands import eventually
from kafka_broker import start_broker
from kafka_stream import KafkaStream
from prometheus_client import CollectorRegistry

from sptnet.pipeline.monitoring import cameras
from sptnet.pipeline.monitoring.class_mix import BASELINE, RECENT, mix_shift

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


def test_every_dashboard_query_finds_data(after_burst):
    stack, _ = after_burst
    dashboard = json.loads((ROOT / "ops/grafana/dashboards/sptnet.json").read_text())
    # A graph's last step can lie before an alert that has only just fired.
    eventually(lambda: stack.graph('ALERTS{alertstate="firing"}'))
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$job", "sptnet").replace("$__rate_interval", "40s")
            assert stack.graph(query), query


def test_every_metric_that_rules_or_docs_name_exists_and_is_well_named(
    after_burst, program, model, start, tmp_path
):
    toy_world.write_pictures(tmp_path / "in/gate", [0])
    options = ("--folder", tmp_path / "in", "--camera-from", 1, "--watch", "--port", 0)
    watcher = start("stream", model.path, "--state", tmp_path / "state", *options)
    eventually(lambda: watcher.results)
    services = [*after_burst[0].services, watcher]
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
    subprocess.run([promtool, "test", "rules", PROMETHEUS / "rules.test.yml"], check=True)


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
