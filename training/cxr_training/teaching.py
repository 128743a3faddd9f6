"""Targets for sources that have no healthy chests.

A network can get every image of such a source right by recognising the hospital, and it then flags healthy chests from
any hospital that looks alike. Teachers that never saw the source say which of its chests look clear, and those stand in
for the healthy ones that it lacks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cxr_daemon.inference.bundle import sha256
from cxr_daemon.inference.manifest import NORMAL
from cxr_daemon.inference.pixels import Array
from cxr_daemon.inference.scoring import log_odds
from cxr_daemon.labels.case import Case
from cxr_training.data.images import prepared_pixels
from cxr_training.errors import TrainingError
from cxr_training.runs import Run
from cxr_training.stored import Stored, of_run


@dataclass(frozen=True)
class Teachers:
    folders: Sequence[Path]
    scout: Stored

    @property
    def digests(self) -> list[str]:
        return [sha256(of_run(folder).stem.with_suffix(".npz"))[:12] for folder in self.folders]

    def ranks(self, cases: Sequence[Case], val: Sequence[Case]) -> Array:
        """For each abnormal case of a source that the teachers left out, the share of healthy `val` chests that look
        clearer to them. For any other case, 1.
        """
        ranks = np.ones(len(cases))
        if not self.folders:
            return ranks
        unseen = set.intersection(*(set(Run.read_finished(folder).plan.left_out) for folder in self.folders))
        judged = [index for index, case in enumerate(cases) if case.source in unseen and case.label != NORMAL]
        healthy = [case for case in val if case.source not in unseen and case.label == NORMAL]
        if not (judged and healthy):
            raise TrainingError(
                "teachers need abnormal chests from a source that they all left out (fit them with --leave-out), "
                "and normal validation chests from another"
            )
        ranks[judged] = np.searchsorted(np.sort(self._odds(healthy)), self._odds([cases[i] for i in judged]))
        ranks[judged] /= len(healthy)
        return ranks

    def _odds(self, cases: Sequence[Case]) -> Array:
        pixels = prepared_pixels(cases)
        lungs = self.scout.lungs(pixels)
        return np.mean([log_odds(of_run(folder).logits(pixels, lungs)) for folder in self.folders], axis=0)
