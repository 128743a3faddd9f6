"""The tables. Times are seconds since 1970 by the database's clock. A change here needs a migration."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

metadata = sa.MetaData()
Id = sa.BigInteger().with_variant(Integer, "sqlite")
OptionalJson = JSON(none_as_null=True)
_HAS_HEAD_START = sa.text("rank_at < received_at")


def _required(name: str, kind: Any, *more: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, *more, nullable=False, **options)


def _owned_by(table: str, name: str, **options: Any) -> Column[Any]:
    return _required(name, Id, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), **options)


def _numbered(name: str, *parts: Any) -> Table:
    return Table(name, metadata, Column("id", Id, primary_key=True), *parts, sqlite_autoincrement=True)


def _refers_to(table: str, name: str) -> Column[Any]:
    """Make a reference that outlives the row that it names."""
    return Column(name, Id, sa.ForeignKey(f"{table}.id", ondelete="SET NULL"), index=True)


def _sparse_index(name: str, column: str) -> Index:
    """Make an index over the few rows in which a column is set."""
    is_set = sa.text(f"{column} IS NOT NULL")
    return Index(name, column, sqlite_where=is_set, postgresql_where=is_set)


def _patient_details() -> list[Column[Any]]:
    return [_required(name, Text) for name in ("patient_id", "issuer", "patient_name", "birth_date", "sex")]


def _terms(name: str) -> Table:
    term = Column("term", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True)
    study_id = _owned_by("studies", "study_id", primary_key=True, index=True)
    return Table(name, metadata, term, study_id, sqlite_with_rowid=False)


def _lease() -> list[Column[Any]]:
    """Make the columns of a queue. `leases` says how they are used."""
    return [
        _required("rank", Integer),
        _required("available_at", Double),
        _required("changed_at", Double),
        _required("attempts", Integer, server_default="0"),
        Column("claim", Text),
        Column("node", Text),
    ]


# A patient ID that the RIS has retired keeps a row, which points to the surviving one.
patients = _numbered(
    "patients",
    *_patient_details(),
    Column("merged_into", Id, sa.ForeignKey("patients.id", ondelete="CASCADE")),
    Index("patients_by_id", "patient_id"),
    _sparse_index("patients_by_survivor", "merged_into"),
)

orders = _numbered(
    "orders",
    _owned_by("patients", "patient", index=True),
    *_patient_details(),
    _required("accession", Text, index=True),
    _required("changed_at", Double),
    _required("is_from_ris", Boolean, server_default=sa.false()),
    Column("context", OptionalJson),
    Column("reported_at", Double),
    Column("report_text", Text),
    _sparse_index("orders_by_report", "reported_at"),
)

studies = _numbered(
    "studies",
    _required("key", Text, unique=True),
    _required("received_at", Double),
    _required("is_read", Boolean, server_default=sa.false()),
    # These sum up the standing images, for the worklist. `state` is null if there is none.
    Column("image_id", Id),
    Column("state", Text),
    Column("label", Text),
    Column("rank_at", Double),
    Column("findings", OptionalJson),
    # Both are always set. SQLite cannot add a required column to a table that has rows.
    Column("order_id", Id, sa.ForeignKey("orders.id"), index=True),
    Column("uid", Text),
    Index("studies_worklist", "is_read", "state", "rank_at", "id"),
    Index("studies_by_label", "is_read", "label", "rank_at", "id"),
    Index("studies_by_arrival", "is_read", "state", "received_at", "id"),
    Index("studies_urgent", "is_read", "rank_at", "id", sqlite_where=_HAS_HEAD_START, postgresql_where=_HAS_HEAD_START),
)

search_terms = _terms("search_terms")
former_terms = _terms("former_terms")  # what found a study before its patient was corrected or merged

images = _numbered(
    "images",
    Column("study_id", Id, sa.ForeignKey("studies.id"), index=True),
    _required("purpose", Text),
    _required("caller", Text),
    _required("received_at", Double, index=True),
    Column("file", Text),
    Column("withdrawal", Text),
    # These repeat the header, for look-ups.
    _required("sop_instance_uid", Text, index=True),
    _required("study_uid", Text, index=True),
    _required("patient_id", Text, index=True),
    _required("accession", Text, index=True),
    _required("study_date", Text),
    _required("device", Text),
    # These name and repeat the standing result, so that counts need no join. `analysed_at` is the first result's.
    Column("result_id", Id),
    Column("analysed_at", Double),
    Column("outcome", Text),
    Column("reason_code", Text),
    Column("score", Double),
    Column("model", Text),
    Column("digest", Text),
    Column("prior", OptionalJson),
    _required("header", JSON),
    Column("sketch", LargeBinary),
    Index("images_by_outcome", "outcome", "id"),
    Index("images_by_device", "device", "id"),
    _sparse_index("images_by_file", "file"),
    _sparse_index("images_by_digest", "digest"),
)

results = _numbered(
    "results",
    _owned_by("images", "image_id", index=True),
    _required("analysed_at", Double),
    _required("verdict", JSON),
    Column("activation", LargeBinary),
)

findings = _numbered(
    "findings",
    _owned_by("results", "result_id", index=True),
    _required("name", Text),
    _required("score", Double),
    _required("threshold", Double),
    _required("flagged", Boolean),
    _required("regions", JSON),
)

# What a patient, or an image, was called until a correction or the RIS changed it.
former_identities = _numbered(
    "former_identities",
    _owned_by("patients", "patient", index=True),
    Column("study_id", Id, sa.ForeignKey("studies.id", ondelete="CASCADE"), index=True),
    _refers_to("images", "image_id"),
    *_patient_details(),
    _required("accession", Text, index=True),
    _required("study_uid", Text),
    _required("ended_at", Double),
)

# Two images that show one picture under two identities. `conflicts` says when that is over.
conflicts = _numbered(
    "conflicts",
    _required("kind", Text),
    _owned_by("images", "image_id", index=True),
    _refers_to("images", "other_id"),
    _required("found_at", Double),
)

# The images that rejection notes have named, in case a note overtakes its image.
rejections = Table(
    "rejections",
    metadata,
    Column("sop_instance_uid", Text, primary_key=True),
    _required("received_at", Double),
)

jobs = Table(
    "jobs",
    metadata,
    _owned_by("images", "id", primary_key=True, autoincrement=False),
    _required("sop_instance_uid", Text, index=True),
    _required("repeat", Boolean),
    _required("restored", Boolean, server_default=sa.false()),
    *_lease(),
    Index("jobs_due", "rank", "id"),
)

# A destination keeps its id, and so its messages, when either its name or its address changes.
destinations = _numbered("destinations", _required("name", Text), _required("kind", Text), Column("address", Text))

outbox = _numbered(
    "outbox",
    _required("destination_id", Id, sa.ForeignKey("destinations.id")),
    _required("line", Text),  # the accession number, or else the study's UID: messages in one line keep their order
    _required("format", Text),
    _required("message_id", Text),
    _required("state", Text),
    _required("created_at", Double),
    *_lease(),
    _required("unanswered", Integer, server_default="0"),  # the tries in which it may have arrived
    Column("refused_since", Double),
    Column("last_error", Text),
    # What the message states. `header` is null while it equals the image's.
    _required("statement_id", Text),
    _owned_by("studies", "study_id", index=True),
    _refers_to("images", "image_id"),
    Column("result_id", Id),
    _required("outcome", Text),
    Column("findings", OptionalJson),
    Column("priority", Text),
    Column("prior_date", Text),
    Column("withdraws", Text),
    Column("header", OptionalJson),
    _required("payload", LargeBinary),
    Index("outbox_due", "state", "destination_id", "rank", "id"),
    Index("outbox_order", "line", "destination_id", "state", "id"),
    Index("outbox_by_time", "state", "destination_id", "changed_at"),
)

candidate_results = Table(
    "candidate_results",
    metadata,
    _owned_by("images", "image_id", primary_key=True, autoincrement=False),
    _required("model", Text),
    _required("outcome", Text),
    Column("score", Double),
    Column("details", OptionalJson),  # its threshold, its reason and its findings' scores
)

# What the rules read in an order's final report. `abnormal` is null if they did not understand it.
report_labels = Table(
    "report_labels",
    metadata,
    _owned_by("orders", "order_id", primary_key=True, autoincrement=False),
    _required("changed_at", Double),  # the order's, when its report was read
    _required("phrases", Text),  # a digest of the phrases that it was read with
    Column("abnormal", Boolean),
    Column("findings", OptionalJson),
)

# How many images retention has removed, by the day on which they came.
removed_counts = Table(
    "removed_counts",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("day", "device", "outcome", "reason_code")),
    _required("images", Integer),
)

# Each reader has at most one opinion on a result.
opinions = _numbered(
    "opinions",
    _owned_by("images", "image_id", index=True),
    _owned_by("results", "result_id"),
    _required("user_name", Text),
    _required("label", Text),
    _required("agrees", Boolean),
    Column("findings", OptionalJson),
    _required("given_at", Double),
    _required("is_blind", Boolean, server_default=sa.false()),
    Index("opinions_by_result", "result_id", "user_name", unique=True),
)

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    _required("role", Text),
    _required("password_hash", Text),
    Column("saved_at", Double),  # failed sign-ins before this no longer count
)

# Those who have chosen blind mode, whether their account is local or not.
blind_readers = Table("blind_readers", metadata, Column("user_name", Text, primary_key=True))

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
    Index("audit_by_user", "user_name", "at"),
)

# The studies and images that each entry's detail names. An entry outlives them.
audit_subjects = Table(
    "audit_subjects",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("number", Id, primary_key=True, autoincrement=False),
    _owned_by("audit", "audit_id", primary_key=True, index=True),
    sqlite_with_rowid=False,
)

# Small things that all hosts share, by kind and subject: a device's drift, or a destination's last check.
facts = Table(
    "facts",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("subject", Text, primary_key=True),
    _required("at", Double),
    _required("value", JSON),
)

schedule = Table("schedule", metadata, Column("name", Text, primary_key=True), _required("due_at", Double))
