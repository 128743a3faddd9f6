"""A trained network on disk, in a run folder or in a bundle, run by the daemon's own code."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cxr_daemon.inference import DEFAULT_BUNDLE, Bundle
from cxr_daemon.inference.bundle import MANIFEST, sha256
from cxr_daemon.inference.engine import Forward, open_runtime, run_member, run_scout
from cxr_daemon.inference.manifest import View
from cxr_daemon.inference.pixels import Array
from cxr_training.cache import cached, digest
from cxr_training.errors import TrainingError
from cxr_training.progress import progress
from cxr_training.runs import NETWORK, Run

_BATCH = 8


@dataclass(frozen=True)
class Stored:
    stem: Path
    view: View

    def lungs(self, pixels: Array) -> Array:
        """As a scout: where the lungs are in each of the prepared images."""
        return self._map("lungs", [pixels], lambda forward, at: run_scout(forward, self.view, pixels[at])[1])

    def logits(self, pixels: Array, lungs: Array) -> Array:
        """As a member."""
        return self._map("logits", [pixels, lungs], lambda f, at: run_member(f, self.view, pixels[at], lungs[at])[0])

    def _map(self, name: str, inputs: list[Array], step: Callable[[Forward, slice], Array]) -> Array:
        def compute() -> Array:
            forward = open_runtime("onnx", "auto", 0).load(self.stem)
            starts = progress(range(0, len(inputs[0]), _BATCH), f"Computing {name}")
            return np.concatenate([step(forward, slice(start, start + _BATCH)) for start in starts])

        return cached((name, sha256(self.stem.with_suffix(".onnx")), self.view, list(map(digest, inputs))), compute)


def of_run(folder: Path) -> Stored:
    return Stored(folder / NETWORK, Run.read_finished(folder).plan.recipe.view)


def find_scout(path: Path | None) -> Stored:
    """The scout of a run or of a bundle; by default, of the shipped bundle."""
    path = path or DEFAULT_BUNDLE
    if (path / MANIFEST).exists():
        scout = Bundle.load(path).manifest.scout
        return Stored(path / scout.name, scout.view)
    if Run.read(path).plan.recipe.family != "scout":
        raise TrainingError(f"{path} is not a run of the scout recipe")
    return of_run(path)
