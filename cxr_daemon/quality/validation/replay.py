"""What the worklist's order would have done to a site's waits.

The site's own arrivals are replayed, and each of its report times is a moment at which someone reads one study. Only
the choice of that study changes, so the readers do the same work and the mean wait of all studies stays as it was.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.quality.validation.cases import Case, columns_of
from cxr_daemon.store.studies import SCORE_HEAD_START

LEAST_STUDIES = 10


@dataclass(frozen=True)
class Wait:
    """In seconds from arrival to report."""

    median: float
    mean: float
    ninetieth: float


@dataclass(frozen=True)
class Waits:
    """The waits of one kind of study, under each order of reading."""

    name: str
    studies: int
    as_it_was: Wait
    first_come: Wait
    ours: Wait


def replay(cases: Sequence[Case]) -> list[Waits]:
    """Replay the labelled cases that have both times, in their order. Too few of them give nothing."""
    timed = [case for case in cases if case.arrived and case.reported and case.arrived <= case.reported]
    if len(timed) < LEAST_STUDIES:
        return []
    arrived = np.array([case.arrived for case in timed], float)
    reported = np.array([case.reported for case in timed], float)
    first_come = waits(arrived, reported, [(0, time) for time in arrived.tolist()])
    ours = waits(arrived, reported, [_place(case, time) for case, time in zip(timed, arrived.tolist(), strict=True)])
    abnormal, _, flagged = columns_of(timed)
    kinds = {"abnormal": abnormal, "normal": ~abnormal, "abnormal, but not flagged": abnormal & ~flagged}
    return [
        Waits(name, int(rows.sum()), _wait((reported - arrived)[rows]), _wait(first_come[rows]), _wait(ours[rows]))
        for name, rows in kinds.items()
        if rows.any()
    ]


def waits(
    arrived: NDArray[np.float64], readings: NDArray[np.float64], places: Sequence[tuple[int, float]]
) -> NDArray[np.float64]:
    """Return each study's wait if, at each reading, the waiting study with the lowest place is read."""
    coming = np.argsort(arrived, kind="stable")[::-1].tolist()
    waiting: list[tuple[tuple[int, float], int]] = []
    read_at = np.empty(len(arrived))
    for time in np.sort(readings).tolist():
        while coming and arrived[coming[-1]] <= time:
            study = coming.pop()
            heapq.heappush(waiting, (places[study], study))
        read_at[heapq.heappop(waiting)[1]] = time
    return read_at - arrived


def _place(case: Case, arrived: float) -> tuple[int, float]:
    """Order studies as the worklist does: flagged ones by score and wait, then those not analysed, then the rest."""
    if case.scoring.flagged:
        return 0, arrived - (case.scoring.score or 0) * SCORE_HEAD_START
    if case.scoring.outcome is Outcome.NOT_ANALYSED:
        return 1, arrived
    return 2, arrived


def _wait(seconds: NDArray[np.float64]) -> Wait:
    return Wait(float(np.median(seconds)), float(seconds.mean()), float(np.quantile(seconds, 0.9)))
