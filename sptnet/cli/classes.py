"""The review page's actions, from a shell."""

import json
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from sptnet.cli.connection import connected
from sptnet.cli.options import CameraFrom, MinConfidence
from sptnet.formats.errors import UserError
from sptnet.pipeline.web.client import Client

classes = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="List, name, merge and teach a stream's classes, whether it runs or not.",
)

Class = Annotated[str, typer.Argument(metavar="CLASS", help="Its name, or id:NUMBER.")]
Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="Images' ids, as in the results.")]
NewName = Annotated[str | None, typer.Option(help="The new class's name.")]
OneBox = Annotated[
    str | None,
    typer.Option(metavar="XMIN,YMIN,XMAX,YMAX", help="Which box, of an image that has several."),
]
AsJson = Annotated[bool, typer.Option("--json", help="One JSON line a row, instead of CSV.")]


def _command(name: str) -> Callable[[Callable[..., Any]], Any]:
    return lambda function: classes.command(name)(connected(function))


@_command("list")
def _list(
    api: Client,
    awaiting: Annotated[bool, typer.Option("--awaiting", help="Only the review queue.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the classes, as CSV."""
    rows = [row for row in api.get("/classes") if row["awaiting"] or not awaiting]
    columns = ("id", "name", "size", "recent", "known", "awaiting", "dismissed", "taught", "unlike")
    _print(rows, columns, as_json)


@_command("merges")
def _merges(api: Client, limit: int = 100, as_json: AsJson = False) -> None:
    """Print likely merges, as CSV."""
    rows = [
        row | {"source": row["source"]["name"], "into": row["into"]["name"]}
        for row in api.get("/merges", limit=limit)
    ]
    _print(rows, ("source", "into", "affinity"), as_json)


@_command("show")
def _show(api: Client, which: Class) -> None:
    """Print a class's size, growth and nearest classes, as JSON."""
    print(json.dumps(api.get(_path(api, which))))


@_command("images")
def _images(
    api: Client,
    which: Annotated[
        str | None, typer.Argument(metavar="[CLASS]", help="Without one, the novel images.")
    ] = None,
    order: Annotated[str, typer.Option(help="typical, borderline, newest or alike.")] = "typical",
    limit: int = 100,
    camera: Annotated[str, typer.Option(help="Only the images of this camera.")] = "",
    as_json: AsJson = False,
) -> None:
    """Print the images that are held of a class, as CSV."""
    path = "/novel" if which is None else f"{_path(api, which)}/images"
    rows = api.get(path, order=order, limit=limit, camera=camera)["images"]
    _print(rows, ("id", "key", "label", "pinned", "stored", "by_person", "camera", "box"), as_json)


@_command("similar")
def _similar(api: Client, image: Path, limit: int = 24) -> None:
    """Print an image's answer and look-alikes, as JSON."""
    from sptnet.pipeline.web.teaching import read_upload

    print(json.dumps(api.upload(f"/similar?limit={limit}", read_upload(image))))


@_command("rename")
def _rename(api: Client, which: Class, name: str) -> None:
    """Name a class."""
    _say(api.post(f"{_path(api, which)}/rename", name=name))


@_command("merge")
def _merge(api: Client, which: Class, into: str) -> None:
    """Merge a class into another, whose name and id stay."""
    _say(api.post(f"{_path(api, which)}/merge", into=_class_id(api, into)))


@_command("split")
def _split(api: Client, which: Class, name: NewName = None) -> None:
    """Split a class in two."""
    _say(api.post(f"{_path(api, which)}/split", name=name))


@_command("dismiss")
def _dismiss(api: Client, which: Class) -> None:
    """Mark junk or background. It is still answered, but leaves the novel rate and the queue."""
    _say(api.post(f"{_path(api, which)}/dismiss"))


@_command("reinstate")
def _reinstate(api: Client, which: Class) -> None:
    """End a dismissal."""
    _say(api.post(f"{_path(api, which)}/reinstate"))


@_command("keep")
def _keep(api: Client, which: Class) -> None:
    """Accept a named class that has grown unlike its confirmed images."""
    _say(api.post(f"{_path(api, which)}/keep"))


@_command("retire")
def _retire(api: Client, which: Class) -> None:
    """Stop answering a class."""
    _say(api.post(f"{_path(api, which)}/retire"))


@_command("move")
def _move(
    api: Client, ids: Ids, to: Annotated[str, typer.Option(help="A class.")], box: OneBox = None
) -> None:
    """Move images into a class."""
    _say(api.post("/images/move", keys=_keys(api, ids, box), class_id=_class_id(api, to)))


@_command("set-aside")
def _set_aside(api: Client, ids: Ids, box: OneBox = None) -> None:
    """Take images out of their classes. Re-discovery leaves them alone."""
    _say(api.post("/images/move", keys=_keys(api, ids, box), class_id=None))


@_command("create")
def _create(api: Client, ids: Ids, name: NewName = None, box: OneBox = None) -> None:
    """Make a class from images that the stream has seen."""
    _say(api.post("/classes", keys=_keys(api, ids, box), name=name))


@_command("add")
def _add(
    api: Client,
    paths: Annotated[list[Path], typer.Argument(help="Example images, folders or tables.")],
    name: Annotated[
        str | None, typer.Option(help="Their class. Without it, folders name the classes.")
    ] = None,
    camera_from: CameraFrom = None,
    min_confidence: MinConfidence = None,
) -> None:
    """Teach classes from a few examples each. Give files, folders, or CSV or JSON tables."""
    from sptnet.formats.scenes import CameraRule
    from sptnet.pipeline.web.teaching import gather_examples, teach

    rule = None if camera_from is None else CameraRule(camera_from)
    for decision in teach(api, gather_examples(paths, name, rule, min_confidence)):
        _say(decision)


@_command("delete-images")
def _delete_images(api: Client, ids: Ids) -> None:
    """Delete the stored copies of images for good. Their labels stay."""
    deletion = api.post("/images/delete", ids=ids)
    print(f"Stored copies deleted: {deletion['deleted']}")
    if missing := deletion["missing"]:
        print(f"None was stored of {', '.join(map(repr, missing))}", file=sys.stderr)


@_command("log")
def _log(api: Client, limit: int = 100, as_json: AsJson = False) -> None:
    """Print the latest decisions, as CSV."""
    columns = ("number", "time", "action", "summary", "catalog_version", "undone_by")
    rows = api.get("/decisions", limit=limit)
    for row in rows:
        row["time"] = datetime.fromtimestamp(int(row["time"]), UTC).isoformat()
    _print(rows, columns, as_json)


@_command("undo")
def _undo(
    api: Client,
    number: Annotated[int | None, typer.Argument(help="By default, the latest.")] = None,
) -> None:
    """Take a decision back."""
    _say(api.post("/undo", number=number))


@_command("redo")
def _redo(
    api: Client,
    number: Annotated[int | None, typer.Argument(help="An undo. By default, the latest.")] = None,
) -> None:
    """Take an undo back."""
    _say(api.post("/redo", number=number))


def _class_id(api: Client, typed: str) -> int:
    """Where classes are called 1, 2 and 3, a number is a name, and only `id:3` is an id."""
    from sptnet.formats.datasets import tidy_label
    from sptnet.pipeline.review.names import name_key

    rows, name = api.get("/classes"), tidy_label(typed)
    prefixes = ["id:"] if any(row["name"].isdigit() for row in rows) else ["id:", ""]
    ids = {f"{prefix}{row['id']}": row["id"] for row in rows for prefix in prefixes}
    ids |= {row["name"]: row["id"] for row in rows}
    spelt_alike = [row["id"] for row in rows if name_key(row["name"]) == name_key(name)]
    if len(spelt_alike) == 1:
        ids.setdefault(name, spelt_alike[0])
    if typed not in ids and name not in ids:
        raise UserError(f"There is no class {typed!r}. `sptnet-cli classes list` shows them.")
    return ids[typed if typed in ids else name]


def _path(api: Client, typed: str) -> str:
    return f"/classes/{_class_id(api, typed)}"


def _keys(api: Client, ids: list[str], box: str | None) -> list[int]:
    """Return the key of each id's latest arrival, or of one box of it."""
    from sptnet.formats.boxes import parse_box

    keys = []
    for image_id in ids:
        if not (held := api.get("/images", id=image_id)):
            raise UserError(f"The stream holds no vector of an image with the id {image_id!r}.")
        held.sort(key=lambda image: image["seen"])  # The latest of each box stays.
        by_box = {tuple(image["box"] or ()): image["key"] for image in held}
        wanted = next(iter(by_box)) if box is None else parse_box(box.strip("[] ").split(","))
        if wanted not in by_box or (box is None and len(by_box) > 1):
            boxes = "; ".join(",".join(map(str, each)) for each in sorted(by_box) if each)
            raise UserError(f"Give one --box of {image_id!r}. Its held boxes: {boxes or 'none'}.")
        keys.append(by_box[wanted])
    return keys


def _say(decision: dict[str, Any]) -> None:
    print(f"{decision['number']}: {decision['summary']}", flush=True)


def _print(rows: list[dict[str, Any]], columns: tuple[str, ...], as_json: bool) -> None:
    from sptnet.formats.tables import write_csv

    if as_json:
        sys.stdout.writelines(json.dumps(row) + "\n" for row in rows)
    else:
        write_csv(sys.stdout, columns, ([row[name] for name in columns] for row in rows))
