"""The analysers that a configuration asks for, and how many images they work on at once."""

import os
from dataclasses import dataclass

import cv2

from cxr_daemon.config.settings import Model
from cxr_daemon.inference import DEFAULT_BUNDLE, Analyser, Bundle
from cxr_daemon.inference.batching import BatchingEngine
from cxr_daemon.inference.engine import Engine, open_engine

MAX_WORKERS = 16


@dataclass(frozen=True)
class Models:
    live: Analyser
    candidate: Analyser | None
    workers: int

    def in_words(self) -> dict[str, str]:
        """Say what is in use, for the audit trail."""
        in_use = {"model": f"{self.live.bundle.id} with threshold {self.live.threshold:.6g}", "candidate": "none"}
        if self.candidate:
            in_use["candidate"] = self.candidate.bundle.id
        return in_use


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def live_bundle(settings: Model) -> Bundle:
    return Bundle.load(settings.bundle or DEFAULT_BUNDLE)


def load_models(settings: Model, bundle: Bundle, threshold: float | None = None) -> Models:
    """Open the live bundle's engine, and the candidate's. Without a `threshold`, the bundle's own applies."""
    cv2.setNumThreads(1)  # the pictures are small, and the workers are the parallelism
    if settings.ray:
        from cxr_daemon.remote.client import RemoteEngine

        live = Analyser(bundle, RemoteEngine(settings.ray, bundle.id), threshold)
    else:
        live = Analyser(bundle, _local_engine(bundle, settings), threshold)
    candidate = None
    if settings.candidate:
        bundle = Bundle.load(settings.candidate)
        candidate = Analyser(bundle, _local_engine(bundle, settings))
    # On a processor, inference takes the cores; elsewhere they are free to decode, and batches pay.
    if live.engine.device == "cpu":
        workers = min(max(cores(), 2), 4)
    else:
        workers = min(2 * cores(), MAX_WORKERS)
    return Models(live, candidate, settings.workers or workers)


def configured_models(settings: Model) -> list[str]:
    """Return the id of the live bundle, and then that of the candidate if there is one."""
    return [Bundle.load(path).id for path in (settings.bundle or DEFAULT_BUNDLE, settings.candidate) if path]


def _local_engine(bundle: Bundle, settings: Model) -> Engine:
    return BatchingEngine(open_engine(bundle, settings.engine, settings.device, min(cores(), 4)))
