"""A trained network on disk, in a run folder or in a bundle, run by the daemon's own code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.inference import DEFAULT_BUNDLE, Bundle
from cxr_daemon.inference.bundle import MANIFEST, sha256
from cxr_daemon.inference.engine import open_runtime, run_member, run_pixel_check
from cxr_daemon.inference.manifest import Network
from cxr_daemon.inference.pixels import Array
from cxr_daemon.inference.runtime import Forward
from cxr_daemon.labels.case import Case
from cxr_training.cache import cached, digest
from cxr_training.data.images import prepared
from cxr_training.errors import TrainingError
from cxr_training.progress import progress
from cxr_training.runs import NETWORK, Run

_BATCH = 4


@dataclass(frozen=True)
class Stored:
    stem: Path
    network: Network

    def lungs(self, pixels: Array) -> Array:
        """Run it as a pixel check, and say where the lungs are in each of the prepared images."""
        return self._over([pixels], lambda forward, at: run_pixel_check(forward, self.network.view, pixels[at]))["maps"]

    def outputs(self, pixels: Array, lungs: Array) -> Array:
        """Run it as a member. Each image's record has its `logits` and its `maps`."""
        return self._over([pixels, lungs], lambda forward, at: run_member(forward, self.network, pixels[at], lungs[at]))

    def _over(self, inputs: list[Array], step: Callable[[Forward, slice], tuple[Array, Array]]) -> Array:
        def compute() -> Array:
            forward = open_runtime("onnx", "cpu", 0).load(self.stem)
            starts = progress(range(0, len(inputs[0]), _BATCH), f"Running {self.network.name}")
            batches = [step(forward, slice(start, start + _BATCH)) for start in starts]
            logits, maps = (np.concatenate(each) for each in zip(*batches, strict=True))
            record = np.dtype([("logits", np.float32, logits.shape[1:]), ("maps", np.float32, maps.shape[1:])])
            return np.fromiter(zip(logits, maps, strict=True), record, len(logits))

        weights = sha256(self.stem.with_suffix(".onnx"))
        return cached(("outputs", weights, self.network.view, list(map(digest, inputs))), compute)


def of_run(folder: Path, name: str = NETWORK) -> Stored:
    """Open a finished run's network, under the name that it is to have in a bundle."""
    recipe = Run.read_finished(folder).plan.recipe
    findings = tuple(FindingName) if recipe.family == "member" else None
    return Stored(folder / NETWORK, Network(name=name, view=recipe.view, findings=findings))


def find_pixel_check(path: Path | None) -> Stored:
    """Open the pixel check of a run or of a bundle; by default, of the shipped bundle."""
    path = path or DEFAULT_BUNDLE
    if (path / MANIFEST).exists():
        network = Bundle.load(path).manifest.pixel_check
        return Stored(path / network.name, network)
    if Run.read(path).plan.recipe.family != "scout":
        raise TrainingError(f"{path} is not a run of the scout recipe")
    return of_run(path, "scout")


def ensemble_outputs(members: Sequence[Stored], pixel_check: Stored, cases: Sequence[Case]) -> dict[str, Array]:
    """Give the members' outputs for the cases, under the names that an engine gives them."""
    pixels = prepared(cases)["pixels"]
    lungs = pixel_check.lungs(pixels)
    outputs: dict[str, Array] = {}
    for member in members:
        records = member.outputs(pixels, lungs)
        outputs |= {f"{member.network.name}/{part}": records[part] for part in ("logits", "maps")}
    return outputs
