"""Confirmations. An action leaves one in a cookie, which names no patient, and the next page shows it once."""

from urllib.parse import quote, unquote

from fastapi import Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from cxr_daemon.web.schemas import Id, Schema
from cxr_daemon.web.site import NOTICE_COOKIE, Visitor

_SECONDS = 30


class Notice(Schema):
    text: str
    study_id: Id | None = None
    """The study that it is about. The page names its patient."""
    undo: dict[str, str] | None = None
    """The fields of the review form that reverses the action."""
    next: str | None = None
    """The address of the next study, where the reader has stayed on this one."""


def redirect(visitor: Visitor, address: str, notice: Notice) -> Response:
    """Send the browser to a page, which then shows a notice."""
    response = RedirectResponse(address, 303)
    value = quote(notice.model_dump_json(exclude_none=True), safe="")
    response.set_cookie(NOTICE_COOKIE, value, _SECONDS, httponly=True, secure=visitor.site.web.is_https)
    return response


def pending(visitor: Visitor) -> Notice | None:
    """Return the notice that waits for a visitor. A page's own refresh gets none."""
    if visitor.is_polling or not visitor.notice:
        return None
    try:
        return Notice.model_validate_json(unquote(visitor.notice))
    except ValidationError:
        return None
