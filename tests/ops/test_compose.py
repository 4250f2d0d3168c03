"""What can be checked without a Docker engine. test_monitoring.py runs the services' commands."""

import json
import os
import re
import subprocess
import tomllib

import pytest
from alert_run import COMPOSE, ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

GPU = {"COMPOSE_FILE": "docker-compose.yml:docker-compose.gpu.yml"}


@pytest.fixture
def config(program):
    """Return the services that a command on `names` acts on: these, and their dependencies."""

    def resolve(*names, **variables):
        command = [program("docker-compose"), "--profile=feed", "config", "--format=json", *names]
        text = subprocess.check_output(command, env=os.environ | variables, cwd=ROOT)
        return json.loads(text)["services"]

    return resolve


@pytest.mark.parametrize("files", [{}, GPU])
def test_compose_accepts_its_files(config, files):
    services = config(SPTNET_MODEL_DIR="./mine", SPTNET_WORKERS="3", **files)
    assert services["worker"]["deploy"]["replicas"] == 3
    assert bool(services["worker"]["deploy"]["resources"]) == bool(files)
    assert services["worker"]["volumes"][0]["source"] == str(ROOT / "mine")
    assert {volume["type"] for volume in services["model"]["volumes"]} == {"volume"}


@pytest.mark.parametrize("name", COMPOSE)
def test_running_one_service_resets_no_scaled_or_gpu_service(config, name):
    plain, tuned = config(name), config(name, SPTNET_WORKERS="3", **GPU)
    assert plain.keys() - {name} <= {"kafka", "model"}
    assert plain | {name: None} == tuned | {name: None}


def test_the_feed_waits_for_the_broker_and_the_demos_images(config):
    assert config("feed").keys() == {"feed", "kafka", "model"}


def test_the_single_broker_flushes_every_message(config):
    assert config("kafka")["kafka"]["environment"]["KAFKA_LOG_FLUSH_INTERVAL_MESSAGES"] == "1"


def test_ports_are_local_images_are_pinned_and_mounted_files_exist():
    for service in COMPOSE.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        for volume in service["volumes"]:
            assert not volume.startswith(".") or (ROOT / volume.partition(":")[0]).exists()
    assert "ports" not in COMPOSE["worker"], "replicas could not share them"


def test_the_images_pins_cover_and_satisfy_the_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pins = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "ops/constraints.txt").read_text(), re.M))
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    for line in project["dependencies"] + extras["cpu"] + extras["gpu"] + extras["train"]:
        wanted = Requirement(line)
        pinned = pins.get(canonicalize_name(wanted.name))
        assert pinned and pinned in wanted.specifier, f"Pin {line} in ops/constraints.txt"


@pytest.mark.parametrize("mounted", [False, True])
def test_the_model_job_leaves_a_model_alone(mounted, tmp_path):
    if not mounted:
        (tmp_path / "model.json").write_text("{}")
    before = [*tmp_path.iterdir()]
    environment = {"PATH": os.defpath, "SPTNET_MODEL_DIR": "./mine" * mounted}
    subprocess.run([ROOT / "ops/demo-model.sh", tmp_path, tmp_path], env=environment, check=True)
    assert [*tmp_path.iterdir()] == before
