"""The HTTP server of a running stream: metrics and health."""

import logging
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sptnet.formats.errors import UserError
from sptnet.pipeline.health import Pulse
from sptnet.pipeline.settings import DEFAULT_PORT

log = logging.getLogger(__name__)


def create_app(pulses: Sequence[Pulse]) -> FastAPI:
    # FastAPI's documentation pages would load their scripts from a CDN.
    app = FastAPI(title="sptnet", docs_url=None, redoc_url=None)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz", response_class=PlainTextResponse)
    async def healthy() -> Response:
        """503 when a loop is stuck, which a restart may cure."""
        return _verdict(pulse.sickness() for pulse in pulses)

    @app.get("/readyz", response_class=PlainTextResponse)
    async def ready() -> Response:
        """503 while starting, stuck or cut off from Kafka."""
        return _verdict(pulse.obstacle() for pulse in pulses)

    return app


def _verdict(problems: Iterable[str | None]) -> Response:
    text = "\n".join(filter(None, problems))
    return PlainTextResponse(f"{text or 'ok'}\n", 503 if text else 200)


@contextmanager
def serving(app: FastAPI, host: str, port: int | None) -> Iterator[None]:
    """Serve in the background. With no port given, a taken default yields to a free one."""
    listener = _listen(host, port)
    log.info("Serving on http://%s:%d", host, listener.getsockname()[1])
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(5)
        listener.close()


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
    except OSError as error:
        if port is None:
            return _listen(host, 0)
        raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
