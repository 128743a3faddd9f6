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


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def load_models(settings: Model) -> Models:
    """Verified and loaded."""
    cv2.setNumThreads(1)  # the pictures are small, and the workers are the parallelism
    bundle = Bundle.load(settings.bundle or DEFAULT_BUNDLE)
    if settings.ray:
        from cxr_daemon.remote.client import RemoteEngine

        live = Analyser(bundle, RemoteEngine(settings.ray, bundle.id), settings.threshold)
    else:
        live = Analyser(bundle, _local_engine(bundle, settings), settings.threshold)
    candidate = None
    if settings.candidate:
        bundle = Bundle.load(settings.candidate)
        candidate = Analyser(bundle, _local_engine(bundle, settings))
    # On a processor, inference takes the cores; elsewhere they are free to decode, and batches pay.
    workers = min(max(cores(), 2), 4) if live.engine.device == "cpu" else min(2 * cores(), MAX_WORKERS)
    return Models(live, candidate, settings.workers or workers)


def _local_engine(bundle: Bundle, settings: Model) -> Engine:
    return BatchingEngine(open_engine(bundle, settings.engine, settings.device, min(cores(), 4)))
