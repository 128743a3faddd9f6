"""Has a device's stream of images changed since the site's baseline?

The score, each class's share of it and each image feature get a two-sample Kolmogorov-Smirnov test. One that is both
large and far beyond chance is drift.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cxr_daemon.store import facts, statistics
from cxr_daemon.store.database import Database

KIND, _BASELINE = "drift", "baseline"
BASELINE_SIZE, RECENT_SIZE, LEAST_RECENT = 200, 100, 50
FALSE_ALARM = 1e-4
"""For one check of one device, over all features together."""
LEAST_DISTANCE = 0.3
ACTIVE_FOR = 30 * 86400

Columns = Mapping[str, Sequence[float]]


def shifted(baseline: Columns, recent: Columns) -> dict[str, float]:
    """The features that have drifted, with their distance from 0 to 1, largest first."""
    found = {}
    for name in baseline.keys() & recent.keys():
        old, new = np.sort(baseline[name]), np.sort(recent[name])
        both = np.concatenate([old, new])
        distance = np.abs(old.searchsorted(both, "right") / len(old) - new.searchsorted(both, "right") / len(new)).max()
        by_chance = math.sqrt(math.log(2 * len(baseline) / FALSE_ALARM) / 2 * (1 / len(old) + 1 / len(new)))
        if distance > max(by_chance, LEAST_DISTANCE):
            found[name] = round(float(distance), 2)
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def columns(verdicts: Sequence[Mapping[str, Any]]) -> dict[str, list[float]]:
    rows = [{"score": verdict["score"], **_shares(verdict), **(verdict["features"] or {})} for verdict in verdicts]
    return {name: [row[name] for row in rows if name in row] for name in rows[0]}


def _shares(verdict: Mapping[str, Any]) -> dict[str, float]:
    """The score is trained to ignore a hospital's look, but the kind of abnormality still follows it."""
    kinds = {name: value for name, value in (verdict["probabilities"] or {}).items() if name != "normal"}
    total = sum(kinds.values())
    return {f"{name}_share": round(value / total, 5) for name, value in kinds.items() if total}


def check_drift(database: Database) -> dict[str, int]:
    models = {
        device: statistics.latest_model(database, device)
        for device in statistics.active_devices(database, database.now() - ACTIVE_FOR)
    }
    baselines = facts.of_kind(database, _BASELINE)
    for device, model in models.items():
        if baselines.get(device, {}).get("model") != model:
            first = statistics.samples(database, device, model, BASELINE_SIZE, newest=False)
            if len(first) == BASELINE_SIZE:
                baselines[device] = _set_baseline(database, device, model, first)
    states = {device: _state(database, device, model, baselines) for device, model in models.items()}
    for device, state in states.items():
        facts.put(database, KIND, device, state)
    facts.keep_only(database, KIND, list(states))
    return {"devices": len(states), "drifting": sum(state["state"] == "drift" for state in states.values())}


def accept(database: Database, device: str) -> bool:
    """Make a device's recent images its baseline."""
    model = statistics.latest_model(database, device)
    recent = statistics.samples(database, device, model, RECENT_SIZE)
    if len(recent) >= LEAST_RECENT:
        _set_baseline(database, device, model, recent)
        facts.put(database, KIND, device, {"state": "learning", "features": {}, "images": 0})
    return len(recent) >= LEAST_RECENT


def _set_baseline(database: Database, device: str, model: str | None, rows: list[Any]) -> dict[str, Any]:
    baseline = {
        "model": model,
        "last_id": max(row.id for row in rows),
        "columns": columns([row.verdict for row in rows]),
    }
    facts.put(database, _BASELINE, device, baseline)
    return baseline


def _state(database: Database, device: str, model: str | None, baselines: dict[str, Any]) -> dict[str, Any]:
    """A device that has no baseline yet drifts if it is unlike every device that has one."""
    usable = {name: baseline for name, baseline in baselines.items() if baseline["model"] == model}
    own = usable.get(device)
    recent = statistics.samples(database, device, model, RECENT_SIZE, after=own["last_id"] if own else 0)
    if len(recent) < LEAST_RECENT or not usable:
        return {"state": "learning", "features": {}, "images": len(recent)}
    now = columns([row.verdict for row in recent])
    features = min((shifted(baseline["columns"], now) for baseline in ([own] if own else usable.values())), key=len)
    return {"state": "drift" if features else "steady", "features": features, "images": len(recent)}
