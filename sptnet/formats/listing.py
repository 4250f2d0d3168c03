"""The images that `predict`, `send` and a folder stream read, each with its context."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from sptnet.formats.context import Context
from sptnet.formats.errors import BadLinkError, UserError
from sptnet.formats.fetcher import Fetcher
from sptnet.formats.files import OnSkip, image_id, named_images, warn_skipped
from sptnet.formats.links import Link, is_url
from sptnet.formats.metadata import Metadata
from sptnet.formats.scenes import SCENE_GAP_SECONDS, CameraRule, complete, with_scenes

# How long a command that is meant to end waits for a link that fails for now.
PATIENCE_SECONDS = 60

type Place = Path | Link


class ListedImage(NamedTuple):
    id: str
    name: str
    """Its path below the folder or the prefix that it was found in."""
    place: Place
    context: Context = Context()
    signature: str = ""
    """Of an S3 object: text that changes when it does."""


@dataclass(frozen=True)
class ContextOptions:
    metadata: Path | None = None
    min_confidence: float | None = None
    camera_from: str | None = None
    scene_gap: float = SCENE_GAP_SECONDS

    def __post_init__(self) -> None:
        if self.min_confidence is not None and self.metadata is None:
            raise UserError("--min-confidence is for the boxes of --metadata FILE.")


def to_place(text: str) -> Place:
    return Link(text) if is_url(text) else Path(text)


def list_place(folder: Place, on_skip: OnSkip = warn_skipped) -> list[ListedImage]:
    """Return the files below a folder or an S3 prefix, with their paths below it as ids."""
    if isinstance(folder, Path):
        return [ListedImage(name, name, path) for name, path in named_images(folder, on_skip)]
    if folder.scheme != "s3":
        raise UserError(f"{folder}: only folders and s3:// prefixes can be listed.")
    with Fetcher([folder.secret]) as fetcher:
        found = fetcher.list(folder)
    return [ListedImage(o.name, o.name, o.link, signature=o.signature) for o in found]


def expand(place: Place) -> list[ListedImage]:
    """Return the files of a folder or an S3 prefix, or else the one file, by their full paths."""
    if isinstance(place, Link):
        found = list_place(place) if place.scheme == "s3" else []
    elif not place.exists():
        raise UserError(f"{place} does not exist.")
    else:
        found = list_place(place) if place.is_dir() else []
    if not found and not (isinstance(place, Path) and place.is_dir()):
        found = [ListedImage("", image_id(str(place)), place)]
    return [image._replace(id=image_id(str(image.place))) for image in found]


def own_prefixes(places: Sequence[Place]) -> list[str]:
    """Return the S3 prefixes among places that the operator typed, which need no permission."""
    return [place.secret for place in places if isinstance(place, Link) and place.scheme == "s3"]


def require_allowed(images: Sequence[ListedImage], fetcher: Fetcher) -> None:
    """Refuse a table's links before any image is answered, since one option would mend them all."""
    try:
        for image in images:
            if isinstance(image.place, Link) and not image.signature:
                fetcher.require_allowed(image.place)
    except BadLinkError as error:
        raise UserError(f"{error}. Allowed prefixes are given with --allow-links.") from None


class Describer:
    """Gives images their rows of the table, which is read again when it changes, and cameras."""

    def __init__(self, options: ContextOptions) -> None:
        self._options = options
        self._rule = None if options.camera_from is None else CameraRule(options.camera_from)
        self._loaded: tuple[tuple[int, int], Metadata] | None = None

    def describe(self, images: Sequence[ListedImage], whole: bool = True) -> list[ListedImage]:
        """Return all of a folder's images, then the table's other links. See `Metadata.match`."""
        if (table := self._options.metadata) is None:
            return self._with_cameras(images)
        metadata = self._read(table)
        images = [image for image in images if not _is_file(image.place, table)]
        keys = [image.name for image in images]
        if len(set(keys)) < len(keys):
            keys = [image.id for image in images]
        pairs = [*zip(keys, images, strict=True)]
        contexts = metadata.match({key: image.place for key, image in pairs}, whole)
        described = [image._replace(context=contexts.get(key, Context())) for key, image in pairs]
        listed = {str(image.place) for image in images if isinstance(image.place, Link)}
        described += [
            ListedImage(name, name, link, context)
            for name, link, context in metadata.links()
            if name not in listed
        ]
        return self._with_cameras(described)

    def table_images(self) -> list[ListedImage]:
        """Return the images that the table names, for when no folder is given."""
        if self._options.metadata is None:
            raise UserError("Give the images, or a table of them with --metadata FILE.")
        rows = self._read(self._options.metadata).images()
        return self._with_cameras([ListedImage(row[0], *row) for row in rows])

    def with_scenes(self, images: Sequence[ListedImage]) -> list[ListedImage]:
        """Add EXIF times and then scenes to the images that have a camera."""
        contexts = [
            complete(context, name, place)
            if context.camera and isinstance(place, Path)
            else context
            for _, name, place, context, _ in images
        ]
        assigned = zip(images, with_scenes(contexts, self._options.scene_gap), strict=True)
        return [image._replace(context=context) for image, context in assigned]

    def _with_cameras(self, images: Sequence[ListedImage]) -> list[ListedImage]:
        if (rule := self._rule) is None:
            return list(images)
        return [
            image._replace(
                context=replace(image.context, camera=image.context.camera or rule(image.name))
            )
            for image in images
        ]

    def _read(self, table: Path) -> Metadata:
        status, options = table.stat(), self._options
        version = status.st_size, status.st_ctime_ns
        if self._loaded is None or self._loaded[0] != version:
            self._loaded = version, Metadata(table, options.min_confidence, options.scene_gap)
        return self._loaded[1]


def _is_file(place: Place, file: Path) -> bool:
    return isinstance(place, Path) and place.name == file.name and place.resolve() == file.resolve()
