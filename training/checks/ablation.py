"""What each part of training adds, on a split of one labelled data set."""

import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sptnet.discovery.scores import open_world_split, score
from sptnet.formats.datasets import Example
from sptnet.training.evaluation import stream_labels
from sptnet.training.machine import Machine
from sptnet.training.run import train_examples
from sptnet.training.settings import TrainSettings
from sptnet.training.settings_file import with_assignments


class Arm(NamedTuple):
    name: str
    assignments: tuple[str, ...]
    rho: float | None = None


_FAST, _FULL = "preset=fast", "preset=full"
ARMS = (
    Arm("last block", (_FAST,)),
    Arm("prompts, alternating", (_FULL,)),
    Arm("prompts, joint", (_FULL, "alternation.k=0")),
    Arm("as long, without prompts", (_FULL, "alternation.prompt_rate=0")),
    *(
        Arm(name, (_FAST, *assignments), rho)
        for rho in (5, 10)
        for name, assignments in (
            ("last block", ()),
            ("last block, no long-tail terms", ("loss.alpha=0", "loss.beta=0")),
        )
    ),
)


def ablate(
    examples: Sequence[Example], arms: Iterable[Arm], settings: TrainSettings, machine: Machine
) -> Iterator[dict[str, Any]]:
    """Yield each arm's last stage as scored on the stream, and once a split the frozen one.

    The stream's images are the unlabelled set. Arms share embeddings through the cache.
    """
    examples = [example for example in examples if example.label]
    splits_seen = set()
    for arm in arms:
        split = open_world_split([str(label) for _, label in examples], settings.seed, arm.rho)
        truth = {examples[row].path.absolute(): examples[row].label for row in split.stream}
        shown = [examples[row] for row in split.labelled] + [Example(path, None) for path in truth]
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            chosen = with_assignments(settings, arm.assignments)
            run = train_examples(shown, Path(folder), chosen, machine=machine, report=False)
            seconds = time.perf_counter() - started
            streamed = [row for row, (_, label) in enumerate(run.examples) if label is None]
            true = [str(truth[run.examples[row].path]) for row in streamed]
            stages = {} if arm.rho in splits_seen else {run.stages[0]: run.stages[0]}
            splits_seen.add(arm.rho)
            for name, stage in (stages | {arm.name: run.stages[-1]}).items():
                embeddings, start = run.embeddings(stage), run.fit(stage)
                answers = stream_labels(start.catalog, start.samples, embeddings[streamed])
                scores = score(true, answers, split.known)
                yield {
                    "arm": name,
                    "rho": arm.rho,
                    **vars(scores),
                    "best": stage == run.best_stage,
                    "seconds": seconds if name == arm.name else None,
                }
