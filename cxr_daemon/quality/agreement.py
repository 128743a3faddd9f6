"""Has the agreement between flags and labels fallen since the model or its thresholds last changed?

Sensitivity and specificity are followed apart, so that a change in the share of abnormal studies is no alarm. Each is
compared between the first labelled studies after the change and the latest. The baseline never moves by itself.
"""

import math
from dataclasses import asdict, dataclass
from statistics import NormalDist, fmean

from cxr_daemon.store import accounts, facts, tallies
from cxr_daemon.store.database import Database

KIND = "agreement"
BASELINE_SIZE, RECENT_SIZE, LEAST_RECENT = 100, 100, 30
LEAST_FALL = 0.1
FALSE_ALARM = 1e-3
"""For one check of one figure."""
_ACCEPT = "accept_agreement"
_NEW_BASELINE = ("model", "thresholds", _ACCEPT)
"""The audited actions after which agreement is learnt anew."""


@dataclass(frozen=True)
class Trend:
    """One figure, then and now. Both shares are None until there are enough labelled studies."""

    baseline: float | None = None
    recent: float | None = None
    studies: int = 0
    has_fallen: bool = False


def check_agreement(database: Database) -> dict[str, int]:
    since = tallies.last_audited(database, _NEW_BASELINE) or 0
    found = {
        "sensitivity": _trend(database, since, abnormal=True),
        "specificity": _trend(database, since, abnormal=False),
    }
    for name, trend in found.items():
        facts.put(database, KIND, name, asdict(trend))
    return {"fallen": sum(trend.has_fallen for trend in found.values())}


def trends(database: Database) -> dict[str, Trend]:
    """Return sensitivity and specificity as the last check found them."""
    return {name: Trend(**stored) for name, stored in facts.of_kind(database, KIND).items()}


def accept(database: Database, user: str, address: str) -> None:
    """Take note of a fall, and let the next labelled studies be the baseline."""
    accounts.record(database, user, address, _ACCEPT)
    check_agreement(database)


def has_fallen(baseline: list[bool], recent: list[bool]) -> bool:
    """Say whether the share of right results has fallen both by much and far beyond chance."""
    fall, pooled = fmean(baseline) - fmean(recent), fmean(baseline + recent)
    spread = math.sqrt(pooled * (1 - pooled) * (1 / len(baseline) + 1 / len(recent)))
    return fall >= LEAST_FALL and fall > NormalDist().inv_cdf(1 - FALSE_ALARM) * spread


def _trend(database: Database, since: float, abnormal: bool) -> Trend:
    first = tallies.flags(database, abnormal, since, BASELINE_SIZE)
    if len(first) < BASELINE_SIZE:
        return Trend()
    latest = tallies.flags(database, abnormal, since, RECENT_SIZE, after=max(first))
    if len(latest) < LEAST_RECENT:
        return Trend()
    baseline, recent = ([flagged == abnormal for flagged in each.values()] for each in (first, latest))
    return Trend(fmean(baseline), fmean(recent), len(recent), has_fallen(baseline, recent))
