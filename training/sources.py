"""Listing the examples in the folders, tables and S3 prefixes that a command is given."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from sptnet.formats.datasets import UNLABELLED_FOLDER, Downloads, Example, list_examples
from sptnet.formats.errors import UserError
from sptnet.formats.fetcher import Fetcher
from sptnet.formats.files import image_id, list_images
from sptnet.formats.links import Link
from sptnet.formats.metadata import read_table
from sptnet.formats.scenes import SCENE_GAP_SECONDS, CameraRule

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 60

type Source = Path | Link


@dataclass(frozen=True)
class SourceReader:
    camera_from: CameraRule | None = None
    scene_gap: float = SCENE_GAP_SECONDS
    min_confidence: float | None = None
    allowed_links: tuple[str, ...] = ()

    def examples(self, source: Source, downloads: Path, labelled: bool = True) -> list[Example]:
        """Linked images are copied into `downloads`."""
        with self._fetcher(source) as fetcher:
            examples = list_examples(
                source,
                labelled=labelled,
                camera_from=self.camera_from,
                scene_gap=self.scene_gap,
                min_confidence=self.min_confidence,
                downloads=Downloads(fetcher, downloads),
            )
        if not examples:
            raise UserError(f"{source} holds no images.")
        return [replace(example, path=example.path.absolute()) for example in examples]

    def training_examples(
        self, labelled: Source | None, unlabelled: Source | None, downloads: Path
    ) -> list[Example]:
        """List both. An image that is in both is taken from `labelled` alone."""
        if not (labelled and unlabelled):
            if not (source := labelled or unlabelled):
                raise UserError("Give the images to train on: labelled, --unlabelled or both.")
            has_labels = labelled is not None and self._has_labels(labelled)
            if labelled and not has_labels:
                log.warning(
                    '%s has no labels, which class folders or a column "label" would give. '
                    "Starting from discovered classes alone",
                    labelled,
                )
            return self.examples(source, downloads, has_labels)
        # Beside a detector's table, the minimum is not meant for a CSV of labels.
        exempt = _is_table(unlabelled) and not str(labelled).lower().endswith(".json")
        reader = replace(self, min_confidence=None) if exempt else self
        examples = reader.examples(labelled, downloads)
        listed = {example.path for example in examples}
        others = self.examples(unlabelled, downloads, labelled=False)
        others = [example for example in others if example.path not in listed]
        if others and any(e.box for e in examples) and not any(e.box for e in others):
            log.warning(
                "%s has boxes and %s has none, so its images are taken as whole frames",
                *(labelled, unlabelled),
            )
        return examples + others

    def _has_labels(self, source: Source) -> bool:
        if isinstance(source, Link):
            with self._fetcher(source) as fetcher:
                names = [listed.name for listed in fetcher.list(source)]
        elif source.is_dir():
            names = [image_id(path, source) for path in list_images(source)]
        elif source.exists():
            rows = read_table(source, False, self.min_confidence)
            return any(label for row in rows for _, label in row.subjects)
        else:
            raise UserError(f"{source} does not exist.")
        return any("/" in name and not name.startswith(f"{UNLABELLED_FOLDER}/") for name in names)

    def _fetcher(self, source: Source) -> Fetcher:
        """A prefix that is itself the source needs no further permission."""
        own = [source.secret] if isinstance(source, Link) else []
        return Fetcher([*self.allowed_links, *own], _PATIENCE_SECONDS)


def _is_table(source: Source) -> bool:
    return isinstance(source, Path) and source.is_file()
