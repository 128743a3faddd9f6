"""Telling whether two files under one SOP Instance UID show the same picture, however each was encoded."""

import cv2
import numpy as np

from cxr_daemon.domain.verdict import Picture

_SIDE = 16


def thumbprint(picture: Picture) -> bytes:
    return cv2.resize(picture, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).tobytes()


def alike(first: bytes | None, second: bytes | None) -> bool:
    """Compares the order of the grey levels, which compression and a changed window leave as it was."""
    if first == second or not (first and second):
        return first == second
    ranks = [_ranks(np.frombuffer(each, np.uint8)) for each in (first, second)]
    return bool(ranks[0] @ ranks[1] > 0.98 * np.linalg.norm(ranks[0]) * np.linalg.norm(ranks[1]))


def _ranks(levels: Picture) -> np.ndarray:
    counts = np.bincount(levels, minlength=256)
    return (counts.cumsum() - counts / 2)[levels] - len(levels) / 2
