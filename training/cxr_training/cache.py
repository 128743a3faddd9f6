"""Arrays that are slow to make, kept on disk in $CXR_TRAIN_CACHE."""

import hashlib
import os
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np

from cxr_daemon.inference.pixels import Array


def cached(key: object, make: Callable[[], Array]) -> Array:
    """Return what `make` gives, mapped from disk.

    The text of `key` must hold all that the result depends on, but for the release, whose code prepares the pixels.
    """
    key = (version("cxr-daemon"), key)
    folder = Path(os.environ.get("CXR_TRAIN_CACHE", "runs/cache"))
    path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.npy"
    if not path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, make())
        partial.replace(path)
    return np.asarray(np.load(path, mmap_mode="r"))


def digest(array: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
