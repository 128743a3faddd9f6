"""What readers say of results. Each reader has at most one opinion on a result, and it follows a corrected image."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import sqlalchemy as sa

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.store import serialising
from cxr_daemon.store.database import NOW, Database, Transaction
from cxr_daemon.store.schema import images, opinions

_newer = opinions.alias("newer")
LATEST = (opinions.c.image_id == images.c.id) & ~sa.exists().where(
    _newer.c.image_id == opinions.c.image_id, _newer.c.id > opinions.c.id
)
"""The condition that joins an image to the latest opinion on it, which is the one that figures count."""


@dataclass(frozen=True)
class Opinion:
    image_id: int
    result_id: int
    """The result that the reader saw."""
    user_name: str
    label: str
    """The class that the reader gives the image."""
    agrees: bool
    findings: Mapping[FindingName, bool] = field(default_factory=dict)
    """Whether each finding that the reader judged is present."""
    given_at: float = 0
    """Set by the store."""
    is_blind: bool = False
    """Whether the reader had not been shown the study's result."""


def save(transaction: Transaction, opinion: Opinion) -> None:
    """Store an opinion, in place of the same reader's earlier one on that result."""
    take_back(transaction, opinion.result_id, opinion.user_name)
    plain = ("image_id", "result_id", "user_name", "label", "agrees", "is_blind")
    values = {name: getattr(opinion, name) for name in plain}
    transaction.execute(opinions.insert().values(**values, findings=dict(opinion.findings) or None, given_at=NOW))


def take_back(transaction: Transaction, result_id: int, user_name: str) -> bool:
    theirs = opinions.delete().where(opinions.c.result_id == result_id, opinions.c.user_name == user_name)
    return bool(transaction.execute(theirs).rowcount)


def on_images(database: Database, image_ids: Collection[int]) -> list[Opinion]:
    """Return every opinion on any result of these images, oldest first."""
    rows = database.rows(sa.select(opinions).where(opinions.c.image_id.in_(image_ids)).order_by(opinions.c.id))
    return [
        Opinion(
            row.image_id,
            row.result_id,
            row.user_name,
            row.label,
            row.agrees,
            serialising.load_presence(row.findings),
            row.given_at,
            row.is_blind,
        )
        for row in rows
    ]
