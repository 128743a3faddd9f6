"""Images and their verdicts, between rows and records."""

import io
from typing import Any

import numpy as np
import sqlalchemy as sa

from cxr_daemon.domain.records import Header, Image
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.store.database import Database
from cxr_daemon.store.schema import candidate_results, images

BY_ID = sa.select(images).where(images.c.id == sa.bindparam("image"))


def header_columns(header: Header, caller: str) -> dict[str, Any]:
    indexed = {
        name: getattr(header, name)[:200] for name in ("sop_instance_uid", "patient_id", "accession", "study_date")
    }
    return {**indexed, "caller": caller, "device": (header.device or caller)[:200], "header": vars(header)}


def verdict_columns(verdict: Verdict) -> dict[str, Any]:
    fields = dict(vars(verdict))
    del fields["findings"]
    activation = io.BytesIO()
    if (values := fields.pop("activation")) is not None:
        np.save(activation, values)
    indexed = {name: fields[name] for name in ("outcome", "reason_code", "score", "model")}
    return {**indexed, "verdict": fields, "activation": activation.getvalue() or None}


def to_image(row: Any) -> Image:
    verdict = None
    if row.outcome:
        activation = np.load(io.BytesIO(row.activation)) if row.activation else None
        verdict = Verdict(**{**row.verdict, "outcome": Outcome(row.outcome)}, activation=activation)
    return Image(
        row.id,
        Header(**{**row.header, "source_uids": tuple(row.header.get("source_uids", ()))}),
        row.caller,
        row.received_at,
        row.file,
        verdict,
        row.study_id,
        row.report_id,
        tuple(row.sent_to or ()),
        row.thumbprint,
        row.withdrawn,
    )


def get(database: Database, image_id: int) -> Image | None:
    with database.read() as connection:
        row = connection.execute(BY_ID, {"image": image_id}).first()
    return to_image(row) if row else None


def of_study(database: Database, study_id: int) -> list[Image]:
    return _where(database, images.c.study_id == study_id)


def with_accession(database: Database, accession: str) -> list[Image]:
    return _where(database, images.c.accession == accession)


def with_uid(database: Database, sop_instance_uid: str) -> list[Image]:
    return _where(database, images.c.sop_instance_uid == sop_instance_uid)


def unscored(database: Database, outcome: str, before: int | None, limit: int) -> list[Image]:
    """The newest images that were ignored or not analysed."""
    query = sa.select(images).where(images.c.outcome == outcome, images.c.id < (before or 1 << 62))
    return [to_image(row) for row in database.rows(query.order_by(images.c.id.desc()).limit(limit))]


def record_candidate(database: Database, image_id: int, verdict: Verdict) -> None:
    values = {"image_id": image_id, "model": verdict.model, "outcome": verdict.outcome, "score": verdict.score}
    database.change(candidate_results.insert().values(values))


def _where(database: Database, condition: sa.ColumnElement[bool]) -> list[Image]:
    return [to_image(row) for row in database.rows(sa.select(images).where(condition).order_by(images.c.id))]
