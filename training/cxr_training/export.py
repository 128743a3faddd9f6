"""From finished runs to a bundle that the daemon serves."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.inference import Bundle, scoring
from cxr_daemon.inference.analyser import member_logits
from cxr_daemon.inference.bundle import MANIFEST, sha256
from cxr_daemon.inference.findings import Outputs, finding_odds
from cxr_daemon.inference.manifest import FORMAT, NETWORK_SUFFIXES, FindingSettings, Manifest, Network
from cxr_daemon.inference.pixels import Array
from cxr_daemon.labels.case import Case
from cxr_training.calibrate import finding_auc, fit_calibration, fit_finding, flag_threshold, naming_thresholds
from cxr_training.data.labels import require_both
from cxr_training.data.protocols import as_trained
from cxr_training.errors import TrainingError
from cxr_training.progress import console
from cxr_training.runs import Run
from cxr_training.stored import Stored, ensemble_outputs, of_run
from cxr_training.tasks.targets import one_sided_sources

_LEAST_FINDING_AUC = 0.85
RUNS = "training.json"
CARD = "MODEL_CARD.md"


def export(
    folders: Sequence[Path], pixel_check: Stored, cases: Sequence[Case], out: Path, name: str, sensitivity: float
) -> Bundle:
    check_destination(out)
    runs = _read_runs(folders)
    members = [of_run(folder, member) for member, folder in zip(runs, folders, strict=True)]
    networks = [member.network for member in members]
    plan = next(iter(runs.values())).plan
    val = [case for case in require_both(as_trained(cases, plan), "val") if case.label in plan.classes]
    outputs = ensemble_outputs(members, pixel_check, val)
    fitted = _fit(member_logits(networks, outputs), val, plan.classes, sensitivity)
    findings = _fit_findings(networks, outputs, val, plan.findings)
    out.mkdir(parents=True, exist_ok=True)
    for stored in (pixel_check, *members):
        for suffix in NETWORK_SUFFIXES:
            shutil.copyfile(stored.stem.with_suffix(suffix), out / f"{stored.network.name}{suffix}")
    manifest = Manifest(
        format=FORMAT,
        name=_safe_name(name),
        classes=plan.classes,
        pixel_check=pixel_check.network,
        members=tuple(networks),
        findings=findings,
        sha256={file: sha256(out / file) for network in (pixel_check.network, *networks) for file in network.files},
        **fitted,
    )
    (out / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n")
    (out / RUNS).write_bytes(TypeAdapter(dict[str, Run]).dump_json(runs, indent=1) + b"\n")
    bundle = Bundle.load(out)
    (out / CARD).write_text(_card(bundle, runs, len(val), sensitivity), encoding="utf-8")
    return bundle


def check_destination(out: Path) -> None:
    if out.exists() and any(out.iterdir()):
        raise TrainingError(f"{out} is not empty: a bundle is never overwritten, since a daemon may be serving it")


def _read_runs(folders: Sequence[Path]) -> dict[str, Run]:
    """Read the members' runs, by the names that they get in the bundle."""
    runs = {_member_name(folder): Run.read_classifier(folder) for folder in folders}
    if len(runs) < len(folders):
        raise TrainingError("each member needs a run folder with a name of its own")
    if len({run.plan.classes for run in runs.values()}) > 1:
        listed = "; ".join(f"{name} has {', '.join(run.plan.classes)}" for name, run in runs.items())
        raise TrainingError(f"the members of an ensemble need the same classes: {listed}")
    return runs


def _member_name(folder: Path) -> str:
    """Name a member after its run folder, unless its files would overwrite others of the bundle."""
    name = _safe_name(folder.resolve().name)
    if name in ("scout", Path(MANIFEST).stem, Path(RUNS).stem):
        return f"{name}-member"
    return name


def _safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-_")[:40] or "model"


def _fit(logits: Array, val: Sequence[Case], classes: Sequence[str], sensitivity: float) -> dict[str, Any]:
    truth = np.array([classes.index(case.label) for case in val])
    sources = np.array([case.source for case in val])
    two_sided = ~np.isin(sources, list(one_sided_sources(val)))
    if len(set(truth[two_sided])) < 2:  # the healthy chests have sources of their own, as in the papers
        two_sided[:] = True
    calibration = fit_calibration(logits, truth, two_sided)
    scores = 1 - scoring.probabilities(logits, calibration)[:, -1]
    return {
        "calibration": calibration,
        "threshold": flag_threshold(truth != len(classes) - 1, scores, sensitivity),
        "naming": naming_thresholds(logits, truth, sources, calibration, classes),
    }


def _fit_findings(
    members: Sequence[Network], outputs: Outputs, val: Sequence[Case], inherited: dict[FindingName, FindingSettings]
) -> dict[FindingName, FindingSettings]:
    """Choose the findings that the bundle reports: those that it recognises well enough on `val`."""
    findings: dict[FindingName, FindingSettings] = {}
    if any(member.findings is None for member in members):
        return findings
    for name in FindingName:
        odds = finding_odds(members, outputs, name)
        area = finding_auc(val, name, odds)
        if area is None and name in inherited:
            findings[name] = inherited[name]
            console.print(f"{name}: reported with the settings that it had, as val has too few labels to check it")
        elif area is None:
            console.print(f"{name}: not reported, as val has too few labels for it")
        elif area < _LEAST_FINDING_AUC:
            console.print(f"{name}: not reported, as its AUC on val is {area:.3f}, under {_LEAST_FINDING_AUC}")
        else:
            findings[name] = fit_finding(val, name, odds)
            console.print(f"{name}: reported, with an AUC of {area:.3f} on val")
    return findings


def _card(bundle: Bundle, runs: dict[str, Run], validated_on: int, sensitivity: float) -> str:
    members = "\n".join(
        f"| {name} | {run.plan.name} | {run.plan.start or run.plan.recipe.weights} | {len(run.history)} |"
        for name, run in runs.items()
    )
    return f"""# {bundle.id}

For research and evaluation. Not a cleared medical device; its output is not a diagnosis.

Classes: {", ".join(bundle.classes)}. Findings: {", ".join(bundle.manifest.findings) or "none"}.
The threshold, {bundle.threshold:.3f}, flags at least {sensitivity:.0%} of the
abnormal chests among {validated_on} validation images.
`{RUNS}` holds every setting; `cxr-train evaluate` measures it.

| member | recipe | started from | epochs |
|---|---|---|---|
{members}
"""
