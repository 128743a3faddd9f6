"""The tables. Times are seconds since 1970 by the database's clock. A change here needs a migration."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

metadata = sa.MetaData()
Id = sa.BigInteger().with_variant(Integer, "sqlite")


def _required(name: str, kind: Any, *more: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, *more, nullable=False, **options)


def _owned_by(table: str, name: str, **options: Any) -> Column[Any]:
    return _required(name, Id, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), **options)


def _numbered(name: str, *parts: Any) -> Table:
    return Table(name, metadata, Column("id", Id, primary_key=True), *parts, sqlite_autoincrement=True)


def _lease() -> list[Column[Any]]:
    """`available_at` is when the row may next be claimed, which for a claimed row is the end of its lease."""
    return [
        _required("available_at", Double),
        _required("attempts", Integer, server_default="0"),
        Column("claim", Text),
        Column("node", Text),
    ]


studies = _numbered(
    "studies",
    _required("key", Text, unique=True),
    _required("received_at", Double),
    _required("is_read", Boolean, server_default=sa.false()),
    # The rest repeats the deciding image, the most severe. `state` is null once every image is withdrawn.
    Column("image_id", Id),
    Column("state", Text),
    Column("label", Text),
    Column("rank_at", Double),
    Column("announced", JSON),  # the state that each destination was last told
    Index("studies_worklist", "is_read", "state", "rank_at", "id"),
    Index("studies_by_label", "is_read", "label", "rank_at", "id"),
)

search_terms = Table(
    "search_terms",
    metadata,
    Column("term", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
    _owned_by("studies", "study_id", primary_key=True, index=True),
    sqlite_with_rowid=False,
)

images = _numbered(
    "images",
    Column("study_id", Id, sa.ForeignKey("studies.id"), index=True),
    _required("sop_instance_uid", Text, index=True),
    _required("patient_id", Text, index=True),
    _required("accession", Text, index=True),
    _required("study_date", Text),
    _required("caller", Text),
    _required("device", Text),
    _required("received_at", Double, index=True),
    Column("file", Text),
    Column("analysed_at", Double),
    Column("outcome", Text),
    Column("reason_code", Text),
    Column("score", Double),
    Column("model", Text),
    _required("withdrawn", Boolean, server_default=sa.false()),
    Column("report_id", Text),
    Column("sent_to", JSON),
    _required("header", JSON),
    Column("verdict", JSON),
    Column("activation", LargeBinary),
    Column("thumbprint", LargeBinary),
    Index("images_by_outcome", "outcome", "id"),
    Index("images_by_device", "device", "id"),
    Index(
        "images_by_file", "file", sqlite_where=sa.text("file IS NOT NULL"), postgresql_where=sa.text("file IS NOT NULL")
    ),
)

jobs = Table(
    "jobs",
    metadata,
    _owned_by("images", "id", primary_key=True, autoincrement=False),
    _required("sop_instance_uid", Text, index=True),
    _required("repeat", Boolean),
    *_lease(),
    Index("jobs_due", "available_at", "id"),
)

outbox = _numbered(
    "outbox",
    _owned_by("images", "image_id", index=True),
    _required("destination", Text),
    _required("study_uid", Text),
    _required("format", Text),
    _required("message_id", Text),
    _required(
        "state", Text
    ),  # pending, delivered, failed or superseded; the last three keep their time in available_at
    _required("created_at", Double),
    *_lease(),
    _required("refusals", Integer, server_default="0"),
    Column("last_error", Text),
    _required("payload", LargeBinary),
    Index("outbox_due", "state", "destination", "available_at", "id"),
    Index("outbox_order", "study_uid", "destination", "state", "id"),
)

candidate_results = Table(
    "candidate_results",
    metadata,
    _owned_by("images", "image_id", primary_key=True, autoincrement=False),
    _required("model", Text),
    _required("outcome", Text),
    Column("score", Double),
)

feedback = Table(
    "feedback",
    metadata,
    _owned_by("images", "image_id", primary_key=True, autoincrement=False),
    _required("label", Text),
    _required("agrees", Boolean),
    _required("user_name", Text),
    _required("given_at", Double),
)

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    _required("role", Text),
    _required("password_hash", Text),
)

sessions = Table(
    "sessions",
    metadata,
    Column("token_hash", Text, primary_key=True),
    _required("user_name", Text),
    _required("role", Text),
    _required("expires_at", Double),
    Column("active_at", Double),  # null for an API token, which does not idle out
)

audit = _numbered(
    "audit",
    _required("at", Double, index=True),
    _required("user_name", Text),
    _required("address", Text),
    _required("action", Text),
    _required("detail", Text),
    Index("audit_by_action", "action", "at"),
)

# What scheduled jobs found, by subject: a device's drift and baseline, or a destination's last check.
findings = Table(
    "findings",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("subject", Text, primary_key=True),
    _required("at", Double),
    _required("value", JSON),
)

schedule = Table("schedule", metadata, Column("name", Text, primary_key=True), _required("due_at", Double))
