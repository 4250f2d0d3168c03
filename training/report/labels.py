"""labels.csv: an answer for each unlabelled example."""

from pathlib import Path

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.fit import Fit
from sptnet.formats.stored_examples import from_record

from ..example_tables import write_examples
from ..run_folder import RunFolder


def write_labels(path: Path, run: RunFolder, found: Fit) -> None:
    rows = []
    for example, class_id in zip(run.examples, found.class_ids.tolist(), strict=True):
        if example.label is None and class_id == NOVEL:
            rows.append((example, "", "novel"))
        elif example.label is None:
            info = found.catalog.info(class_id)
            rows.append((example, info.name, "known" if info.known else "discovered"))
    rows += [(from_record(file), "", "rejected") for file in run.left_out if not file["label"]]
    examples, labels, statuses = zip(*rows, strict=True) if rows else ((), (), ())
    write_examples(path, examples, label=labels, status=statuses)
