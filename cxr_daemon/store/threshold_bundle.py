"""Which bundle the configured `model.threshold` was set for."""

import sqlalchemy as sa

from cxr_daemon.store import facts
from cxr_daemon.store.database import Database
from cxr_daemon.store.opening import format_note, format_of
from cxr_daemon.store.schema import images

_KIND, _SUBJECT = "configured_threshold", "model"
_LAST_MODEL = sa.select(images.c.model).where(images.c.score.is_not(None)).order_by(images.c.id.desc()).limit(1)

EARLIER_BUNDLE = "a bundle of an earlier release"


def set_for(database: Database, threshold: float, was_upgraded: bool) -> str | None:
    """Return the bundle that this threshold was first used with, or None if the threshold is new.

    The database may be empty, or still in format 0001. A release before 0.3.0 kept no note of this, so its threshold
    is taken to be for the bundle that scored its last image.
    """
    if format_of(database) is None:
        return None
    is_current = format_note(database) is None
    if is_current and (known := facts.get(database, _KIND, _SUBJECT)):
        return known["bundle"] if known["threshold"] == threshold else None
    if last := database.rows(_LAST_MODEL):
        return last[0].model
    if was_upgraded or not is_current:
        return EARLIER_BUNDLE
    return None


def remember(database: Database, threshold: float | None, bundle: str, notice: str | None) -> None:
    facts.put(database, _KIND, _SUBJECT, {"threshold": threshold, "bundle": bundle, "notice": notice})


def notice(database: Database) -> str | None:
    """Return what the administrator must be told, if the daemon has set the configured threshold aside."""
    return (facts.get(database, _KIND, _SUBJECT) or {}).get("notice")
