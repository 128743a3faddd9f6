"""From finished runs to a bundle that the daemon serves."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from cxr_daemon.inference import Bundle, scoring
from cxr_daemon.inference.bundle import MANIFEST, sha256
from cxr_daemon.inference.manifest import FORMAT, NETWORK_SUFFIXES, Manifest, Network
from cxr_daemon.labels.case import Case
from cxr_training.calibrate import fit_calibration, naming_thresholds, threshold_for
from cxr_training.data.images import prepared_pixels
from cxr_training.data.labels import require_both
from cxr_training.data.protocols import as_trained
from cxr_training.errors import TrainingError
from cxr_training.runs import Run
from cxr_training.stored import Stored, of_run

RUNS = "training.json"
CARD = "MODEL_CARD.md"
RunsByMember = TypeAdapter(dict[str, Run])


def export(
    folders: Sequence[Path], scout: Stored, cases: Sequence[Case], out: Path, name: str, sensitivity: float
) -> Bundle:
    check_destination(out)
    runs = _read_runs(folders)
    members = dict(zip(runs, map(of_run, folders), strict=True))
    plan = next(iter(runs.values())).plan
    val = [case for case in require_both(as_trained(cases, plan), "val") if case.label in plan.classes]
    fitted = _fit(list(members.values()), scout, val, plan.classes, sensitivity)
    out.mkdir(parents=True, exist_ok=True)
    networks = [_copy(stored, out, each) for each, stored in {"scout": scout, **members}.items()]
    manifest = Manifest(
        format=FORMAT,
        name=_safe_name(name),
        classes=plan.classes,
        scout=networks[0],
        members=tuple(networks[1:]),
        sha256={file: sha256(out / file) for network in networks for file in network.files},
        **fitted,
    )
    (out / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n")
    (out / RUNS).write_bytes(RunsByMember.dump_json(runs, indent=1) + b"\n")
    bundle = Bundle.load(out)
    (out / CARD).write_text(_card(bundle, runs, len(val), sensitivity), encoding="utf-8")
    return bundle


def check_destination(out: Path) -> None:
    if out.exists() and any(out.iterdir()):
        raise TrainingError(f"{out} is not empty: a bundle is never overwritten, since a daemon may be serving it")


def _read_runs(folders: Sequence[Path]) -> dict[str, Run]:
    runs = {_safe_name(folder.resolve().name): Run.read_finished(folder) for folder in folders}
    if len(runs) < len(folders) or "scout" in runs or any(run.plan.recipe.family == "scout" for run in runs.values()):
        raise TrainingError("each member needs a run folder with a name of its own; give the scout with --scout")
    if len({run.plan.classes for run in runs.values()}) > 1:
        listed = "; ".join(f"{name} has {', '.join(run.plan.classes)}" for name, run in runs.items())
        raise TrainingError(f"the members of an ensemble need the same classes: {listed}")
    return runs


def _safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-_")[:40] or "model"


def _fit(
    members: Sequence[Stored], scout: Stored, val: Sequence[Case], classes: Sequence[str], sensitivity: float
) -> dict[str, Any]:
    pixels = prepared_pixels(val)
    lungs = scout.lungs(pixels)
    logits = np.stack([member.logits(pixels, lungs) for member in members], axis=1)
    truth = np.array([classes.index(case.label) for case in val])
    calibration = fit_calibration(logits, truth)
    scores = 1 - scoring.probabilities(logits, calibration)[:, -1]
    threshold = threshold_for(scores, truth != len(classes) - 1, sensitivity)
    return {
        "calibration": calibration,
        "threshold": round(min(threshold, 0.5), 6),  # a chest that is more likely abnormal than not is always flagged
        "naming": naming_thresholds(logits, truth, np.array([case.source for case in val]), calibration, classes),
    }


def _copy(stored: Stored, out: Path, name: str) -> Network:
    for suffix in NETWORK_SUFFIXES:
        shutil.copyfile(stored.stem.with_suffix(suffix), out / f"{name}{suffix}")
    return Network(name=name, view=stored.view)


def _card(bundle: Bundle, runs: dict[str, Run], validated_on: int, sensitivity: float) -> str:
    members = "\n".join(
        f"| {name} | {run.plan.name} | {run.plan.start or run.plan.recipe.weights} | {len(run.history)} |"
        for name, run in runs.items()
    )
    return f"""# {bundle.id}

For research and evaluation. Not a cleared medical device; its output is not a diagnosis.

Classes: {", ".join(bundle.classes)}. The threshold, {bundle.threshold:.3f}, flags at least {sensitivity:.0%} of the
abnormal chests among {validated_on} validation images.
`{RUNS}` holds every setting; `cxr-train evaluate` measures it.

| member | recipe | started from | epochs |
|---|---|---|---|
{members}
"""
