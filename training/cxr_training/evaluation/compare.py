"""Compare runs on the sources that they never saw. The test and external splits stay untouched."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import expit

from cxr_daemon.inference.manifest import NORMAL
from cxr_daemon.inference.pixels import Array
from cxr_daemon.inference.scoring import log_odds
from cxr_daemon.labels.case import Case
from cxr_training.calibrate import threshold_for
from cxr_training.data.images import prepared_pixels
from cxr_training.data.labels import chests, require_both
from cxr_training.data.protocols import without_sources
from cxr_training.errors import TrainingError
from cxr_training.evaluation.metrics import area_under_curve
from cxr_training.runs import Run
from cxr_training.stored import Stored, of_run
from cxr_training.teaching import Teachers

_SENSITIVITY = 0.9
_ENOUGH = 10
_CLEAR = 0.5
"""A chest looks clear if the teachers score it below this share of healthy chests."""


def compare(
    folders: Sequence[Path], scout: Stored, cases: Sequence[Case], teachers: Sequence[Path]
) -> list[dict[str, str]]:
    """A row for each run, and one for their ensemble."""
    left_out = {frozenset(Run.read_finished(folder).plan.left_out) for folder in folders}
    if len(left_out) > 1:
        raise TrainingError("these runs left out different sources, so their figures cannot be compared")
    sources = sorted(left_out.pop())
    val = require_both(without_sources(cases, sources), "val")
    unseen = [case for case in chests(cases, "train", "val") if case.source in sources]
    pixels = prepared_pixels([*val, *unseen])
    lungs = scout.lungs(pixels)
    odds = {folder.name: log_odds(of_run(folder).logits(pixels, lungs)) for folder in folders}
    if len(odds) > 1:
        odds["ensemble of these"] = np.mean(list(odds.values()), axis=0)
    clear = Teachers(teachers, scout).ranks([*val, *unseen], val) < _CLEAR
    return [{"run": name, **_figures(val, unseen, clear, values)} for name, values in odds.items()]


def _figures(val: Sequence[Case], unseen: Sequence[Case], clear: Array, odds: Array) -> dict[str, str]:
    cases = [*val, *unseen]
    abnormal, source = np.array([case.label != NORMAL for case in cases]), np.array([case.source for case in cases])
    is_val = np.arange(len(cases)) < len(val)
    groups = {"val": is_val, "left out": ~is_val, **{name: source == name for name in np.unique(source) if name}}
    figures = {
        f"AUC, {name}": f"{area_under_curve(abnormal[rows], odds[rows]):.3f}"
        for name, rows in groups.items()
        if min(abnormal[rows].sum(), (~abnormal[rows]).sum()) >= _ENOUGH
    }
    scores = expit(odds)
    flagged = scores >= threshold_for(scores[is_val], abnormal[is_val], _SENSITIVITY)
    for name, right in {
        "sensitivity": flagged[~is_val & abnormal],
        "specificity": ~flagged[~is_val & ~abnormal],
        "clear-looking flagged": flagged[~is_val & clear],
    }.items():
        if len(right):
            figures[f"{name}, left out"] = f"{right.mean():.0%}"
    return figures
