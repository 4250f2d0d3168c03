"""The web application: metrics and health, and with a discoverer the API and the review page."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import BackgroundTasks, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from sptnet.formats.errors import UserError

from ..monitoring.health import LoopHealth
from ..review.errors import ConflictError, NotFoundError
from .guard import Guard

if TYPE_CHECKING:
    from ..state.discoverer import Discoverer

_STATUS: dict[type, int] = {NotFoundError: 404, ConflictError: 409}


def create_app(
    loops_health: Sequence[LoopHealth], discoverer: Discoverer | None, token: str | None
) -> FastAPI:
    # FastAPI's documentation pages would load their scripts from a CDN.
    app = FastAPI(title="sptnet", version=version("sptnet"), docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics(afterwards: BackgroundTasks) -> Response:
        text = generate_latest()
        if discoverer is not None:
            text += generate_latest(app.state.quality)
            afterwards.add_task(app.state.quality.renew)
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz", response_class=PlainTextResponse)
    async def healthy() -> Response:
        """503 when a loop is stuck, which a restart may cure."""
        return _verdict(health.sickness() for health in loops_health)

    @app.get("/readyz", response_class=PlainTextResponse)
    async def ready() -> Response:
        """503 while starting, stuck or cut off from Kafka."""
        return _verdict(health.obstacle() for health in loops_health)

    if discoverer is not None:
        _add_review(app, discoverer, live=bool(loops_health))
    return app


def _add_review(app: FastAPI, discoverer: Discoverer, live: bool) -> None:
    # A worker loads none of the review code.
    from ..audit.service import AuditService
    from ..monitoring.quality import QualityMetrics
    from ..review.service import ReviewService
    from . import audit, corrections
    from .api import router

    app.state.review = ReviewService(discoverer, live)
    app.state.audit = AuditService(discoverer)
    app.state.quality = QualityMetrics(discoverer, app.state.audit)
    app.include_router(router)
    app.include_router(audit.router)
    app.include_router(corrections.router)
    app.add_exception_handler(UserError, _explain)
    app.add_exception_handler(ClientDisconnect, _explain)
    app.add_exception_handler(RequestValidationError, _explain_invalid)
    static = Path(__file__).with_name("static")
    app.mount("/static", StaticFiles(directory=static, follow_symlink=True))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(static / "index.html")


def _verdict(problems: Iterable[str | None]) -> Response:
    text = "\n".join(filter(None, problems))
    return PlainTextResponse(f"{text or 'ok'}\n", 503 if text else 200)


async def _explain(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, _STATUS.get(type(error), 422))


async def _explain_invalid(_: Request, error: Any) -> Response:
    """One line, like every other refusal. FastAPI's own answer would echo a whole upload."""
    first = error.errors()[0]
    line = f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}."
    if isinstance(first.get("input"), bytes):
        line = "Send JSON, with the header Content-Type: application/json."
    return JSONResponse({"detail": line.encode(errors="replace").decode()}, 422)
