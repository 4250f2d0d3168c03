"""Giving a command a stream's API, whether the stream runs or not."""

import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from sptnet.cli.options import Token, setting
from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import ModelFolder
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.web.client import Client
from sptnet.pipeline.web.endpoint import Endpoint


def connected(function: Callable[..., None]) -> Callable[..., None]:
    """Make a command of a function whose first parameter is a client. It gains options."""
    where = signature(_connect).parameters

    @wraps(function)
    def command(**arguments: Any) -> None:
        with _connect(**{option: arguments.pop(option) for option in where}) as api:
            function(api, **arguments)

    _, *own = signature(function).parameters.values()
    added = [option.replace(kind=Parameter.KEYWORD_ONLY) for option in where.values()]
    command.__signature__ = Signature([*own, *added])  # type: ignore[attr-defined]
    command.__annotations__ = _connect.__annotations__ | function.__annotations__
    return command


@contextmanager
def _connect(
    state: Annotated[Path | None, setting("state", "The stream's state folder.")] = None,
    url: Annotated[str | None, setting("url", "Or the address of its discoverer.")] = None,
    model: Annotated[
        Path | None, setting("model", "A stopped stream's model folder, if that has moved.")
    ] = None,
    token: Token = None,
) -> Iterator[Client]:
    if state is None:
        if url is None:
            raise UserError("Give --state DIR or --url URL.")
        yield Client(Endpoint(url, token))
        return
    from sptnet.pipeline.state.reader import read_state
    from sptnet.pipeline.state.store import in_use

    with read_state(state) as reader:
        noted = {name: reader.get(name) for name in ("state", "model", "model_path")}
    if url or in_use(state):
        endpoint = Endpoint(url, token) if url else Endpoint.of_running(state, token)
        api = Client(endpoint)
        # The address may be a container's, and here belong to another process.
        if api.get("/overview")["state"] != noted["state"]:
            raise UserError(f"{endpoint.url} serves another stream than {state}. Give its --url.")
        yield api
        return

    from sptnet.pipeline.service import reviewing

    model = model or noted["model_path"]
    if not (model and Path(model).is_dir() and ModelFolder.open(model).id == noted["model"]):
        raise UserError(f"{state} belongs to model {noted['model']}. Give its folder as --model.")
    logging.getLogger("sptnet").setLevel(logging.WARNING)
    settings = StreamSettings(port=0, token=secrets.token_urlsafe())
    with reviewing(ModelFolder.open(model), state, settings) as endpoint:
        yield Client(endpoint)
