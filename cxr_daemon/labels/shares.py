"""Shares with 95% intervals."""

import math
from dataclasses import dataclass
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def wilson(hits: int, count: int) -> Estimate | None:
    if not count:
        return None
    centre, reach = hits + _Z**2 / 2, _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
    return Estimate(hits / count, max(centre - reach, 0) / (count + _Z**2), min((centre + reach) / (count + _Z**2), 1))


def percent(estimate: Estimate | None) -> str:
    return f"{estimate.value:.1%} ({100 * estimate.low:.1f}-{100 * estimate.high:.1f})" if estimate else "-"
