"""Engines run a bundle's networks on prepared pixels."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.errors import ModelError
from cxr_daemon.inference.bundle import Bundle
from cxr_daemon.inference.manifest import Manifest, View
from cxr_daemon.inference.pixels import WHOLE, Array
from cxr_daemon.inference.views import frame, render

Kind = Literal["onnx", "keras"]
Device = Literal["auto", "cpu", "cuda"]
Forward = Callable[[Array], Sequence[Array]]
"""One network: from (batch, size, size, 1) grey levels as floats, to its logits and its maps."""


class Engine(Protocol):
    device: str

    def run(self, batch: Picture) -> dict[str, Array]:
        """Every network's outputs for (batch, 224, 224) prepared pixels, batch first. Thread-safe."""
        ...


class Runtime(Protocol):
    device: str

    def load(self, stem: Path) -> Forward: ...


class LocalEngine:
    """Runs the scout, then each member on its own view of what the scout found."""

    def __init__(
        self, manifest: Manifest, networks: Mapping[str, Forward], device: str, side_by_side: bool = False
    ) -> None:
        self.device = device
        self._helpers = ThreadPoolExecutor(len(manifest.members)) if side_by_side else None
        self._manifest = manifest
        self._networks = networks

    def run(self, batch: Picture) -> dict[str, Array]:
        scout = self._manifest.scout
        check, lungs = run_scout(self._networks[scout.name], scout.view, batch)
        outputs = {"check": check, "lungs": lungs}
        members = self._manifest.members
        results = (self._helpers.map if self._helpers else map)(
            lambda member: run_member(self._networks[member.name], member.view, batch, lungs), members
        )
        for member, (logits, maps) in zip(members, results, strict=True):
            outputs |= {f"{member.name}/logits": logits, f"{member.name}/maps": maps}
        return outputs


def run_scout(forward: Forward, view: View, batch: Picture) -> tuple[Array, Array]:
    """The pixel check's logits, and where the lungs are, 0 to 1."""
    check, lungs = forward(as_input([render(pixels, view, WHOLE) for pixels in batch]))
    return check, 0.5 + 0.5 * np.tanh(lungs[..., 0] / 2)


def run_member(forward: Forward, view: View, batch: Picture, lungs: Array) -> Sequence[Array]:
    return forward(as_input([render(p, view, frame(view, m), m) for p, m in zip(batch, lungs, strict=True)]))


def as_input(views: Sequence[Array]) -> Array:
    return np.stack(views, dtype=np.float32)[..., None]


def open_engine(bundle: Bundle, kind: Kind = "onnx", device: Device = "auto", threads: int = 0) -> Engine:
    """Load the bundle's networks. `threads` is for each call; 0 leaves the choice to the runtime."""
    members = len(bundle.manifest.members)
    side_by_side = kind == "onnx" and 1 < members <= threads  # small networks gain little from sharing a layer
    runtime = open_runtime(kind, device, threads // members if side_by_side else threads)
    networks = {network.name: runtime.load(bundle.path / network.name) for network in bundle.manifest.networks}
    return LocalEngine(bundle.manifest, networks, runtime.device, side_by_side)


def open_runtime(kind: Kind, device: Device, threads: int) -> Runtime:
    if kind == "onnx":
        from cxr_daemon.inference.onnx_runtime import OnnxRuntime

        return OnnxRuntime(device, threads)
    try:
        from cxr_daemon.inference.keras_runtime import KerasRuntime
    except ImportError as error:
        raise ModelError(f"the keras engine is not installed ({error}): install cxr-daemon[keras]") from error
    return KerasRuntime(device, threads)
