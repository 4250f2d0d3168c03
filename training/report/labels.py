"""labels.csv: an answer for each unlabelled image."""

from pathlib import Path

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.fit import Fit
from sptnet.formats.files import image_id
from sptnet.formats.tables import write_csv

from ..run_folder import RunFolder


def write_labels(path: Path, run: RunFolder, found: Fit) -> None:
    rows = []
    for (image, label), class_id in zip(run.examples, found.class_ids.tolist(), strict=True):
        if label is None and class_id == NOVEL:
            rows.append((image_id(image), "", "novel"))
        elif label is None:
            info = found.catalog.info(class_id)
            rows.append((image_id(image), info.name, "known" if info.known else "discovered"))
    rows += [(image_id(file["path"]), "", "rejected") for file in run.left_out if not file["label"]]
    with path.open("w", encoding="utf-8", newline="") as table:
        write_csv(table, ("path", "label", "status"), rows)
