"""The store's tallies, summed by week and by device."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from cxr_daemon.quality import drift
from cxr_daemon.store import facts, statistics
from cxr_daemon.store.database import Database
from cxr_daemon.store.statistics import FIRST_MONDAY, WEEK
from cxr_daemon.web.schemas import Quality, Refusal, Tally


def summarise(database: Database, weeks: int) -> Quality:
    since = ((database.now() - FIRST_MONDAY) // WEEK - weeks + 1) * WEEK + FIRST_MONDAY
    rows = statistics.tallies(database, since)
    refused = _grouped([row for row in rows if row.reason_code], lambda row: (row.outcome, row.reason_code))
    return Quality(
        weeks=weeks,
        total=_tally("all", rows),
        by_week=[_tally(*group) for group in reversed(_grouped(rows, _monday))],
        by_device=[_tally(*group) for group in _grouped(rows, lambda row: row.device)],
        refusals=sorted((_refusal(group) for _, group in refused), key=lambda each: -each.images),
        drift=facts.of_kind(database, drift.KIND),
        candidates=statistics.candidate_comparison(database, since),
    )


def _monday(row: Any) -> str:
    return f"{datetime.fromtimestamp(int(row.week) * WEEK + FIRST_MONDAY, UTC):%Y-%m-%d}"


def _grouped(rows: list[Any], key: Callable[[Any], Any]) -> list[tuple[Any, list[Any]]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return sorted(groups.items())


def _counts(rows: list[Any], key: Callable[[Any], str]) -> Counter[str]:
    return Counter({name: sum(row.images for row in group) for name, group in _grouped(rows, key)})


def _tally(name: str, rows: list[Any]) -> Tally:
    counts, timed = _counts(rows, lambda row: row.outcome), [row for row in rows if row.seconds is not None]
    return Tally(
        name=name,
        images=counts.total(),
        scored=counts["flagged"] + counts["not_flagged"],
        flagged=counts["flagged"],
        not_analysed=counts["not_analysed"],
        ignored=counts["ignored"],
        mean_seconds=sum(row.seconds for row in timed) / sum(row.images for row in timed) if timed else None,
        slowest_seconds=max((row.slowest for row in timed), default=None),
        judged=sum(row.judged for row in rows),
        agreed=sum(row.agreed for row in rows),
    )


def _refusal(rows: list[Any]) -> Refusal:
    by_week, by_device = _counts(rows, _monday), _counts(rows, lambda row: row.device)
    return Refusal(
        outcome=rows[0].outcome,
        reason=rows[0].reason_code,
        images=by_week.total(),
        by_week=by_week,
        by_device=by_device,
    )
