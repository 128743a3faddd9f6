"""The application and its routes. A page calls the API's function, so both leave the same audit trail."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from cxr_daemon import __version__
from cxr_daemon.web import (
    audit,
    deliveries,
    errors,
    pictures,
    probes,
    quality,
    quality_pages,
    reviews,
    sign_in,
    study,
    unscored,
    worklist,
)
from cxr_daemon.web.site import Reader, Site

_SUBJECTS = (worklist, study, reviews, pictures, quality, quality_pages, deliveries, unscored, audit, sign_in)


def create_app(site: Site, problem: Callable[[], str | None], ready: Callable[[], bool]) -> FastAPI:
    app = FastAPI(title="cxr-daemon", version=__version__, openapi_url=None)
    app.state.site = site
    app.include_router(probes.router(site, problem, ready))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for kind in errors.KINDS:
        app.add_exception_handler(kind, errors.answer)
    if "web" not in site.config().roles:
        return app
    for subject in _SUBJECTS:
        app.include_router(subject.router)
    if site.web.oidc:
        from cxr_daemon.web import oidc

        oidc.install(app, site, site.web.oidc)

    @app.get("/api/openapi.json", include_in_schema=False)
    def openapi(_: Reader) -> dict[str, Any]:
        return app.openapi()

    return app
