"""Take cases through the daemon's analyser, as they are and altered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cxr_daemon.domain.verdict import NORMAL, Outcome, Verdict
from cxr_daemon.inference import Analyser, Bundle, scoring
from cxr_daemon.inference.pixels import Array, prepare
from cxr_daemon.labels.case import NOT_FRONTAL, Case
from cxr_daemon.labels.measures import Estimate, auc, share
from cxr_training.data.images import picture_of
from cxr_training.evaluation.alterations import HARMLESS, SPOILING, Alteration, black_out_lungs
from cxr_training.progress import progress
from cxr_training.stored import Stored, find_pixel_check


@dataclass(frozen=True)
class Result:
    case: Case
    verdict: Verdict

    @property
    def is_chest(self) -> bool:
        return self.case.label != NOT_FRONTAL

    @property
    def abnormal(self) -> bool:
        return self.case.label != NORMAL

    @property
    def analysed(self) -> bool:
        return self.verdict.outcome is not Outcome.NOT_ANALYSED

    @property
    def flagged(self) -> bool:
        return self.verdict.outcome is Outcome.FLAGGED


def analyse(analyser: Analyser, cases: Sequence[Case], what: str, alter: Alteration = np.asarray) -> list[Result]:
    return [Result(case, analyser.analyse([alter(picture_of(case))])[0]) for case in progress(cases, what)]


def as_arrays(chests: Sequence[Result]) -> tuple[Array, Array, Array]:
    """Say for each chest whether it is abnormal, its score (NaN if it was refused), and whether it was flagged."""
    return (
        np.array([result.abnormal for result in chests], bool),
        np.array([result.verdict.score for result in chests], float),
        np.array([result.flagged for result in chests], bool),
    )


def scored(results: Sequence[Result]) -> tuple[Array, Array]:
    """For the chests that were analysed: whether each is abnormal, and its score."""
    return as_arrays([result for result in results if result.is_chest and result.analysed])[:2]


def share_of(results: Sequence[Result], hit: Callable[[Result], bool]) -> Estimate | None:
    return share(np.array([hit(result) for result in results], bool))


def outcomes_changed(analyser: Analyser, sample: Sequence[Result]) -> dict[str, Estimate | None]:
    changed = {}
    for name, alter in HARMLESS.items():
        pairs = zip(sample, analyse(analyser, [result.case for result in sample], name, alter), strict=True)
        changed[name] = share(np.array([before.verdict.outcome != after.verdict.outcome for before, after in pairs]))
    return changed


def spoiled_refused(analyser: Analyser, cases: Sequence[Case]) -> dict[str, Estimate | None]:
    return {
        name: share_of(analyse(analyser, cases, name, alter), lambda result: not result.analysed)
        for name, alter in SPOILING.items()
    }


def lungs_test(bundle: Bundle, sample: Sequence[Result]) -> dict[str, dict[str, Estimate | None]]:
    """AUC with and without the lungs, over all sources and within each. The crop stays; the pixel check is skipped."""
    pixels = np.stack([prepare(picture_of(result.case)).pixels for result in sample])
    lungs = find_pixel_check(bundle.path).lungs(pixels)
    hidden = np.stack([black_out_lungs(*each) for each in zip(pixels, lungs, strict=True)])
    members = [Stored(bundle.path / member.name, member) for member in bundle.manifest.members]
    odds = {
        name: np.mean([scoring.log_odds(member.outputs(shown, lungs)["logits"]) for member in members], axis=0)
        for name, shown in {"as it is": pixels, "lungs blacked out": hidden}.items()
    }
    abnormal, source = np.array([r.abnormal for r in sample]), np.array([r.case.source for r in sample])
    groups = {"all": np.ones(len(sample), bool), **{str(name): source == name for name in np.unique(source) if name}}
    return {
        group: {name: auc(abnormal[rows], values[rows]) for name, values in odds.items()}
        for group, rows in groups.items()
        if len(set(abnormal[rows])) == 2
    }
