"""The labels that final reports give, and images with everything that judges their results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.findings import Finding, FindingName
from cxr_daemon.domain.labels import Label, LabelledBy, overruled
from cxr_daemon.domain.thresholds import Traits, traits_of
from cxr_daemon.domain.verdict import Verdict
from cxr_daemon.store import serialising
from cxr_daemon.store.database import Database, upsert_all
from cxr_daemon.store.images import STANDING
from cxr_daemon.store.opinions import LATEST
from cxr_daemon.store.schema import (
    candidate_results,
    findings,
    images,
    opinions,
    orders,
    report_labels,
    results,
    studies,
)

WITH_LABELS = (
    images.outerjoin(studies, studies.c.id == images.c.study_id)
    .outerjoin(opinions, LATEST)
    .outerjoin(report_labels, report_labels.c.order_id == studies.c.order_id)
)
"""Images, each with its study, the latest opinion on it, and its report's label."""
IS_ABNORMAL = sa.func.coalesce(opinions.c.label != "normal", report_labels.c.abnormal)
"""Whether an image of WITH_LABELS is abnormal by its opinion, or else by its report. It is null if it has neither."""
IS_DECIDING = studies.c.image_id == images.c.id

_AT_ONCE = 500


@dataclass(frozen=True)
class FinalReport:
    order_id: int
    changed_at: float
    text: str


@dataclass(frozen=True)
class JudgedImage:
    """An image that stands in a study, with its results and whatever labels it."""

    id: int
    study_id: int
    patient: int
    accession: str
    file: str | None
    traits: Traits
    received_at: float
    reported_at: float | None
    verdict: Verdict
    """Without its activation map and its regions."""
    candidate: Verdict | None
    label: Label | None
    suspected_class: str | None
    """The class that a radiologist gave it."""


def unread_reports(database: Database, phrases: str, limit: int) -> list[FinalReport]:
    """Return final reports of studies that have no label yet, or one from an earlier text or other phrases."""
    is_current = sa.exists().where(
        report_labels.c.order_id == orders.c.id,
        report_labels.c.changed_at == orders.c.changed_at,
        report_labels.c.phrases == phrases,
    )
    has_study = sa.exists().where(studies.c.order_id == orders.c.id)
    query = sa.select(orders.c.id, orders.c.changed_at, orders.c.report_text)
    query = query.where(orders.c.reported_at.is_not(None), ~is_current, has_study)
    rows = database.rows(query.order_by(orders.c.reported_at.desc()).limit(limit))
    return [FinalReport(row.id, row.changed_at, row.report_text or "") for row in rows]


def save_report_labels(database: Database, phrases: str, labelled: Sequence[tuple[FinalReport, Label | None]]) -> None:
    """Store the labels of reports. A report that was not understood gets a row with no label."""
    ids = [report.order_id for report, _ in labelled]
    with database.write() as transaction:
        still_there = sa.select(orders.c.id).where(orders.c.id.in_(ids)).with_for_update(read=True, skip_locked=True)
        present = set(transaction.scalars(still_there))
        rows = [
            {
                "order_id": report.order_id,
                "changed_at": report.changed_at,
                "phrases": phrases,
                "abnormal": label and label.abnormal,
                "findings": label and dict(label.findings),
            }
            for report, label in labelled
            if report.order_id in present
        ]
        upsert_all(transaction, report_labels, rows)


def judged_images(database: Database, since: float, labelled: bool, limit: int | None = None) -> list[JudgedImage]:
    """Return the latest images of the studies that have a label, or of those that have none, oldest first."""
    sibling, any_opinion = images.alias(), opinions.alias()
    has_opinion = sa.exists().where(sibling.c.study_id == images.c.study_id, any_opinion.c.image_id == sibling.c.id)
    is_wanted: sa.ColumnElement[bool] = report_labels.c.abnormal.is_not(None) | has_opinion
    if not labelled:
        is_wanted = ~is_wanted
    query = (
        sa.select(
            *(images.c[name] for name in ("id", "study_id", "file", "header", "device", "received_at", "result_id")),
            *(orders.c[name] for name in ("patient", "accession", "context", "reported_at")),
            results.c.verdict,
            opinions.c.label.label("opinion"),
            opinions.c.findings.label("opinion_findings"),
            report_labels.c.abnormal,
            report_labels.c.findings.label("report_findings"),
            *(column.label(f"candidate_{column.name}") for column in candidate_results.c),
        )
        .select_from(WITH_LABELS)
        .join(orders, orders.c.id == studies.c.order_id)
        .join(results, results.c.id == images.c.result_id)
        .outerjoin(candidate_results, candidate_results.c.image_id == images.c.id)
        .where(STANDING, images.c.received_at >= since, is_wanted)
        .order_by(images.c.id.desc())
        .limit(limit)
    )
    with database.read() as connection:
        return list(_load(connection, query))[::-1]


def awaiting_candidate(database: Database, model: str, before: int | None, limit: int) -> list[int]:
    """Return the ids of the newest labelled images that are still stored, and that a candidate has not scored."""
    scored = sa.exists().where(candidate_results.c.image_id == images.c.id, candidate_results.c.model == model)
    query = sa.select(images.c.id).select_from(WITH_LABELS)
    query = query.where(STANDING, images.c.file.is_not(None), IS_ABNORMAL.is_not(None), ~scored)
    if before:
        query = query.where(images.c.id < before)
    return [row.id for row in database.rows(query.order_by(images.c.id.desc()).limit(limit))]


def _load(connection: sa.Connection, query: sa.Select[Any]) -> Iterator[JudgedImage]:
    for rows in connection.execute(query).partitions(_AT_ONCE):
        found = defaultdict(list)
        scores = sa.select(*(findings.c[name] for name in ("result_id", "name", "score", "threshold", "flagged")))
        for result_id, name, *values in connection.execute(
            scores.where(findings.c.result_id.in_([row.result_id for row in rows]))
        ):
            found[result_id].append(Finding(FindingName(name), *values))
        for row in rows:
            patient_class = serialising.load_context(row.context).patient_class
            yield JudgedImage(
                id=row.id,
                study_id=row.study_id,
                patient=row.patient,
                accession=row.accession,
                file=row.file,
                traits=traits_of(serialising.load_header(row.header), patient_class, row.device),
                received_at=row.received_at,
                reported_at=row.reported_at,
                verdict=serialising.load_verdict(row.verdict, findings=found[row.result_id]),
                candidate=_candidate(row),
                label=_label(row),
                suspected_class=row.opinion,
            )


def _label(row: Any) -> Label | None:
    report = opinion = None
    if row.abnormal is not None:
        report = Label(row.abnormal, LabelledBy.MACHINE, serialising.load_presence(row.report_findings))
    if row.opinion:
        judged = serialising.load_presence(row.opinion_findings)
        opinion = Label(row.opinion != "normal", LabelledBy.RADIOLOGIST, judged)
    return overruled(report, opinion)


def _candidate(row: Any) -> Verdict | None:
    if row.candidate_model is None:
        return None
    stored = {"outcome": row.candidate_outcome, "model": row.candidate_model, "score": row.candidate_score}
    details = row.candidate_details or {}
    found = (Finding(FindingName(name), *values) for name, values in details.get("findings", {}).items())
    return serialising.load_verdict(details | stored, findings=found)
