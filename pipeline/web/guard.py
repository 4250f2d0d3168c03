"""What every request passes before the API sees it: who sends it, how large it is, and the load."""

import asyncio
import re
import secrets
from collections import Counter

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .endpoint import MAX_UPLOAD_BYTES

MAX_JSON_BYTES = 2**20
# Uploads wait for the network in the server's 40 threads, and must leave some for the page.
_CAPACITY = Counter(requests=64, uploads=32, bytes=4 * MAX_UPLOAD_BYTES)
_UPLOADS = ("/api/predict", "/api/similar", "/api/examples", "/api/uploads")
_BODY_SECONDS = 120
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Guards /api. The page's own files, the metrics and the health checks hold no user data.

    The token travels in a header, never in a cookie, which a browser would attach for any site.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token
        self._load: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] != "http" or not scope["path"].startswith("/api"):
            return await self._app(scope, receive, send_with_headers)
        headers, is_upload = Headers(scope=scope), scope["path"] in _UPLOADS
        limit = MAX_UPLOAD_BYTES if is_upload else MAX_JSON_BYTES
        size = limit if "transfer-encoding" in headers else int(headers.get("content-length", 0))
        load = Counter(requests=1, uploads=is_upload, bytes=size * is_upload)
        try:
            self._check_sender(headers)
            _check_size(size, limit)
            if not self._load + load <= _CAPACITY:
                raise HTTPException(503, "Too many requests at once.", {"Retry-After": "1"})
        except HTTPException as error:
            refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            return await refusal(scope, receive, send_with_headers)
        self._load += load
        try:
            await self._app(scope, _limited(receive, limit), send_with_headers)
        finally:
            self._load -= load

    def _check_sender(self, headers: Headers) -> None:
        host = headers.get("host", "")
        if self._token is not None:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = secrets.compare_digest(given.strip().encode(), self._token.encode())
            if not (matches and scheme.lower() == "bearer"):
                message = "This needs the stream's token, as Authorization: Bearer TOKEN."
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
            return
        # A site can point its own name at 127.0.0.1, but the browser then sends that name.
        if not _LOOPBACK_HOST.fullmatch(host):
            raise HTTPException(403, "To be reached under this name, set SPTNET_TOKEN.")
        same_site = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        if not same_site or headers.get("origin", f"http://{host}") != f"http://{host}":
            raise HTTPException(403, "Requests from other sites are refused.")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"This request may hold at most {limit // 2**20} MiB.")


def _limited(receive: Receive, limit: int) -> Receive:
    """A body of undeclared length is cut off at the limit, and a slow one gives up its place."""
    size, deadline = 0, asyncio.get_running_loop().time() + _BODY_SECONDS

    async def receive_limited() -> Message:
        nonlocal size
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, "The request took too long to arrive.") from None
        size += len(message.get("body", b""))
        _check_size(size, limit)
        return message

    return receive_limited
