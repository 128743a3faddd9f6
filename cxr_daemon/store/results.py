"""Results and their findings. A result never changes; a reanalysis adds another."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from cxr_daemon.domain.findings import Finding
from cxr_daemon.domain.verdict import Verdict
from cxr_daemon.store import serialising
from cxr_daemon.store.database import NOW, Database, Transaction, in_chunks, insert, upsert
from cxr_daemon.store.schema import candidate_results, findings, images, results

_IDS = sa.bindparam("ids", expanding=True, type_=sa.BigInteger)
_RESULTS = sa.select(results).where(results.c.id.in_(_IDS))
_FINDINGS = sa.select(findings).where(findings.c.result_id.in_(_IDS)).order_by(findings.c.id)
_ADD = results.insert().values(analysed_at=NOW)
_ADD_FINDINGS = findings.insert()
_MAKE_STANDING = (
    images.update()
    .where(images.c.id == sa.bindparam("image"))
    .values(analysed_at=sa.func.coalesce(images.c.analysed_at, NOW))
)


def add(transaction: Transaction, image_id: int, verdict: Verdict, standing: bool = True) -> int:
    """Store a result for an image, and return its id."""
    result_id = insert(transaction, _ADD, {"image_id": image_id, **serialising.dump_verdict(verdict)})
    if verdict.findings:
        rows = [{"result_id": result_id, **serialising.dump_finding(finding)} for finding in verdict.findings]
        transaction.execute(_ADD_FINDINGS, rows)
    if standing:
        repeated = {name: getattr(verdict, name) for name in ("outcome", "reason_code", "score", "model")}
        transaction.execute(_MAKE_STANDING, {"image": image_id, "result_id": result_id, **repeated})
    return result_id


def verdicts(connection: sa.Connection, result_ids: Collection[int]) -> dict[int, Verdict]:
    """Load results, by their ids."""
    loaded = {}
    for ids in in_chunks(list(result_ids)):
        some = {"ids": ids}
        found: defaultdict[int, list[Finding]] = defaultdict(list)
        for row in connection.execute(_FINDINGS, some):
            found[row.result_id].append(serialising.load_finding(row))
        for row in connection.execute(_RESULTS, some):
            loaded[row.id] = serialising.load_verdict(row.verdict, row.activation, found[row.id])
    return loaded


def record_candidate(database: Database, image_id: int, model: str, verdict: Verdict) -> None:
    """Keep what the candidate bundle says of an image."""
    details = {name: getattr(verdict, name) for name in ("threshold", "threshold_rule", "reason")}
    details["findings"] = {each.name: (each.score, each.threshold, each.flagged) for each in verdict.findings}
    values = {
        "image_id": image_id,
        "model": model,
        "outcome": verdict.outcome,
        "score": verdict.score,
        "details": details,
    }
    with database.write() as transaction:
        upsert(transaction, candidate_results, values)
