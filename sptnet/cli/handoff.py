"""sptnet-cli export-labels and import-labels"""

import logging
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sptnet.cli.connection import connected
from sptnet.cli.options import State
from sptnet.pipeline.web.client import Client

log = logging.getLogger(__name__)


class Format(StrEnum):
    PARQUET = "parquet"
    FIFTYONE = "fiftyone"
    LABEL_STUDIO = "label-studio"


def export_labels(
    state: State,
    out: Annotated[Path, Option(help="A new folder.")],
    form: Annotated[Format, Option("--format")] = Format.PARQUET,
    classes: Annotated[
        list[str] | None, Option("--class", help="Only this class's images. Repeatable.")
    ] = None,
    novel: Annotated[bool, Option("--novel", help="Only the novel images, and --class.")] = False,
    images: Annotated[
        str | None,
        Option(help="The folder or URL that the ids lie below, if they moved or came by Kafka."),
    ] = None,
    document_root: Annotated[Path, Option(help="Label Studio's LOCAL_FILES_DOCUMENT_ROOT.")] = Path(
        "/"
    ),
) -> None:
    """Write labels, boxes, paths and embeddings for other tools, also while the stream runs."""
    from sptnet.formats.errors import UserError
    from sptnet.formats.folders import new_folder
    from sptnet.formats.links import is_url
    from sptnet.pipeline.handoff import fiftyone, label_studio
    from sptnet.pipeline.handoff.rows import LabelRows
    from sptnet.pipeline.state.reader import read_state

    if images is not None and not is_url(images):
        if not Path(images).is_dir():
            raise UserError(f"{images} is not a folder.")
        images = Path(images).resolve().as_posix()
    with read_state(state) as reader, new_folder(out) as folder:
        rows = LabelRows(reader, images, classes or (), novel)
        if form == Format.FIFTYONE:
            count = fiftyone.write(rows, folder)
        elif form == Format.LABEL_STUDIO:
            count = label_studio.write(rows, folder, document_root)
        else:
            from sptnet.pipeline.handoff import parquet

            count = parquet.write(rows, folder)
    log.info("Wrote %s labels to %s", f"{count:,}", out)


@connected
def import_labels(
    api: Client,
    paths: Annotated[
        list[Path],
        Argument(help="Corrected exports: Parquet, a FiftyOneDataset or Label Studio's JSON."),
    ],
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace labels that a person gave since the export.")
    ] = False,
) -> None:
    """Take corrected labels back, as one decision that `classes undo` reverses."""
    from sptnet.pipeline.handoff.importing import check_files

    found = check_files(api, paths, overwrite)
    for warning in found.warnings:
        print(warning, file=sys.stderr)
    if found.labels:
        decision = found.apply(api)
        print(f"{decision['number']}: {decision['summary']}")
    else:
        print("There is no label to change or confirm.")
