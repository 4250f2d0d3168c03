"""Reading a data set, for the commands that train and score."""

from pathlib import Path
from typing import TYPE_CHECKING

from sptnet.cli.options import AllowLinks, CameraFrom, MinConfidence
from sptnet.cli.options import OptionalSceneGap as SceneGap

if TYPE_CHECKING:
    from sptnet.training.sources import Source, SourceReader

__all__ = ["AllowLinks", "CameraFrom", "MinConfidence", "SceneGap", "source", "source_reader"]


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
