"""The services of docker-compose.yml as local processes, a calm stream, and then a burst.

python tests/alert_run.py MODEL CALM BURST [--rate N] sends one folder of images and then the
other, under the shipped rules, and says when Alertmanager got NovelClassRateSpike.
"""

import argparse
import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import yaml
from commands import Service, eventually
from kafka_broker import start_broker
from kafka_stream import KafkaStream

ROOT = Path(__file__).parents[1]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
ALERT = "NovelClassRateSpike"
ALERTMANAGER = ("prometheus-alertmanager", "alertmanager")


class LocalStack(ExitStack):
    """Only addresses and paths differ from Compose's, and durations shrink by `speed`.

    `durations` gives the seconds for single ones, such as {"12h": 5}.
    """

    def __init__(self, folder, model, stream, speed=1, durations=None):
        super().__init__()
        self.speed, self._durations = speed, durations or {}
        self._folder, self._stream = folder, stream
        self._paths = {"/model": model, "/data/state": folder / "state"}

    def start(self, workers):
        self._started = time.time()
        self.services = [self._start("worker", number) for number in range(workers)]
        self.services.append(self._start("discoverer"))
        for service in self.services:
            eventually(lambda service=service: service.get("/readyz")[0] == 200)
        self._alertmanager = self._serve(
            next(filter(None, map(shutil.which, ALERTMANAGER))),
            f"--config.file={ROOT}/ops/alertmanager/alertmanager.yml",
            f"--storage.path={self._folder}/alerts",
            "--cluster.listen-address=",
        )
        self._prometheus = self._serve(
            "prometheus",
            f"--config.file={self._configure_prometheus()}",
            f"--storage.tsdb.path={self._folder}/series",
        )
        eventually(lambda: len(self.query("up == 1")) == len(self.services))

    def feed(self, images, rate):
        self._paths["/images"] = images
        return self._start("feed", images.name, SPTNET_FEED_RATE=str(rate))

    def alerts(self):
        """Return the names of the alerts that Alertmanager holds."""
        return {alert["labels"]["alertname"] for alert in _get(self._alertmanager, "v2/alerts")}

    def query(self, expression):
        answer = _get(self._prometheus, f"v1/query?{urlencode({'query': expression})}")
        return answer["data"]["result"]

    def graph(self, expression):
        """Return the series that a dashboard would draw since the start."""
        span = {"start": self._started, "end": time.time(), "step": 10 / self.speed}
        answer = _get(self._prometheus, f"v1/query_range?{urlencode({'query': expression} | span)}")
        return answer["data"]["result"]

    def scaled(self, text):
        def shrink(match):
            seconds = int(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]
            return f"{round(1000 * self._durations.get(match[0], seconds / self.speed))}ms"

        return text if self.speed == 1 else re.sub(r"\b(\d+)([smhd])\b", shrink, text)

    def _start(self, name, replica="", **variables):
        def local(word):
            word = re.sub(r"\$\{(\w+):-(.*)}", lambda m: variables.get(m[1], m[2]), word)
            return str(self._paths.get(word, word))

        settings = COMPOSE[name]
        given = settings["environment"].items()
        environment = {key: local(value) for key, value in given if value is not None}
        environment |= self._stream.environment | {"SPTNET_HOST": "127.0.0.1"}
        environment["SPTNET_REDISCOVER_SECONDS"] = str(30 / self.speed)
        path = self._folder / f"{name}-{replica}"
        service = Service(path, *map(local, settings["command"]), environment=environment)
        self.callback(service.kill)
        return service

    def _configure_prometheus(self):
        shipped, path = ROOT / "ops/prometheus", self._folder / "prometheus.yml"
        (self._folder / "rules.yml").write_text(self.scaled((shipped / "rules.yml").read_text()))
        config = yaml.safe_load(self.scaled((shipped / "prometheus.yml").read_text()))
        (job,) = config["scrape_configs"]
        del job["dns_sd_configs"]
        targets = [service.url.removeprefix("http://") for service in self.services]
        job["static_configs"] = [{"targets": targets}]
        config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [
            self._alertmanager
        ]
        path.write_text(yaml.safe_dump(config))
        return path

    def _serve(self, program, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = "{}:{}".format(*free.getsockname())
        log = self._folder / f"{Path(program).name}.log"
        with log.open("w") as file:
            command = [program, *arguments, f"--web.listen-address={address}"]
            process = self.enter_context(subprocess.Popen(command, stderr=file))
        self.callback(process.kill)

        def ready():
            assert process.poll() is None, log.read_text()
            with suppress(OSError), urlopen(f"http://{address}/-/ready", timeout=30):
                return True

        eventually(ready)
        return address


def _get(address, path):
    with urlopen(f"http://{address}/api/{path}", timeout=30) as response:
        return json.load(response)


def calm_then_burst(stack, calm, burst, rate):
    """Return whether the alert came in the calm, and the seconds it took in the burst, or None."""
    outcomes = []
    for images in (calm, burst):
        feeding, started, report_at = stack.feed(images, rate), time.monotonic(), 0
        ends_at = None
        while ALERT not in stack.alerts() and time.monotonic() < (ends_at or float("inf")):
            time.sleep(0.2)
            if ends_at is None and feeding.process.poll() is not None:
                assert feeding.process.returncode == 0, feeding.log
                ends_at = time.monotonic() + (0 if images == calm else 10 + 90 / stack.speed)
            if (seconds := time.monotonic() - started) > report_at:
                report_at += 30
                shares = stack.query('{__name__=~"sptnet:novel_share:.*", window="short"}')
                figures = (f"{s['metric']['__name__']} {float(s['value'][1]):.2f}" for s in shares)
                print(f"{images.name}, {seconds:3.0f} s:", *figures)
        # On a busy machine the workers lag, and would answer the calm together with the burst.
        eventually(lambda: stack.query('sptnet:images:baseline{window="short"} >= 50'))
        outcomes.append(time.monotonic() - started if ALERT in stack.alerts() else None)
    return outcomes[0] is not None, outcomes[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "calm", "burst"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rate", type=float, default=2, help="images a second")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="sptnet-alert-run-"))
    print(f"Logs and state: {folder}")
    with (
        closing(start_broker()) as broker,
        LocalStack(folder, options.model, KafkaStream(broker)) as stack,
    ):
        stack.start(workers=2)
        early, seconds = calm_then_burst(stack, options.calm, options.burst, options.rate)
        print("Alerts:", *sorted(stack.alerts()))
    if early or seconds is None:
        sys.exit(f"Failed: {ALERT} {'fired before the burst' if early else 'never fired'}.")
    print(f"Passed: {ALERT} fired {seconds:.0f} s into the burst, and not before.")


if __name__ == "__main__":
    main()
