"""Runs the demo's commands as a user would, and prints their results."""

import json
import os
import shlex
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sptnet.demo.scenario import DIGITS_CREDIT, Scenario, class_folders, digits, write_scenario
from sptnet.discovery.scores import score
from sptnet.formats.contact_sheet import contact_sheet
from sptnet.formats.errors import UserError
from sptnet.formats.folders import require_unused
from sptnet.pipeline.state.labels import current_labels

_TIMELINE_ROWS = 15
_SHEET_COLUMNS = 12
_STREAM = ("SPTNET_KAFKA", "SPTNET_PORT", "SPTNET_ROLE", "SPTNET_WATCH")


def run_demo(images: Path | None, out: Path, model_only: bool) -> None:
    require_unused(out)
    labelled, stream, run, model, state = (
        out / name for name in ("labelled", "stream", "run", "model", "state")
    )
    scenario = write_scenario(class_folders(images) if images else digits(), labelled, stream)
    known, new = sorted(scenario.known), sorted({*scenario.truth.values()} - scenario.known)
    _print(f"Images: {f'a sample of {images}' if images else DIGITS_CREDIT}.")
    _print(f"Labelled: {scenario.labelled} images of {', '.join(known)}.")
    _print(f"The stream: {len(scenario.truth)} others. Unannounced, it brings {', '.join(new)}.")

    for step in (("train", labelled, "--out", run), ("export", run, "--out", model)):
        with _run_command(*step) as output:
            sys.stdout.writelines(output)
    if model_only:
        return
    options = ("--state", state, "--folder", stream, "--rediscover-images", 100)
    with _run_command("stream", model, *options, TQDM_DISABLE="1") as output:
        _show_timeline(output, scenario)

    answers = {row["id"]: row["label"] for row in current_labels(state)}
    _show_accuracy(answers, scenario)
    if rows := _found_classes(answers, scenario, stream):
        contact_sheet(rows).save(out / "found.png")
        _print(f"What was found: {out / 'found.png'}")
    program = Path(sys.executable).with_name("sptnet-cli")
    command = shlex.join(map(str, (program, "review", model, "--state", state)))
    _print(f"\nTo look at the classes and name them, run:\n{command}")


@contextmanager
def _run_command(*arguments: object, **environment: str) -> Iterator[Iterable[str]]:
    """Each step is a process, since torch and FAISS cannot share one on macOS."""
    words = [*map(str, arguments)]
    _print(f"\n$ sptnet-cli {shlex.join(words)}")
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "sptnet", *words],
        stdout=subprocess.PIPE,
        text=True,
        # The demo's stream is its own, whatever other stream the environment describes.
        env={name: value for name, value in os.environ.items() if name not in _STREAM}
        | environment,
    ) as process:
        yield process.stdout or []
    if process.returncode:
        raise UserError(f"The demo stopped, because {words[0]} failed.")


def _show_timeline(lines: Iterable[str], scenario: Scenario) -> None:
    total, step = len(scenario.truth), -(-len(scenario.truth) // _TIMELINE_ROWS)
    statuses: list[str] = []
    found: set[int] = set()
    for result in map(json.loads, lines):
        if result["status"] == "discovered":
            found.add(result["class_id"])
        if result["revision"]:
            continue
        statuses.append(result["status"])
        if len(statuses) == 1:
            _print(f"{'images':>7}  {'classes found':>13}  novel on arrival")
        if len(statuses) % step == 0 or len(statuses) == total:
            share = statuses[-step:].count("novel") / step
            _print(f"{len(statuses):>7}  {len(found):>13}  {share:>4.0%} {'#' * round(50 * share)}")


def _show_accuracy(answers: dict[str, str | None], scenario: Scenario) -> None:
    truth = scenario.truth
    scores = score([*truth.values()], [answers[name] for name in truth], scenario.known)
    _print(
        f"\nIt ends with {scores.discovered_classes} new classes; there are {scores.new_classes}."
    )
    _print(
        f"Accuracy: {scores.all:.1f}% of all images, {scores.old:.1f}% of the known classes' "
        f"and {scores.new:.1f}% of the new classes'."
    )


def _found_classes(
    answers: dict[str, str | None], scenario: Scenario, stream: Path
) -> list[tuple[str, list[Path]]]:
    """Return a caption and an even sample of each discovered class, the largest first."""
    members = defaultdict(list)
    for name, label in answers.items():
        if label and label not in scenario.known:
            members[label].append(name)
    rows = []
    for label, names in sorted(members.items(), key=lambda item: -len(item[1])):
        ((truly, count),) = Counter(scenario.truth[name] for name in names).most_common(1)
        sample = names[:: max(1, len(names) // _SHEET_COLUMNS)][:_SHEET_COLUMNS]
        caption = f"{label}: {len(names)} images, {count / len(names):.0%} of them {truly}"
        rows.append((caption, [stream / name for name in sample]))
    return rows


def _print(text: str) -> None:
    print(text, flush=True)
