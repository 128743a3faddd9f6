"""What the pages of a signed-in user have in common: their banners, and the notice of the last action."""

from typing import Annotated, Any

from fastapi import Form, Response

from cxr_daemon.domain.audit import Kind, Subject
from cxr_daemon.quality import drift
from cxr_daemon.store import audit_trail
from cxr_daemon.web import notices
from cxr_daemon.web.rendering import render
from cxr_daemon.web.schemas import NO_NUL, PAGE_SIZE
from cxr_daemon.web.site import NOTICE_COOKIE, Visitor

Field = Annotated[str, Form(max_length=200, pattern=NO_NUL)]


def page(template: str, visitor: Visitor, **values: Any) -> Response:
    """Render a page for a visitor."""
    database = visitor.site.database
    notice, notice_about = notices.pending(visitor), None
    if notice and notice.study_id:
        subject = Subject(Kind.STUDY, notice.study_id)
        notice_about = audit_trail.identities(database, [subject]).get(subject)
    response = render(
        template,
        visitor=visitor,
        shown_name=audit_trail.known_as(database, [visitor.name]).get(visitor.name, visitor.name),
        drifting=drift.drifting_devices(database),
        shadow=visitor.site.config().shadow,
        page_size=PAGE_SIZE,
        notice=notice,
        notice_about=notice_about,
        **values,
    )
    if notice:
        response.delete_cookie(NOTICE_COOKIE)
    return response
