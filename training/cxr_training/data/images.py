"""Cases' pixels, by the daemon's own path."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.errors import LabelError, UnusableImage
from cxr_daemon.imaging import load_picture
from cxr_daemon.inference.pixels import Array, prepare, squeeze
from cxr_daemon.inference.views import cut
from cxr_daemon.labels.case import Case
from cxr_training.cache import cached
from cxr_training.progress import progress


def picture_of(case: Case, path: Path | None = None) -> Picture:
    path = path or case.path
    try:
        return load_picture(path)
    except UnusableImage as error:
        raise LabelError(f"{case.origin}: cannot use {path.name}: {error}") from error


def prepared_pixels(cases: Sequence[Case]) -> Array:
    """(cases, 224, 224), as the daemon would hand them to its engine."""
    stamps = [(str(case.path.resolve()), (stat := case.path.stat()).st_size, stat.st_mtime_ns) for case in cases]
    return cached(
        ("prepared", version("cxr-daemon"), stamps),
        lambda: np.stack([prepare(picture_of(case)).pixels for case in progress(cases, "Reading images")]),
    )


def prepared_mask(case: Case) -> Array:
    """The case's lung mask, 0 to 1, aligned with its prepared pixels."""
    prepared = prepare(picture_of(case))
    mask = squeeze(picture_of(case, case.lung_mask))
    return (cut(mask, prepared.box, len(mask)) > mask.max() / 2).astype(np.float32)
