"""The destinations' queues, as JSON and as a page."""

from datetime import UTC, datetime

from fastapi import APIRouter, HTTPException, Response
from pydantic import Field

from cxr_daemon.admin import destinations
from cxr_daemon.store import deliveries
from cxr_daemon.web import notices, pages
from cxr_daemon.web.notices import Notice
from cxr_daemon.web.schemas import PAGE_SIZE, Delivery, Plain, Schema, Time
from cxr_daemon.web.site import Admin

router = APIRouter()


class Queue(Schema):
    destination: str
    pending: int
    refused: int
    failed: int
    held: int
    oldest_pending_at: Time | None
    last_delivered_at: Time | None
    last_error: str | None = Field(description="The latest error of a message that is still unsent.")
    last_error_at: Time | None
    is_configured: bool = Field(description="The messages of a destination that is not are never sent.")
    check_failed_at: Time | None


class Deliveries(Schema):
    destinations: list[Queue]
    failed_checks: dict[str, str] = Field(description="Scheduled checks that failed, with no delivery since.")
    troubled: list[Delivery]
    shadow: bool


@router.get("/api/deliveries")
def get_deliveries(visitor: Admin) -> Deliveries:
    """Describe each destination's queue, and list the newest messages in trouble."""
    database, config = visitor.site.database, visitor.site.config()
    configured = [destination.name for destination in config.destinations]
    troubled = deliveries.troubled(database, PAGE_SIZE)
    visitor.audit_listing(message.study_id for message in troubled)
    found = deliveries.queues(database, configured)
    failed = destinations.failed_checks(database, found)
    queues = [
        Queue(**vars(queue), is_configured=queue.destination in configured, check_failed_at=None) for queue in found
    ]
    for queue in queues:
        if queue.destination in failed:
            queue.check_failed_at = datetime.fromtimestamp(failed[queue.destination].at, UTC)
    errors = {name: check.error for name, check in failed.items()}
    return Deliveries(destinations=queues, failed_checks=errors, troubled=troubled, shadow=config.shadow)


@router.post("/api/deliveries/retry")
def retry_deliveries(visitor: Admin, destination: Plain) -> int:
    """Try a destination's failed and waiting messages now, and return how many. It is 409 if none can be sent."""
    config = visitor.site.config()
    if destination not in [each.name for each in config.destinations]:
        raise HTTPException(409, f"The configuration has no destination {destination}, so nothing can be sent to it.")
    if config.shadow:
        raise HTTPException(409, "Nothing is sent in shadow mode.")
    visitor.audit("retry", destination)
    return deliveries.retry(visitor.site.database, destination)


@router.get("/deliveries", include_in_schema=False)
def deliveries_page(visitor: Admin) -> Response:
    return pages.page("deliveries", visitor, deliveries=get_deliveries(visitor))


@router.post("/deliveries/retry", include_in_schema=False)
def retry_on_page(visitor: Admin, destination: pages.Field) -> Response:
    count = retry_deliveries(visitor, destination)
    texts = {0: f"No message for {destination} was waiting.", 1: f"1 message for {destination} is tried again now."}
    text = texts.get(count, f"{count:,} messages for {destination} are tried again now.")
    return notices.redirect(visitor, "/deliveries", Notice(text=text))
