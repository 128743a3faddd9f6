"""Has a device's stream of images changed since the site's baseline?

The score, each class's share of it and each image feature get a two-sample Kolmogorov-Smirnov test. One that is both
large and far beyond chance is drift. A warning ends only when the images are like a baseline again, or when an
administrator accepts them: a device that drifts never becomes a baseline by itself.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum

import numpy as np

from cxr_daemon.domain.verdict import Verdict
from cxr_daemon.store import facts, statistics
from cxr_daemon.store.database import Database

KIND, _BASELINE = "drift", "baseline"
BASELINE_SIZE, RECENT_SIZE, LEAST_RECENT = 200, 100, 50
FALSE_ALARM = 1e-4
"""For one check of one device, over all features together."""
LEAST_DISTANCE = 0.3
ACTIVE_FOR = 30 * 86400

Columns = Mapping[str, Sequence[float]]


class State(StrEnum):
    LEARNING = "learning"
    STEADY = "steady"
    DRIFT = "drift"


@dataclass(frozen=True)
class Drift:
    """What the last check found for one device."""

    state: str = State.LEARNING
    features: dict[str, float] = field(default_factory=dict)
    images: int = 0


@dataclass(frozen=True)
class _Baseline:
    model: str | None
    last_id: int
    columns: Columns | None = None
    """None from an administrator's acceptance until enough images have followed it."""


def shifted(baseline: Columns, recent: Columns) -> dict[str, float]:
    """Return the features that have drifted, with their distance from 0 to 1, largest first."""
    found = {}
    for name in baseline.keys() & recent.keys():
        old, new = np.sort(baseline[name]), np.sort(recent[name])
        both = np.concatenate([old, new])
        distance = np.abs(old.searchsorted(both, "right") / len(old) - new.searchsorted(both, "right") / len(new)).max()
        by_chance = math.sqrt(math.log(2 * len(baseline) / FALSE_ALARM) / 2 * (1 / len(old) + 1 / len(new)))
        if distance > max(by_chance, LEAST_DISTANCE):
            found[name] = round(float(distance), 2)
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def columns(verdicts: Sequence[Verdict]) -> dict[str, list[float]]:
    rows = [{"score": verdict.score or 0, **_shares(verdict), **(verdict.features or {})} for verdict in verdicts]
    return {name: [row[name] for row in rows if name in row] for name in rows[0]}


def by_device(database: Database) -> dict[str, Drift]:
    return {device: Drift(**stored) for device, stored in facts.of_kind(database, KIND).items()}


def drifting_devices(database: Database) -> list[str]:
    return [device for device, found in by_device(database).items() if found.state == State.DRIFT]


def check_drift(database: Database) -> dict[str, int]:
    devices = statistics.active_devices(database, database.now() - ACTIVE_FOR)
    models = {device: statistics.latest_model(database, device) for device in devices}
    earlier = by_device(database)
    drifting = {device for device, found in earlier.items() if found.state == State.DRIFT}
    baselines = {device: _Baseline(**stored) for device, stored in facts.of_kind(database, _BASELINE).items()}
    _learn(database, {device: model for device, model in models.items() if device not in drifting}, baselines)
    count = 0
    for device, model in models.items():
        found = _compare(database, device, model, baselines)
        if found.state == State.LEARNING and device in drifting and not _was_accepted(database, device):
            found = earlier[device]  # a new model has nothing to compare with yet, which clears no warning
        facts.put(database, KIND, device, asdict(found))
        count += found.state == State.DRIFT
    facts.keep_only(database, KIND, devices)
    return {"devices": len(devices), "drifting": count}


def accept(database: Database, device: str) -> bool:
    """Let a device's next images be its baseline, since its latest may still hold some from before the change.

    Returns False for a device that has no scored image.
    """
    model = statistics.latest_model(database, device)
    latest = statistics.samples(database, device, model, 1)
    if latest:
        facts.put(database, _BASELINE, device, asdict(_Baseline(model, max(latest))))
        facts.put(database, KIND, device, asdict(Drift()))
    return bool(latest)


def _shares(verdict: Verdict) -> dict[str, float]:
    """The score is trained to ignore a hospital's look, but the kind of abnormality still follows it."""
    kinds = {name: value for name, value in (verdict.probabilities or {}).items() if name != "normal"}
    total = sum(kinds.values())
    return {f"{name}_share": round(value / total, 5) for name, value in kinds.items() if total}


def _was_accepted(database: Database, device: str) -> bool:
    """Look again at a warning, which an administrator may have accepted while this check ran."""
    return by_device(database).get(device, Drift()).state != State.DRIFT


def _learn(database: Database, models: Mapping[str, str | None], baselines: dict[str, _Baseline]) -> None:
    """Give a baseline to each device that has enough images, and that is known, accepted, or like one that is."""
    ready = {}
    for device, model in models.items():
        own = baselines.get(device)
        size, after = BASELINE_SIZE, 0
        if own and own.model == model:
            if own.columns:
                continue
            size, after = RECENT_SIZE, own.last_id
        first = statistics.samples(database, device, model, size, after, newest=False)
        if len(first) == size:
            ready[device] = _Baseline(model, max(first), columns(list(first.values())))
    for device, baseline in sorted(ready.items(), key=lambda item: (item[0] not in baselines, item[1].last_id)):
        if device in baselines or _is_like_the_others(database, device, baseline, baselines):
            baselines[device] = baseline
            facts.put(database, _BASELINE, device, asdict(baseline))


def _is_like_the_others(database: Database, device: str, first: _Baseline, baselines: Mapping[str, _Baseline]) -> bool:
    """Say whether a new device's first images and its latest are like a baseline. The site's first device always is."""
    others = _of_model(first.model, baselines)
    if not others:
        return True
    is_alike = any(not shifted(other, first.columns or {}) for other in others)
    return is_alike and _compare(database, device, first.model, baselines).state == State.STEADY


def _compare(database: Database, device: str, model: str | None, baselines: Mapping[str, _Baseline]) -> Drift:
    """Compare a device's latest images with its own baseline, or if it has none with the nearest of the others."""
    own = baselines.get(device)
    references, after = _of_model(model, baselines), 0
    if own and own.model == model:
        references, after = _of_model(model, {device: own}), own.last_id
    elif own and by_device(database).get(device, Drift()).state != State.DRIFT:
        references = []  # a known device waits for its baseline under a new model
    recent = statistics.samples(database, device, model, RECENT_SIZE, after)
    if len(recent) < LEAST_RECENT or not references:
        return Drift(State.LEARNING, {}, len(recent))
    now = columns(list(recent.values()))
    if features := min((shifted(reference, now) for reference in references), key=len):
        return Drift(State.DRIFT, features, len(recent))
    return Drift(State.STEADY, {}, len(recent))


def _of_model(model: str | None, baselines: Mapping[str, _Baseline]) -> list[Columns]:
    return [baseline.columns for baseline in baselines.values() if baseline.model == model and baseline.columns]
