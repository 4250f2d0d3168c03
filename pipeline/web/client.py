"""Calling the API from Python, as `sptnet-cli classes` does."""

import json
import re
import time
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from sptnet.formats.errors import UserError

from .endpoint import Endpoint

_TRIES = 30
_TIMEOUT_SECONDS = 600


class Client:
    """Paths are those below /api. A refusal is raised as a UserError with the server's reason."""

    def __init__(self, endpoint: Endpoint) -> None:
        if not re.fullmatch(
            r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?(/[\w./-]*)?", endpoint.url
        ):
            raise UserError(f"{endpoint.url} is not a URL such as http://127.0.0.1:8000.")
        self._endpoint = endpoint
        local = urlsplit(endpoint.url).hostname in ("127.0.0.1", "::1", "localhost")
        self._opener = build_opener(ProxyHandler({} if local else None))

    def get(self, path: str, **query: Any) -> Any:
        return self._call(f"{path}?{urlencode(query)}", None)

    def post(self, path: str, **body: Any) -> Any:
        return self._call(path, json.dumps(body).encode())

    def upload(self, path: str, image: bytes) -> Any:
        return self._call(path, image, "application/octet-stream")

    def _call(self, path: str, body: bytes | None, kind: str = "application/json") -> Any:
        url, token = self._endpoint.url.rstrip("/"), self._endpoint.token
        request = Request(f"{url}/api{path}", body, {"Content-Type": kind})
        if token:
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        for tries_left in reversed(range(_TRIES)):
            try:
                with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                    return json.load(response)
            except HTTPError as error:
                if error.code != 503 or not tries_left:
                    raise UserError(_reason(url, error)) from error
            except (OSError, HTTPException) as error:
                reason = getattr(error, "reason", error)
                raise UserError(f"Cannot reach {url}: {reason}.") from error
            except ValueError as error:
                raise UserError(f"{url} is not an sptnet discoverer.") from error
            time.sleep(1)


def _reason(url: str, error: HTTPError) -> str:
    if error.code == 401:
        return f"{url} asks for its token. Give the right one in SPTNET_TOKEN."
    try:
        detail = json.load(error)["detail"]
    except ValueError, KeyError, TypeError:
        detail = error.reason
    if detail == "Not Found":
        return f"{url} is not an sptnet discoverer. Workers serve no API."
    return str(detail)
