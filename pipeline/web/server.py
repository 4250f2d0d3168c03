"""Serving the web application in the background."""

import ipaddress
import logging
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import uvicorn

from sptnet.formats.errors import UserError

from ..monitoring.health import LoopHealth
from ..settings import DEFAULT_PORT, StreamSettings
from .app import create_app
from .endpoint import Endpoint, kept_token

if TYPE_CHECKING:
    from ..state.discoverer import Discoverer

log = logging.getLogger(__name__)


@contextmanager
def serving(
    loops_health: Sequence[LoopHealth], discoverer: Discoverer | None, settings: StreamSettings
) -> Iterator[Endpoint]:
    """With no port given, a taken default yields to a free one."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, settings.port))
        # Or each answer on a kept connection would wait 40 ms between its head and its body.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host, port, *_ = listener.getsockname()
        endpoint = Endpoint(_url(host, port), settings.token or None)
        log.info("Serving on %s", endpoint.url)
        if discoverer is not None:
            state, link = discoverer.folder, f"{endpoint.url}/"
            keep_token = not (endpoint.token or ipaddress.ip_address(host).is_loopback)
            if keep_token:
                endpoint = Endpoint(endpoint.url, kept_token(state))
                link += f"#token={endpoint.token}"
            stack.enter_context(endpoint.advertised(state, keep_token))
            log.info("Review the classes at %s", link)
        app = create_app(loops_health, discoverer, endpoint.token)
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield endpoint
        finally:
            server.should_exit = True
            thread.join(5)


def _url(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
    except OSError as error:
        if port is None:
            return _listen(host, 0)
        raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
