"""Compare models on the same chests: runs with each other, or a fine-tuned bundle with the one it started from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cxr_daemon.domain.verdict import NORMAL
from cxr_daemon.inference import Analyser, Bundle
from cxr_daemon.inference.engine import open_engine
from cxr_daemon.inference.pixels import Array
from cxr_daemon.inference.scoring import log_odds, sigmoid
from cxr_daemon.labels import measures
from cxr_daemon.labels.case import Case
from cxr_training.data.labels import chests, require_both
from cxr_training.data.protocols import without_sources
from cxr_training.errors import TrainingError
from cxr_training.evaluation import measure
from cxr_training.runs import Run
from cxr_training.stored import Stored, ensemble_outputs, of_run

_SENSITIVITY = 0.9
_ENOUGH = 10


def compare(folders: Sequence[Path], pixel_check: Stored, cases: Sequence[Case]) -> list[dict[str, str]]:
    """Give a row for each run, and one for their ensemble. The test and external splits stay untouched."""
    left_out = {frozenset(Run.read_classifier(folder).plan.left_out) for folder in folders}
    if len(left_out) > 1:
        raise TrainingError("these runs left out different sources, so their figures cannot be compared")
    sources = sorted(left_out.pop())
    val = require_both(without_sources(cases, sources), "val")
    unseen = [case for case in chests(cases, "train", "val") if case.source in sources]
    names = [folder.name for folder in folders]
    if len(set(names)) < len(names):
        names = list(map(str, folders))
    odds = {}
    for name, folder in zip(names, folders, strict=True):
        outputs = ensemble_outputs([of_run(folder, "run")], pixel_check, [*val, *unseen])
        odds[name] = log_odds(outputs["run/logits"])
    if len(odds) > 1:
        odds["ensemble of these"] = np.mean(list(odds.values()), axis=0)
    return [{"run": name, **_figures(val, unseen, sigmoid(values))} for name, values in odds.items()]


def _figures(val: Sequence[Case], unseen: Sequence[Case], scores: Array) -> dict[str, str]:
    cases = [*val, *unseen]
    abnormal, source = np.array([case.label != NORMAL for case in cases]), np.array([case.source for case in cases])
    is_val = np.arange(len(cases)) < len(val)
    groups = {"val": is_val, "left out": ~is_val, **{name: source == name for name in np.unique(source) if name}}
    figures = {}
    for name, rows in groups.items():
        area = measures.auc(abnormal[rows], scores[rows])
        if area and min(abnormal[rows].sum(), (~abnormal[rows]).sum()) >= _ENOUGH:
            figures[f"AUC, {name}"] = f"{area.value:.3f}"
    if unseen:
        flagged = scores >= measures.threshold_for(abnormal[is_val], scores[is_val], _SENSITIVITY)
        rates = measures.rates(abnormal[~is_val], scores[~is_val], flagged[~is_val])
        figures["sensitivity, left out"] = measures.percent(rates.sensitivity)
        figures["specificity, left out"] = measures.percent(rates.specificity)
    return figures


def before_and_after(before: Bundle, after: Bundle, cases: Sequence[Case]) -> list[dict[str, str]]:
    """Compare two bundles case by case on `test`, or if there is none on `val`, which flatters the newer one."""
    split = "test" if chests(cases, "test") else "val"
    results = [
        measure.analyse(Analyser(bundle, open_engine(bundle)), chests(cases, split), f"Running {bundle.id}")
        for bundle in (before, after)
    ]
    (abnormal, old, old_flags), (_, new, new_flags) = map(measure.as_arrays, results)
    old_rates, new_rates = measures.rates(abnormal, old, old_flags), measures.rates(abnormal, new, new_flags)
    healthy = ~abnormal & measures.counted(abnormal, old)
    rows = [
        (
            "AUC",
            measures.decimal(measures.auc(abnormal, old)),
            measures.decimal(measures.auc(abnormal, new)),
            measures.signed(measures.auc_gain(abnormal, old, new)),
        ),
        (
            "sensitivity",
            measures.percent(old_rates.sensitivity),
            measures.percent(new_rates.sensitivity),
            measures.points(measures.share_gain(old_flags[abnormal], new_flags[abnormal])),
        ),
        (
            "specificity",
            measures.percent(old_rates.specificity),
            measures.percent(new_rates.specificity),
            measures.points(measures.share_gain(~old_flags[healthy], ~new_flags[healthy])),
        ),
    ]
    return [dict(zip((f"on {split}", "before", "after", "change"), row, strict=True)) for row in rows]
