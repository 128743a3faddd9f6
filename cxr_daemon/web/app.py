"""The application: its routes, and errors as pages or as JSON."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from cxr_daemon import __version__, logs, metrics
from cxr_daemon.errors import StoreError
from cxr_daemon.web import api, pages, probes, quality, quality_pages, sign_in
from cxr_daemon.web.rendering import render
from cxr_daemon.web.site import Reader, Site

log = structlog.get_logger()


def create_app(site: Site, problem: Callable[[], str | None], ready: Callable[[], bool]) -> FastAPI:
    app = FastAPI(title="cxr-daemon", version=__version__, openapi_url=None)
    app.state.site = site
    app.include_router(probes.router(site, problem, ready))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for kind in (HTTPException, RequestValidationError, StoreError, Exception):
        app.add_exception_handler(kind, _on_error)
    if "web" not in site.config().roles:
        return app
    for router in (api.router, pages.router, quality.router, quality_pages.router, sign_in.router):
        app.include_router(router)
    if site.web.oidc:
        from cxr_daemon.web import oidc

        oidc.install(app, site, site.web.oidc)

    @app.get("/api/openapi.json", include_in_schema=False)
    def openapi(_: Reader) -> dict[str, Any]:
        return app.openapi()

    return app


def _on_error(request: Request, error: Exception) -> Response:
    status, text = _explain(error)
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": text}, status, getattr(error, "headers", None))
    if status == 401:
        return RedirectResponse(
            "/sign-in?" + urlencode({"then": request.url.path if request.method == "GET" else "/"}), 303
        )
    return render("error", status, text=text)


def _explain(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        return 422, "; ".join(f"{'.'.join(map(str, each['loc'][1:2]))}: {each['msg']}" for each in error.errors())
    metrics.ERRORS.labels("web").inc()
    if isinstance(error, StoreError):
        log.warning("store_unavailable", reason=str(error))
        return 503, "The database cannot be used just now. Try again shortly."
    log.error("request_failed", **logs.describe(error))
    return 500, "Something went wrong. The daemon's log has the details."
