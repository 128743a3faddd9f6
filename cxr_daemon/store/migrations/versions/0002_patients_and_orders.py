"""Give patients, orders, results and findings rows of their own, and record what each message states.

Rows are copied by whole-table statements. Only the search terms and the audit trail's index pass through Python.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import context, op

from cxr_daemon.domain.audit import subjects
from cxr_daemon.domain.identity import words
from cxr_daemon.domain.search import terms

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
REBUILT = ("jobs", "outbox", "candidate_results", "feedback", "images")
"""The old forms of these tables are renamed, copied from and dropped, in this order."""

INDEXES = {
    "patients_by_id": ("patients", "patient_id"),
    "ix_orders_patient": ("orders", "patient"),
    "ix_orders_accession": ("orders", "accession"),
    "ix_studies_order_id": ("studies", "order_id"),
    "ix_images_study_id": ("images", "study_id"),
    "ix_images_received_at": ("images", "received_at"),
    "ix_images_sop_instance_uid": ("images", "sop_instance_uid"),
    "ix_images_study_uid": ("images", "study_uid"),
    "ix_images_patient_id": ("images", "patient_id"),
    "ix_images_accession": ("images", "accession"),
    "images_by_outcome": ("images", "outcome", "id"),
    "images_by_device": ("images", "device", "id"),
    "ix_results_image_id": ("results", "image_id"),
    "ix_findings_result_id": ("findings", "result_id"),
    "ix_former_identities_patient": ("former_identities", "patient"),
    "ix_former_identities_study_id": ("former_identities", "study_id"),
    "ix_former_identities_image_id": ("former_identities", "image_id"),
    "ix_former_identities_accession": ("former_identities", "accession"),
    "ix_conflicts_image_id": ("conflicts", "image_id"),
    "ix_conflicts_other_id": ("conflicts", "other_id"),
    "ix_jobs_sop_instance_uid": ("jobs", "sop_instance_uid"),
    "jobs_due": ("jobs", "rank", "id"),
    "ix_outbox_study_id": ("outbox", "study_id"),
    "ix_outbox_image_id": ("outbox", "image_id"),
    "outbox_due": ("outbox", "state", "destination_id", "rank", "id"),
    "outbox_order": ("outbox", "line", "destination_id", "state", "id"),
    "outbox_by_time": ("outbox", "state", "destination_id", "changed_at"),
    "ix_opinions_image_id": ("opinions", "image_id"),
    "studies_by_arrival": ("studies", "is_read", "state", "received_at", "id"),
    "ix_former_terms_study_id": ("former_terms", "study_id"),
    "audit_by_user": ("audit", "user_name", "at"),
    "ix_audit_subjects_audit_id": ("audit_subjects", "audit_id"),
}
SPARSE_INDEXES = {
    "patients_by_survivor": ("patients", "merged_into"),
    "orders_by_report": ("orders", "reported_at"),
    "images_by_file": ("images", "file"),
    "images_by_digest": ("images", "digest"),
}
_PLAIN_NAME = re.compile(r"[A-Za-z0-9^]{0,64}")
_PLAIN_NUMBER = re.compile(r"[A-Za-z]{0,32}[1-9][0-9]{0,31}")
"""A name or a number like these has no other terms than its words."""


def upgrade() -> None:
    op.rename_table("findings", "facts")
    for name in REBUILT:
        op.rename_table(name, f"old_{name}")
    _create_tables()
    steps = {
        "grouping studies by patient and order": _copy_patients_and_orders,
        "copying images and results": _copy_images,
        "copying messages": _copy_messages,
        "finding withdrawals": _mark_withdrawals,
        "adding search terms": _renew_search_terms,
        "indexing the audit trail": _index_audit_trail,
        "removing the old tables": _drop_old_tables,
        "making indexes": _create_indexes,
    }
    for number, (doing, step) in enumerate(steps.items(), start=1):
        context.config.attributes["on_progress"](f"step {number} of {len(steps)}: {doing}")
        step()


def _drop_old_tables() -> None:
    _keep_counting()
    for name in REBUILT:
        op.drop_table(f"old_{name}")
    # SQLite before 3.35 cannot drop a column, so the one that is no longer needed takes a new one's part.
    op.execute("ALTER TABLE studies RENAME COLUMN announced TO findings")
    op.execute("UPDATE studies SET findings = NULL")


def _create_indexes() -> None:
    for name, (table, *columns) in INDEXES.items():
        op.create_index(name, table, columns)
    for name, (table, column) in SPARSE_INDEXES.items():
        is_set = sa.text(f"{column} IS NOT NULL")
        op.create_index(name, table, [column], sqlite_where=is_set, postgresql_where=is_set)
    urgent = sa.text("rank_at < received_at")
    op.create_index(
        "studies_urgent", "studies", ["is_read", "rank_at", "id"], sqlite_where=urgent, postgresql_where=urgent
    )
    op.create_index("opinions_by_result", "opinions", ["result_id", "user_name"], unique=True)


def _is_sqlite() -> bool:
    return op.get_bind().dialect.name == "sqlite"


def _required(name: str, kind: Any = sa.Text, *more: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *more, nullable=False, **options)


def _optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]


def _reference(name: str, table: str, on_delete: str | None, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, ID, sa.ForeignKey(f"{table}.id", ondelete=on_delete), **options)


def _owner(name: str, table: str, **options: Any) -> sa.Column[Any]:
    return _reference(name, table, "CASCADE", nullable=False, **options)


def _numbered(name: str, *columns: sa.Column[Any]) -> None:
    op.create_table(name, sa.Column("id", ID, primary_key=True), *columns, sqlite_autoincrement=True)


def _details() -> list[sa.Column[Any]]:
    return [_required(name) for name in ("patient_id", "issuer", "patient_name", "birth_date", "sex")]


def _lease() -> list[sa.Column[Any]]:
    return [
        _required("rank", sa.Integer),
        _required("available_at", sa.Double),
        _required("changed_at", sa.Double),
        _required("attempts", sa.Integer, server_default="0"),
        *_optional(claim=sa.Text, node=sa.Text),
    ]


def _create_tables() -> None:
    _numbered("patients", *_details(), _reference("merged_into", "patients", "CASCADE"))
    _numbered(
        "orders",
        _owner("patient", "patients"),
        *_details(),
        _required("accession"),
        _required("changed_at", sa.Double),
        _required("is_from_ris", sa.Boolean, server_default=sa.false()),
        *_optional(context=sa.JSON, reported_at=sa.Double, report_text=sa.Text),
    )
    op.execute(f"ALTER TABLE studies ADD COLUMN order_id {ID.compile(op.get_bind().dialect)} REFERENCES orders (id)")
    op.add_column("studies", sa.Column("uid", sa.Text))
    _numbered(
        "images",
        _reference("study_id", "studies", None),
        _required("purpose"),
        _required("caller"),
        _required("received_at", sa.Double),
        *_optional(file=sa.Text, withdrawal=sa.Text),
        *map(_required, ("sop_instance_uid", "study_uid", "patient_id", "accession", "study_date", "device")),
        *_optional(result_id=ID, analysed_at=sa.Double, outcome=sa.Text, reason_code=sa.Text, score=sa.Double),
        *_optional(model=sa.Text, digest=sa.Text, prior=sa.JSON),
        _required("header", sa.JSON),
        *_optional(sketch=sa.LargeBinary),
    )
    _numbered(
        "results",
        _owner("image_id", "images"),
        _required("analysed_at", sa.Double),
        _required("verdict", sa.JSON),
        *_optional(activation=sa.LargeBinary),
    )
    _numbered(
        "findings",
        _owner("result_id", "results"),
        _required("name"),
        _required("score", sa.Double),
        _required("threshold", sa.Double),
        _required("flagged", sa.Boolean),
        _required("regions", sa.JSON),
    )
    _numbered(
        "former_identities",
        _owner("patient", "patients"),
        _reference("study_id", "studies", "CASCADE"),
        _reference("image_id", "images", "SET NULL"),
        *_details(),
        _required("accession"),
        _required("study_uid"),
        _required("ended_at", sa.Double),
    )
    _numbered(
        "conflicts",
        _required("kind"),
        _owner("image_id", "images"),
        _reference("other_id", "images", "SET NULL"),
        _required("found_at", sa.Double),
    )
    op.create_table("rejections", _required("sop_instance_uid", primary_key=True), _required("received_at", sa.Double))
    op.create_table(
        "jobs",
        _owner("id", "images", primary_key=True, autoincrement=False),
        _required("sop_instance_uid"),
        _required("repeat", sa.Boolean),
        _required("restored", sa.Boolean, server_default=sa.false()),
        *_lease(),
    )
    _numbered("destinations", _required("name"), _required("kind"), *_optional(address=sa.Text))
    _numbered(
        "outbox",
        _reference("destination_id", "destinations", None, nullable=False),
        *map(_required, ("line", "format", "message_id", "state")),
        _required("created_at", sa.Double),
        *_lease(),
        _required("unanswered", sa.Integer, server_default="0"),
        *_optional(refused_since=sa.Double, last_error=sa.Text),
        _required("statement_id"),
        _owner("study_id", "studies"),
        _reference("image_id", "images", "SET NULL"),
        *_optional(result_id=ID),
        _required("outcome"),
        *_optional(findings=sa.JSON, priority=sa.Text, prior_date=sa.Text, withdraws=sa.Text, header=sa.JSON),
        _required("payload", sa.LargeBinary),
    )
    op.create_table(
        "candidate_results",
        _owner("image_id", "images", primary_key=True, autoincrement=False),
        _required("model"),
        _required("outcome"),
        *_optional(score=sa.Double, details=sa.JSON),
    )
    op.create_table(
        "report_labels",
        _owner("order_id", "orders", primary_key=True, autoincrement=False),
        _required("changed_at", sa.Double),
        _required("phrases"),
        *_optional(abnormal=sa.Boolean, findings=sa.JSON),
    )
    op.create_table(
        "removed_counts",
        *(_required(name, primary_key=True) for name in ("day", "device", "outcome", "reason_code")),
        _required("images", sa.Integer),
    )
    _numbered(
        "opinions",
        _owner("image_id", "images"),
        _owner("result_id", "results"),
        _required("user_name"),
        _required("label"),
        _required("agrees", sa.Boolean),
        *_optional(findings=sa.JSON),
        _required("given_at", sa.Double),
        _required("is_blind", sa.Boolean, server_default=sa.false()),
    )
    op.add_column("users", sa.Column("saved_at", sa.Double))
    op.create_table("blind_readers", _required("user_name", primary_key=True))
    op.create_table(
        "former_terms",
        _required("term", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True),
        _owner("study_id", "studies", primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "audit_subjects",
        _required("kind", primary_key=True),
        _required("number", ID, primary_key=True, autoincrement=False),
        _owner("audit_id", "audit", primary_key=True),
        sqlite_with_rowid=False,
    )


def _from_header(key: str) -> str:
    if _is_sqlite():
        return f"json_extract(header, '$.{key}')"
    return f"header ->> '{key}'"


def _copy_patients_and_orders() -> None:
    """Group the studies by patient ID and accession number. A group takes its latest study's id and details.

    A study without an issuer joins those with its patient ID, if they all have the same issuer. A study may
    have lost its deciding image, if retention was interrupted.
    """
    op.execute(f"""
        CREATE TABLE stated AS
        SELECT studies.id, studies.received_at, patient_id, accession, {_from_header("issuer")} AS issuer,
            {_from_header("patient_name")} AS patient_name, {_from_header("birth_date")} AS birth_date,
            {_from_header("sex")} AS sex, {_from_header("study_uid")} AS uid
        FROM studies JOIN old_images ON old_images.id = coalesce(
            (SELECT id FROM old_images AS deciding WHERE deciding.id = studies.image_id),
            (SELECT max(id) FROM old_images AS own WHERE own.study_id = studies.id))
    """)
    op.execute("CREATE UNIQUE INDEX stated_by_id ON stated (id)")
    op.execute("CREATE INDEX stated_by_patient ON stated (patient_id, issuer, accession, id)")
    same_id = "FROM stated AS other WHERE other.patient_id = stated.patient_id"
    op.execute(f"""
        UPDATE stated SET issuer = (SELECT max(issuer) {same_id})
        WHERE issuer = '' AND patient_id != ''
            AND (SELECT max(issuer) {same_id}) = (SELECT min(issuer) {same_id} AND other.issuer > '')
    """)
    details = "patient_id, issuer, patient_name, birth_date, sex"
    op.execute("CREATE TABLE grouped (id BIGINT PRIMARY KEY, patient BIGINT, order_id BIGINT)")
    op.execute("""
        INSERT INTO grouped
        SELECT id,
            CASE WHEN patient_id = '' THEN id ELSE max(id) OVER (PARTITION BY patient_id, issuer) END,
            CASE WHEN patient_id = '' OR accession = '' THEN id
                ELSE max(id) OVER (PARTITION BY patient_id, issuer, accession) END
        FROM stated ORDER BY id
    """)
    both = "FROM stated JOIN grouped USING (id)"
    op.execute(f"INSERT INTO patients (id, {details}) SELECT id, {details} {both} WHERE id = patient")
    op.execute(f"""
        INSERT INTO orders (id, patient, {details}, accession, changed_at)
        SELECT id, patient, {details}, accession, received_at {both} WHERE id = order_id
    """)
    op.execute(f"UPDATE studies SET (order_id, uid) = (SELECT order_id, uid {both} WHERE stated.id = studies.id)")
    op.execute("DELETE FROM studies WHERE order_id IS NULL")  # Such a study has no image.
    op.drop_table("stated")
    op.drop_table("grouped")


def _copy_images() -> None:
    """Split each old row into an image and a result with the same id."""
    kept = (
        "id, study_id, caller, received_at, file, sop_instance_uid, patient_id, accession, study_date, device, "
        "analysed_at, outcome, reason_code, score, model, header"
    )
    op.execute(f"""
        INSERT INTO images ({kept}, purpose, withdrawal, study_uid, result_id, sketch)
        SELECT {kept}, 'live', CASE WHEN withdrawn THEN 'corrected' END, substr({_from_header("study_uid")}, 1, 200),
            CASE WHEN outcome IS NOT NULL THEN id END, thumbprint
        FROM old_images
    """)
    op.execute("""
        INSERT INTO results (id, image_id, analysed_at, verdict, activation)
        SELECT id, id, coalesce(analysed_at, received_at), verdict, activation FROM old_images WHERE outcome IS NOT NULL
    """)
    # A reanalysis used to be a further copy of the image, and such a job goes on as a copy.
    op.execute("""
        INSERT INTO jobs (id, sop_instance_uid, repeat, rank, available_at, changed_at, attempts)
        SELECT id, sop_instance_uid, FALSE, 0, 0, 0, attempts FROM old_jobs
    """)
    op.execute("INSERT INTO candidate_results SELECT image_id, model, outcome, score, NULL FROM old_candidate_results")
    op.execute("""
        INSERT INTO opinions (image_id, result_id, user_name, label, agrees, given_at)
        SELECT image_id, image_id, user_name, label, agrees, given_at FROM old_feedback ORDER BY given_at
    """)


def _copy_messages() -> None:
    kind = "CASE format WHEN 'oru' THEN 'ORDER' WHEN 'fhir' THEN 'STUDY' ELSE 'IMAGE' END"
    op.execute(f"INSERT INTO destinations (name, kind) SELECT DISTINCT destination, {kind} FROM old_outbox")
    op.execute(f"""
        INSERT INTO outbox (
            id, destination_id, line, format, message_id, state, created_at, rank, available_at, changed_at, attempts,
            unanswered, refused_since, last_error, statement_id, study_id, image_id, result_id, outcome, priority,
            payload)
        SELECT old.id,
            (SELECT id FROM destinations WHERE name = old.destination AND kind = {kind}),
            CASE WHEN accession = '' THEN old.study_uid ELSE accession END,
            format, message_id, state, created_at, CASE WHEN outcome = 'flagged' THEN 0 ELSE 2 END, 0, available_at,
            attempts, CASE WHEN state != 'delivered' AND attempts > refusals THEN 1 ELSE 0 END,
            CASE WHEN state = 'pending' AND refusals > 0 THEN available_at END, last_error,
            CASE WHEN format IN ('oru', 'fhir') THEN message_id ELSE report_id END,
            study_id, image_id, image_id, outcome, CASE WHEN format = 'oru' AND outcome = 'flagged' THEN 'A' END,
            payload
        FROM old_outbox AS old JOIN old_images ON old_images.id = old.image_id
    """)


def _mark_withdrawals() -> None:
    """Find the withdrawals among the messages of withdrawn images, and cancel the wrong results that still wait."""
    connection = op.get_bind()
    query = sa.text("""
        SELECT old.id, image_id_, destination, format, message_id, old.state, payload, report_id, announced
        FROM (SELECT id AS image_id_, study_id, report_id FROM old_images WHERE withdrawn) AS wrong
            JOIN old_outbox AS old ON old.image_id = image_id_ JOIN studies ON studies.id = wrong.study_id
        ORDER BY image_id_, destination, format, old.id
    """).columns(announced=sa.JSON)
    mark = sa.text("UPDATE outbox SET withdraws = :earlier, statement_id = :own, rank = 0 WHERE id = :id")
    cancel = sa.text("UPDATE outbox SET state = 'superseded' WHERE id = :id AND state IN ('pending', 'failed')")
    rows = connection.execute(query).all()
    for _, group in itertools.groupby(rows, lambda row: (row.image_id_, row.destination, row.format)):
        *earlier, last = group
        if _is_withdrawal(last, earlier):
            own = last.message_id
            if last.format not in ("oru", "fhir"):
                own = f"withdrawal of {last.report_id}"
            connection.execute(mark, {"id": last.id, "earlier": last.report_id, "own": own})
            for row in earlier:
                connection.execute(cancel, {"id": row.id})


def _is_withdrawal(last: Any, earlier: list[Any]) -> bool:
    """Tell whether the last message of a withdrawn image is its withdrawal. Retention may have emptied its bytes."""
    if last.format not in ("oru", "fhir"):
        return bool(earlier)
    if last.payload:
        return any(word in bytes(last.payload) for word in (b"withdrawn^Withdrawn", b'"entered-in-error"'))
    return bool(earlier) or last.destination not in (last.announced or {})


def _keep_counting() -> None:
    """Let new ids follow the copied ones. The audit trail names images by their ids, so none may be used again."""
    if _is_sqlite():
        op.execute("DELETE FROM sqlite_sequence WHERE name = 'images'")
        op.execute("UPDATE sqlite_sequence SET name = 'images' WHERE name = 'old_images'")
        return
    for table in ("patients", "orders", "results", "outbox"):
        op.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
    op.execute("""
        SELECT setval(pg_get_serial_sequence('images', 'id'),
            nextval(pg_get_serial_sequence('old_images', 'id')), FALSE)
    """)


def _renew_search_terms() -> None:
    """Add the plainer spellings. A study with several images may have been corrected, so its terms are made anew."""
    several = "SELECT study_id FROM images WHERE study_id IS NOT NULL GROUP BY study_id HAVING count(*) > 1"
    op.execute(f"INSERT INTO former_terms SELECT term, study_id FROM search_terms WHERE study_id IN ({several})")
    op.execute(f"DELETE FROM search_terms WHERE study_id IN ({several})")
    emptied = set(op.get_bind().scalars(sa.text(several)))
    select = "SELECT studies.id, patient_name, patient_id, accession FROM studies JOIN orders ON orders.id = order_id"
    for rows in _batches(select, "studies.id"):
        added = []
        for study_id, name, *numbers in rows:
            if study_id in emptied:
                wanted = terms(name, *numbers)
            else:
                wanted = _further_terms(name, numbers)
            added += [(term, study_id) for term in wanted]
        _insert("search_terms (term, study_id)", added)


def _further_terms(name: str, numbers: list[str]) -> set[str]:
    """Return the terms beyond the words that format 0001 has indexed. Most names and numbers have none."""
    if _PLAIN_NAME.fullmatch(name):
        found = terms("", *itertools.filterfalse(_PLAIN_NUMBER.fullmatch, numbers))
    else:
        found = terms(name, *numbers)
    return found - set(words(" ".join([name, *numbers])))


def _index_audit_trail() -> None:
    """Record what each entry names. The commonest detail, such as `study 3`, needs no parsing."""
    number = "substr(detail, 7)"
    is_simple = f"substr(detail, 1, 6) = 'study ' AND length({number}) BETWEEN 1 AND 18"
    is_simple += f" AND ltrim({number}, '0123456789') = ''"
    table = "audit_subjects (kind, number, audit_id)"
    op.execute(f"INSERT INTO {table} SELECT 'study', CAST({number} AS BIGINT), id FROM audit WHERE {is_simple}")
    for rows in _batches(f"SELECT id, detail FROM (SELECT * FROM audit WHERE NOT ({is_simple})) AS rest", "id"):
        _insert(table, [(kind.value, named, entry) for entry, detail in rows for kind, named in subjects(detail)])


def _insert(table_and_columns: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Hand rows straight to the driver, and pass over those that the table has."""
    if not rows:
        return
    marks = ", ".join(["?" if _is_sqlite() else "%s"] * len(rows[0]))
    op.get_bind().exec_driver_sql(
        f"INSERT INTO {table_and_columns} VALUES ({marks}) ON CONFLICT DO NOTHING", list(rows)
    )


def _batches(select: str, key: str) -> Iterator[list[Any]]:
    """Yield a query's rows some thousands at a time, in the order of their first column."""
    query, last = sa.text(f"{select} WHERE {key} > :last ORDER BY {key} LIMIT 5000"), 0
    while rows := list(op.get_bind().execute(query, {"last": last})):
        yield rows
        last = rows[-1][0]
