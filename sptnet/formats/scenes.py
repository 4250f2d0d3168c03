"""Cameras from paths, and scenes from cameras and times."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from sptnet.formats.context import MAX_NAME_LENGTH, Context, tidy_text
from sptnet.formats.errors import UserError
from sptnet.formats.exif import read_time
from sptnet.formats.times import to_seconds

# A trap's burst has frames 1 to 3 s apart, and it takes some seconds to fire again.
SCENE_GAP_SECONDS = 10.0
# So that neither a camera that fires all day nor one with a stopped clock makes one scene.
MAX_SCENE_GAPS = 6
MAX_SCENE_FRAMES = 100
MAX_CAMERAS = 10_000


class CameraRule:
    """Takes the camera from an image's id.

    The rule is a folder's level (1 is the first, -1 the image's own), or a regular expression,
    whose first group or else whole match is the camera.
    """

    def __init__(self, rule: str) -> None:
        self._level = int(rule) if re.fullmatch(r"-?\d{1,3}", rule) else None
        if self._level == 0 or not rule:
            raise UserError("The camera's folder is counted from 1, or back from -1.")
        try:
            self._pattern = re.compile(rule)
        except re.error as error:
            raise UserError(
                f"{rule!r} is no folder level or regular expression: {error}."
            ) from None

    def __call__(self, name: str) -> str | None:
        if self._level is None:
            found = self._pattern.search(name)
            camera = found[min(1, self._pattern.groups)] if found else None
        else:
            folders, index = name.split("/")[:-1], self._level - (self._level > 0)
            camera = folders[index] if abs(self._level) <= len(folders) else None
        return tidy_text(camera or "")[:MAX_NAME_LENGTH] or None


class _Scene(NamedTuple):
    time: str  # Of its first frame.
    repeat: int  # How many scenes just before it began at the same time.
    earliest: float
    latest: float
    frames: int


class Scenes:
    """Puts successive frames of a camera that are at most `gap` seconds apart in one scene.

    It holds one scene for each of the last `MAX_CAMERAS` cameras. A `gap` of 0 makes no scenes.
    """

    def __init__(self, gap: float = SCENE_GAP_SECONDS, state: Iterable[Sequence[Any]] = ()) -> None:
        self._gap = gap
        self._open = {camera: _Scene(*fields) for camera, *fields in state}

    def state(self) -> list[list[Any]]:
        """Return JSON from which another instance goes on with the same names."""
        return [[camera, *scene] for camera, scene in self._open.items()]

    def assign(self, context: Context) -> Context:
        """Add a scene to a context that has a camera, a time and no scene."""
        camera, time, seconds = context.camera, context.time, to_seconds(context.time)
        if context.scene or not (camera and time and self._gap > 0) or seconds is None:
            return context
        last = self._open.pop(camera, None)
        if not (scene := last and self._extend(last, seconds)):
            repeat = last.repeat + 1 if last and last.time == time else 0
            scene = _Scene(time, repeat, seconds, seconds, 1)
        self._open[camera] = scene
        if len(self._open) > MAX_CAMERAS:
            del self._open[next(iter(self._open))]
        suffix = f"@{scene.time}" + (f"#{scene.repeat + 1}" if scene.repeat else "")
        if len(camera + suffix) > MAX_NAME_LENGTH:
            camera = hashlib.sha256(camera.encode()).hexdigest()
        return replace(context, scene=camera + suffix)

    def _extend(self, scene: _Scene, seconds: float) -> _Scene | None:
        earliest, latest = min(scene.earliest, seconds), max(scene.latest, seconds)
        is_near = scene.earliest - self._gap <= seconds <= scene.latest + self._gap
        fits = latest - earliest <= MAX_SCENE_GAPS * self._gap and scene.frames < MAX_SCENE_FRAMES
        if is_near and fits:
            return scene._replace(earliest=earliest, latest=latest, frames=scene.frames + 1)
        return None


def with_scenes(contexts: Sequence[Context], gap: float = SCENE_GAP_SECONDS) -> list[Context]:
    """Assign scenes to images that are all at hand, whatever their order."""
    scenes, assigned = Scenes(gap), list(contexts)
    order = [(context.camera or "", to_seconds(context.time) or 0) for context in contexts]
    for row in sorted(range(len(contexts)), key=order.__getitem__):
        assigned[row] = scenes.assign(contexts[row])
    return assigned


def complete(
    context: Context, name: str, source: Path | bytes, camera_from: CameraRule | None = None
) -> Context:
    """Add the camera from the image's id and the time from its EXIF, where they are missing."""
    camera = context.camera or (camera_from(name) if camera_from else None)
    return replace(context, camera=camera, time=context.time or read_time(source))
