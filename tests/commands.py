"""Running sptnet-cli as a user does, in the foreground or as a service."""

import csv
import io
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

PROGRAM = str(Path(sys.executable).with_name("sptnet-cli"))
# File permissions bind root only without these capabilities.
UNPRIVILEGED = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") * (os.geteuid() == 0)


def run(*arguments, environment=None, prefix=(), check=True, **options):
    done = subprocess.run(
        [*prefix, PROGRAM, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (environment or {}),
        timeout=300,
        **options,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def refusal(*arguments, **options):
    """Return the one line with which a command fails."""
    done = run(*arguments, check=False, **options)
    assert done.returncode != 0 and "Traceback" not in done.stderr, done.stderr
    last_line = done.stderr.strip().splitlines()[-1]
    assert last_line.startswith("Error: "), done.stderr
    return last_line


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def labels(state):
    """Return the rows of `sptnet-cli labels` by id."""
    table = io.StringIO(run("labels", "--state", state).stdout)
    return {row["id"]: row for row in csv.DictReader(table)}


def eventually(condition, seconds=90):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never true: {condition.__code__}"
        time.sleep(0.1)
    return value


class Service:
    """A command that runs until stopped. Its output goes to files that start with `path`."""

    def __init__(self, path, *arguments, environment=None, prefix=()):
        self._out, self._log = Path(f"{path}.out"), Path(f"{path}.log")
        with self._out.open("w") as out, self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, PROGRAM, *map(str, arguments)],
                stdout=out,
                stderr=log,
                env=os.environ | (environment or {}),
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def results(self):
        return json_lines(self._out.read_text().rpartition("\n")[0])

    @property
    def url(self):
        return self.says(r"http://[\d.]+:\d+")

    def says(self, pattern):
        """Wait for a line in the log, and return what matched."""

        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, self.log
            return match

        return eventually(found)[0]

    def get(self, path):
        """Return the status and the text of an HTTP answer."""
        try:
            with urlopen(self.url + path, timeout=30) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        """Return the sum of the series that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def stop(self):
        self.process.terminate()
        assert self.process.wait(90) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()
