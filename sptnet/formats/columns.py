"""Finding a CSV's columns by their usual names."""

import re
from pathlib import Path
from typing import NamedTuple

from sptnet.formats.errors import UserError

# In order of preference, for a table that has several.
_NAMES = {
    "path": "path filepath imagepath file filename image imagename id imageurl url uri link",
    "url": "imageurl url uri link",
    "label": "label class classname category species",
    "camera": "camera cameraid cameraname cam camid location locationid locationname "
    "deployment deploymentid station stationid site siteid",
    "scene": "scene sceneid seqid sequenceid sequence seq burst burstid eventid",
    "time": "datetime timestamp datetimeoriginal capturetime capturedat datecaptured time",
    "date": "date",
    "confidence": "conf confidence score detectionconfidence detectionconf",
}
_BOX_NAMES = {
    "xmin": "xmin minx x1 left xtl bboxx boxx",
    "ymin": "ymin miny y1 top ytl bboxy boxy",
    "xmax": "xmax maxx x2 right xbr",
    "ymax": "ymax maxy y2 bottom ybr",
    "xcentre": "xcentre xcenter centrex centerx cx xc",
    "ycentre": "ycentre ycenter centrey centery cy yc",
    "width": "bboxwidth boxwidth bboxw boxw w width",
    "height": "bboxheight boxheight bboxh boxh h height",
}
_LAYOUTS = {
    "corners": ("xmin", "ymin", "xmax", "ymax"),
    "corner": ("xmin", "ymin", "width", "height"),
    "centre": ("xcentre", "ycentre", "width", "height"),
}
_BOX_ADVICE = "Give a box as the four columns xmin, ymin, xmax and ymax"


class Columns(NamedTuple):
    named: dict[str, int]
    box: list[int]  # Four, or none.
    layout: str


def has_column(table: Path, header: list[str], role: str) -> bool:
    return _find(table, [*map(_plain, header)], _NAMES[role]) is not None


def find_columns(table: Path, header: list[str]) -> Columns:
    names = [*map(_plain, header)]
    named = {
        role: column
        for role, wanted in _NAMES.items()
        if (column := _find(table, names, wanted)) is not None
    }
    # As in bbox_xmin or xmin_px.
    bare = [re.sub(r"^b?box(?=..)|(px|pixel|norm|rel|relative)$", "", name) for name in names]
    if {"x0", "y0"} <= {*bare}:
        bare = [{"x0": "xmin", "y0": "ymin", "x1": "xmax", "y1": "ymax"}.get(n, n) for n in bare]
    found = {}
    for role, wanted in _BOX_NAMES.items():
        column = _find(table, bare if "x0" in names else names, wanted)
        if (column := _find(table, bare, wanted) if column is None else column) is not None:
            found[role] = column
    corners = found.keys() - {"width", "height"}  # Those two alone are the image's size.
    for layout, roles in _LAYOUTS.items():
        if found.keys() >= {*roles} and (layout == "corners" or not corners & {"xmax", "ymax"}):
            return Columns(named, [found[role] for role in roles], layout)
    if corners:
        given = ", ".join(header[found[role]].strip() for role in found if role in corners)
        raise UserError(f"{table} has only part of a box: {given}. {_BOX_ADVICE}.")
    if {"x", "y"} <= {*bare} and found:
        raise UserError(
            f"{table} has the columns x and y, which may be a box's corner or its centre. "
            "Name them xmin and ymin, or xcenter and ycenter."
        )
    for name, cell in zip(names, header, strict=True):
        if re.fullmatch(r"(b|bounding)?boxe?(\d|relative|xyxy|xywh)?", name):
            raise UserError(f"{table} has boxes in the column {cell.strip()!r}. {_BOX_ADVICE}.")
    return Columns(named, [], "corners")


def _plain(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower().removesuffix("s")


def _find(table: Path, names: list[str], wanted: str) -> int | None:
    for header in wanted.split():
        name = header.removesuffix("s")
        if names.count(name) > 1:
            raise UserError(f'{table} has two columns named "{header}". Remove one.')
        if name in names:
            return names.index(name)
    return None
