"""The review page's actions, from a shell."""

import json
import logging
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from sptnet.cli.options import Token, setting
from sptnet.formats.errors import UserError
from sptnet.pipeline.settings import MODEL_PATH, StreamSettings
from sptnet.pipeline.web.client import Client
from sptnet.pipeline.web.endpoint import Endpoint

classes = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="List, name, merge and teach a stream's classes, whether it runs or not.",
)

Class = Annotated[str, typer.Argument(metavar="CLASS", help="Its name, or its id.")]
Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="Images' ids, as in the results.")]
NewName = Annotated[str | None, typer.Option(help="The new class's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="One JSON line a row, instead of CSV.")]


@contextmanager
def _connect(
    state: Annotated[Path | None, setting("state", "The stream's state folder.")] = None,
    url: Annotated[str | None, setting("url", "Or the address of its discoverer.")] = None,
    model: Annotated[
        Path | None, setting("model", "A stopped stream's model folder, if that has moved.")
    ] = None,
    token: Token = None,
) -> Iterator[Client]:
    """Reach a running stream's API, or serve a stopped stream's for the length of the command."""
    from sptnet.formats import state_folder

    if url is not None:
        yield Client(Endpoint(url, token))
    elif state is None:
        raise UserError("Give --state DIR or --url URL.")
    elif state_folder.in_use(state):
        yield Client(Endpoint.of_running(state, token))
    else:
        from sptnet.formats.model_folder import ModelFolder
        from sptnet.pipeline.service import reviewing

        with closing(state_folder.connect(state)) as connection:
            model = model or Path(state_folder.read_meta(connection, MODEL_PATH, ""))
            wanted = state_folder.read_meta(connection, "model")
        if not model.is_dir() or ModelFolder.open(model).id != wanted:
            raise UserError(f"{state} belongs to model {wanted}. Give its folder with --model.")
        logging.getLogger("sptnet").setLevel(logging.WARNING)
        settings = StreamSettings(port=0, token=secrets.token_urlsafe())
        with reviewing(ModelFolder.open(model), state, settings) as endpoint:
            yield Client(endpoint)


def _command(name: str) -> Callable[[Callable[..., Any]], None]:
    """Register a function of a client, with the options of `_connect`. A decision is printed."""
    where = signature(_connect).parameters

    def register(function: Callable[..., Any]) -> None:
        @wraps(function)
        def command(**arguments: Any) -> None:
            with _connect(**{option: arguments.pop(option) for option in where}) as api:
                if decision := function(api, **arguments):
                    _say(decision)

        _, *own = signature(function).parameters.values()
        shared = [option.replace(kind=Parameter.KEYWORD_ONLY) for option in where.values()]
        command.__signature__ = signature(function).replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
        command.__annotations__ = _connect.__annotations__ | function.__annotations__
        classes.command(name)(command)

    return register


@_command("list")
def _list(
    api: Client,
    awaiting: Annotated[bool, typer.Option("--awaiting", help="Only the review queue.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the classes, as CSV."""
    rows = [row for row in api.get("/classes") if row["awaiting"] or not awaiting]
    _print(rows, ("id", "name", "size", "recent", "known", "awaiting", "dismissed"), as_json)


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
    as_json: AsJson = False,
) -> None:
    """Print the images that are held of a class, as CSV."""
    path = "/novel" if which is None else f"{_path(api, which)}/images"
    rows = api.get(path, order=order, limit=limit)["images"]
    _print(rows, ("id", "key", "label", "pinned", "stored"), as_json)


@_command("similar")
def _similar(api: Client, image: Path, limit: int = 24) -> None:
    """Print an image's answer and its nearest stored images, as JSON."""
    from sptnet.pipeline.web.teaching import read_upload

    print(json.dumps(api.upload(f"/similar?limit={limit}", read_upload(image))))


@_command("rename")
def _rename(api: Client, which: Class, name: str) -> Any:
    """Name a class."""
    return api.post(f"{_path(api, which)}/rename", name=name)


@_command("merge")
def _merge(api: Client, which: Class, into: str) -> Any:
    """Merge a class into another, whose name and id stay."""
    return api.post(f"{_path(api, which)}/merge", into=_class_id(api, into))


@_command("split")
def _split(api: Client, which: Class, name: NewName = None) -> Any:
    """Split a class in two."""
    return api.post(f"{_path(api, which)}/split", name=name)


@_command("dismiss")
def _dismiss(api: Client, which: Class) -> Any:
    """Mark junk or background: still answered, but out of the novel rate and the queue."""
    return api.post(f"{_path(api, which)}/dismiss")


@_command("reinstate")
def _reinstate(api: Client, which: Class) -> Any:
    """End a dismissal."""
    return api.post(f"{_path(api, which)}/reinstate")


@_command("retire")
def _retire(api: Client, which: Class) -> Any:
    """Stop answering a class."""
    return api.post(f"{_path(api, which)}/retire")


@_command("move")
def _move(api: Client, ids: Ids, to: Annotated[str, typer.Option(help="A class.")]) -> Any:
    """Move images into a class."""
    return api.post("/images/move", keys=_keys(api, ids), class_id=_class_id(api, to))


@_command("set-aside")
def _set_aside(api: Client, ids: Ids) -> Any:
    """Take images out of their classes, and keep them out of new ones."""
    return api.post("/images/move", keys=_keys(api, ids), class_id=None)


@_command("create")
def _create(api: Client, ids: Ids, name: NewName = None) -> Any:
    """Make a class from images that the stream has seen."""
    return api.post("/classes", keys=_keys(api, ids), name=name)


@_command("add")
def _add(
    api: Client,
    paths: Annotated[list[Path], typer.Argument(help="Example images, or folders of them.")],
    name: Annotated[
        str | None, typer.Option(help="Their class. Without it, folders name the classes.")
    ] = None,
) -> None:
    """Teach one class, or a folder of class folders, from a few examples each."""
    from sptnet.pipeline.web.teaching import gather_lessons, teach

    for decision in teach(api, gather_lessons(paths, name)):
        _say(decision)


@_command("delete-images")
def _delete_images(api: Client, ids: Ids) -> None:
    """Delete the stored copies of images for good. Their labels stay."""
    deleted = api.post("/images/delete", ids=ids)
    print(f"Stored copies deleted: {sum(deleted.values())}")
    if missing := [image_id for image_id, count in deleted.items() if not count]:
        print(f"None was stored of {', '.join(map(repr, missing))}", file=sys.stderr)


@_command("log")
def _log(api: Client, limit: int = 100, as_json: AsJson = False) -> None:
    """Print the latest decisions, as CSV."""
    columns = ("number", "time", "action", "summary", "catalog_version", "undone_by")
    _print(api.get("/decisions", limit=limit), columns, as_json)


@_command("undo")
def _undo(
    api: Client,
    number: Annotated[int | None, typer.Argument(help="By default, the latest.")] = None,
) -> Any:
    """Take a decision back."""
    return api.post("/undo", number=number)


def _class_id(api: Client, typed: str) -> int:
    """A name wins over an id, since classes may be called 1, 2 and 3. `id:3` is always an id."""
    from sptnet.formats.datasets import tidy_label

    rows, name = api.get("/classes"), tidy_label(typed)
    ids = {form: row["id"] for row in rows for form in (str(row["id"]), f"id:{row['id']}")}
    ids |= {row["name"]: row["id"] for row in rows}
    if typed not in ids and name not in ids:
        raise UserError(f"There is no class {typed!r}. `sptnet-cli classes list` shows them.")
    return ids[typed if typed in ids else name]


def _path(api: Client, typed: str) -> str:
    return f"/classes/{_class_id(api, typed)}"


def _keys(api: Client, ids: list[str]) -> list[int]:
    keys = []
    for image_id in ids:
        if not (held := api.get("/images", id=image_id)):
            raise UserError(f"The stream holds no vector of an image with the id {image_id!r}.")
        keys.append(max(image["key"] for image in held))
    return keys


def _say(decision: dict[str, Any]) -> None:
    print(f"{decision['number']}: {decision['summary']}", flush=True)


def _print(rows: list[dict[str, Any]], columns: tuple[str, ...], as_json: bool) -> None:
    from sptnet.formats.tables import write_csv

    if as_json:
        sys.stdout.writelines(json.dumps(row) + "\n" for row in rows)
    else:
        write_csv(sys.stdout, columns, ([row[name] for name in columns] for row in rows))
