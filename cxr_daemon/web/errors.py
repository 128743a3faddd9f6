"""Errors in plain words, as pages or as JSON."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import structlog
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException

from cxr_daemon import logs, metrics
from cxr_daemon.errors import StoreError
from cxr_daemon.web.rendering import render

log = structlog.get_logger()

KINDS = (HTTPException, RequestValidationError, StoreError, Exception)


def answer(request: Request, error: Exception) -> Response:
    """Turn an error into the response for a program or for a person."""
    status, text = _explain(error)
    if request.url.path.startswith("/api/") and not _is_download(request):
        return JSONResponse({"detail": text}, status, getattr(error, "headers", None))
    if status == 401:
        return _to_sign_in(request)
    return render("error", status, text=text, study=_study_page(request))


def _is_download(request: Request) -> bool:
    """Tell whether a person has followed a link to a file of the API's."""
    return request.url.path.endswith(".csv") and "text/html" in request.headers.get("accept", "")


def _to_sign_in(request: Request) -> Response:
    """Send a person to sign in, and from there back to the page. A form that was lost is owned up to."""
    if request.method == "GET":
        values = {"then": f"{request.url.path}?{request.url.query}".removesuffix("?")}
    else:
        values = {"then": _study_page(request) or "/", "why": "unsaved"}
    return RedirectResponse(f"/sign-in?{urlencode(values)}", 303)


def _study_page(request: Request) -> str | None:
    """Return the address of the study whose review this request is."""
    if review := re.fullmatch(r"(/studies/[0-9]+)/review", request.url.path):
        return f"{review[1]}?{request.url.query}".removesuffix("?")
    return None


def _explain(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        if error.detail == "Not Found":
            return error.status_code, "There is nothing at this address."
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        return 422, " ".join(dict.fromkeys(map(_mistake, error.errors())))
    metrics.ERRORS.labels("web").inc()
    if isinstance(error, StoreError):
        log.warning("store_unavailable", reason=str(error))
        return 503, "The database cannot be used just now. Try again shortly."
    log.error("request_failed", **logs.describe(error))
    return 500, "Something went wrong. The daemon's log has the details."


def _mistake(found: Mapping[str, Any]) -> str:
    """Say what is wrong with one value of a request, without the pattern that it had to match."""
    place, name = found["loc"][0], "".join(map(str, found["loc"][1:2]))
    if place == "path":
        return "The number in this address is not valid."
    if place == "query":
        return f"The value of '{name}' in this address is not valid."
    if found["type"] == "string_pattern_mismatch":
        return f"The value of '{name}' is not valid."
    return f"{name or 'The request'}: {found['msg']}."
