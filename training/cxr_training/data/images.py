"""Cases' pixels, by the daemon's own path."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.errors import LabelError, UnusableImage
from cxr_daemon.imaging import load_picture
from cxr_daemon.inference.pixels import SIDE, Array, prepare, squeeze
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


def prepared(cases: Sequence[Case]) -> Array:
    """Prepare each case as the daemon does for its engine.

    Each record has the `pixels`, the `box` of the picture that they show, and the picture's own shorter side, `native`.
    """
    record = np.dtype([("pixels", np.uint8, (SIDE, SIDE)), ("box", np.float32, 4), ("native", np.int32)])

    def read() -> Array:
        pictures = map(picture_of, progress(cases, "Reading images"))
        return np.fromiter(((*prepare(picture), min(picture.shape)) for picture in pictures), record, len(cases))

    stamps = [(str(case.path.resolve()), (stat := case.path.stat()).st_size, stat.st_mtime_ns) for case in cases]
    return cached(("prepared", SIDE, stamps), read)


def prepared_mask(case: Case) -> Array:
    """The case's lung mask, 0 to 1, aligned with its prepared pixels."""
    box = prepare(picture_of(case)).box
    mask = squeeze(picture_of(case, case.lung_mask))
    return (cut(mask, box, len(mask)) > mask.max() / 2).astype(np.float32)
