"""The options of the commands that read a data set."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from sptnet.training.sources import Source, SourceReader

CameraFrom = Annotated[
    str | None,
    Option(metavar="RULE", help="The camera in a path: a folder's level (1, -1) or a pattern."),
]
SceneGap = Annotated[
    float | None,
    Option(metavar="SECONDS", min=0, help="A camera's frames so close are a scene. [default: 10]"),
]
MinConfidence = Annotated[float | None, Option(help="Drop a detector's boxes below this.")]
AllowLinks = Annotated[
    list[str] | None,
    Option(metavar="PREFIX", help="Fetch a table's links below this prefix. Repeatable."),
]


def source(text: str) -> Source:
    from sptnet.formats.links import Link, is_url

    return Link(text) if is_url(text) else Path(text)


def source_reader(
    camera_from: str | None,
    scene_gap: float | None,
    min_confidence: float | None,
    allow_links: list[str] | None,
) -> SourceReader:
    from sptnet.formats.scenes import SCENE_GAP_SECONDS, CameraRule
    from sptnet.training.sources import SourceReader

    rule = None if camera_from is None else CameraRule(camera_from)
    gap = SCENE_GAP_SECONDS if scene_gap is None else scene_gap
    return SourceReader(rule, gap, min_confidence, tuple(allow_links or ()))
