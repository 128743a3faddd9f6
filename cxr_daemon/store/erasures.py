"""The studies that `erase` has removed, so that they are not fetched from the archive again.

Only a digest of each study's UID is kept, and only for longer than catch-up can reach back.
"""

import sqlalchemy as sa

from cxr_daemon.store import facts
from cxr_daemon.store.database import Database
from cxr_daemon.store.schema import images

_KIND = "erased study"
_KEPT = 35 * 86400


def remember(database: Database, chosen: sa.ColumnElement[bool]) -> None:
    """Note the studies of the chosen images, which are about to be erased."""
    for row in database.rows(sa.select(images.c.study_uid).where(chosen).distinct()):
        facts.put(database, _KIND, facts.digest(row.study_uid), True)


def was_erased(database: Database, study_uid: str) -> bool:
    return bool(facts.get(database, _KIND, facts.digest(study_uid)))


def expire(database: Database) -> None:
    facts.expire(database, _KIND, _KEPT)
