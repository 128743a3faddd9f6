"""Engines run a bundle's networks on prepared pixels."""

import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, Protocol

import numpy as np
import structlog

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.errors import EngineFailed, ModelError
from cxr_daemon.inference.bundle import Bundle
from cxr_daemon.inference.manifest import Manifest, Network, View
from cxr_daemon.inference.pixels import SIDE, WHOLE, Array
from cxr_daemon.inference.runtime import Device, Forward, Runtime
from cxr_daemon.inference.scoring import class_logits, sigmoid
from cxr_daemon.inference.views import frame, render

log = structlog.get_logger()

Kind = Literal["onnx", "keras"]

GPU_BATCH = 8
"""Every batch on a GPU has this size, since ONNX Runtime plans each convolution again whenever the size changes."""


class Engine(Protocol):
    device: str

    def run(self, batch: Picture) -> dict[str, Array]:
        """Give every network's outputs for (batch, 224, 224) prepared pixels, batch first. It is thread-safe."""
        ...


class LocalEngine:
    """Runs the pixel check, then each member on its own view of the lungs that the check found."""

    def __init__(
        self, manifest: Manifest, networks: Mapping[str, Forward], device: str, side_by_side: bool = False
    ) -> None:
        self.device = device
        self._manifest = manifest
        self._networks = networks
        self._threads = ThreadPoolExecutor(len(manifest.members)) if side_by_side else None

    def run(self, batch: Picture) -> dict[str, Array]:
        try:
            return self._run(batch)
        except Exception as error:  # the runtimes' errors share no base class
            raise EngineFailed(f"inference failed on {self.device}: {error}") from error

    def _run(self, batch: Picture) -> dict[str, Array]:
        pixel_check, members = self._manifest.pixel_check, self._manifest.members
        check, lungs = run_pixel_check(self._networks[pixel_check.name], pixel_check.view, batch)

        def run_one(member: Network) -> tuple[Array, Array]:
            return run_member(self._networks[member.name], member, batch, lungs)

        results = self._threads.map(run_one, members) if self._threads else map(run_one, members)
        outputs = {"check": check, "lungs": lungs}
        for member, (logits, maps) in zip(members, results, strict=True):
            outputs |= {f"{member.name}/logits": logits, f"{member.name}/maps": maps}
        return outputs


def run_pixel_check(forward: Forward, view: View, batch: Picture) -> tuple[Array, Array]:
    """Give the pixel check's logits, and a map of where the lungs are, from 0 to 1."""
    check, lungs = forward(as_input([render(pixels, view, WHOLE) for pixels in batch]))
    return check, sigmoid(lungs[..., 0])


def run_member(forward: Forward, member: Network, batch: Picture, lungs: Array) -> tuple[Array, Array]:
    """Give a member's logits for all the classes, and its maps."""
    views = [
        render(pixels, member.view, frame(member.view, its_lungs), its_lungs)
        for pixels, its_lungs in zip(batch, lungs, strict=True)
    ]
    logits, maps = forward(as_input(views))
    if member.findings is None:
        return logits, maps
    return class_logits(logits, maps), maps


def as_input(views: Sequence[Array]) -> Array:
    return np.stack(views, dtype=np.float32)[..., None]


def open_engine(bundle: Bundle, kind: Kind = "onnx", device: Device = "auto", threads: int = 0) -> Engine:
    """Load the bundle's networks. `threads` is for each call; 0 leaves the choice to the runtime.

    With "auto", a GPU is used only if every network both loads and runs on it.
    """
    runtime = open_runtime(kind, device, threads)
    if runtime.device == "cuda":
        try:
            return _gpu_engine(bundle, runtime)
        except ModelError as error:
            if device == "cuda":
                raise
            log.warning("gpu_unusable", reason=str(error))
    members = len(bundle.manifest.members)
    side_by_side = kind == "onnx" and 1 < members <= threads  # small networks gain little from sharing a layer
    runtime = open_runtime(kind, "cpu", threads // members if side_by_side else threads)
    networks = _load(bundle, runtime)
    if kind == "onnx":  # On a processor, a batch is no quicker and takes 40 MB more for each picture.
        networks = _in_fixed_batches(networks, 1)
    return LocalEngine(bundle.manifest, networks, "cpu", side_by_side)


def open_runtime(kind: Kind, device: Device, threads: int) -> Runtime:
    if kind == "onnx":
        from cxr_daemon.inference.onnx_runtime import OnnxRuntime

        return OnnxRuntime(device, threads)
    try:
        from cxr_daemon.inference.keras_runtime import KerasRuntime
    except ImportError as error:
        raise ModelError(f"the keras engine is not installed ({error}): install cxr-daemon[keras]") from error
    return KerasRuntime(device, threads)


def _load(bundle: Bundle, runtime: Runtime) -> dict[str, Forward]:
    return {network.name: runtime.load(bundle.path / network.name) for network in bundle.manifest.networks}


def _gpu_engine(bundle: Bundle, runtime: Runtime) -> Engine:
    networks = _in_fixed_batches(_load(bundle, runtime), GPU_BATCH)
    engine = LocalEngine(bundle.manifest, networks, "cuda", side_by_side=True)
    engine.run(np.zeros((1, SIDE, SIDE), np.uint8))  # a GPU that the build has no kernels for opens, and fails only now
    return engine


def _in_fixed_batches(networks: Mapping[str, Forward], size: int) -> dict[str, Forward]:
    def padded(forward: Forward, batch: Array) -> Sequence[Array]:
        if len(batch) == size:
            return forward(batch)
        filled = np.pad(batch, [(0, -len(batch) % size), (0, 0), (0, 0), (0, 0)])
        parts = [forward(part) for part in np.split(filled, len(filled) // size)]
        return [np.concatenate(output)[: len(batch)] for output in zip(*parts, strict=True)]

    return {name: functools.partial(padded, forward) for name, forward in networks.items()}
