"""What a member is taught about one image: of the whole picture, and of each cell of its maps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.verdict import NORMAL
from cxr_daemon.inference.pixels import Array, Box
from cxr_daemon.inference.views import cut
from cxr_daemon.labels.case import Case

MAPPED = tuple(FindingName)
"""The findings that have a map. The map of abnormality comes before them."""
MASK_SIDE = 80

Masks = dict[FindingName | None, Array]
"""Where each finding lies in the prepared pixels, 0 to 1. The key None is for disease outside the catalogue."""

_PNEUMONIAS = ("covid19", "viral_pneumonia")


class Evidence(NamedTuple):
    """How likely a label is if the disease shows in the picture, and if it does not; and how much the label counts.

    A label that is sometimes wrong then stops pulling once the network plainly disagrees with it.
    """

    if_present: float
    if_absent: float
    weight: float = 1


PRESENT = Evidence(1, 0.005)
ABSENT = Evidence(0.005, 1)
UNKNOWN = Evidence(1, 1, 0)
_MINED_ABNORMAL = Evidence(1, 0.06)
_MINED_NORMAL = Evidence(0.08, 1, 0.8)
_MINED_PRESENT = Evidence(1, 0.02)
_MINED_ABSENT = Evidence(0.1, 1)
_ONE_SIDED = Evidence(1, 0.15, 0.3)
"""For a source without healthy chests, whose label a network could otherwise learn from its look alone."""


@dataclass(frozen=True)
class Truth:
    evidence: list[Evidence]
    """For abnormality, then for each of MAPPED."""
    masks: Masks = field(default_factory=dict)
    fully_boxed: bool = True
    """Whether what lies outside the masks may be taught as clear."""


def one_sided_sources(cases: Sequence[Case]) -> set[str]:
    """Name the sources that have almost no healthy chests, if there is another that has them."""
    healthy = defaultdict(list)
    for case in cases:
        healthy[case.source].append(case.label == NORMAL)
    found = {source for source, flags in healthy.items() if np.mean(flags) < 0.05}
    if found == set(healthy):
        return set()
    return found


def truth_of(case: Case, shown: Box, one_sided: bool) -> Truth:
    """Turn a case's labels into evidence. `shown` is the part of the image that its prepared pixels cover."""
    abnormal = _abnormality(case, one_sided)
    findings = [_finding(case, name, abnormal) for name in MAPPED]
    masks: Masks = {}
    for finding, left, top, right, bottom in case.lesions:
        box = Box(left, top, right - left, bottom - top).within(shown)
        corners = np.rint(np.array([[box.left, box.top], [box.left + box.width, box.top + box.height]]) * MASK_SIDE)
        start, end = corners.astype(int)
        mask = masks.setdefault(finding, np.zeros((MASK_SIDE, MASK_SIDE), np.float32))
        cv2.rectangle(mask, start.tolist(), np.maximum(end - 1, start).tolist(), [1], cv2.FILLED)
    return Truth([abnormal, *findings], masks, fully_boxed=not case.is_mined)


def with_added_disease(host: Truth, masks: Masks) -> Truth:
    """Give the truth of a healthy chest after disease was painted or pasted into it."""
    evidence = [PRESENT]
    for name, known in zip(MAPPED, host.evidence[1:], strict=True):
        if name in masks:
            evidence.append(PRESENT)
        elif FindingName.CARDIOMEGALY in (name, *masks):  # the heart and the lungs are changed apart
            evidence.append(known)
        else:
            evidence.append(UNKNOWN)
    return Truth(evidence, masks, host.fully_boxed)


def cell_targets(truth: Truth, box: Box, degrees: float, cells: int) -> Array:
    """Give (cells, cells, map, 2): a target and a weight for each cell of a view that is cut at `box`."""
    covers = {
        name: cv2.resize(cut(mask, box, 4 * cells, degrees), (cells, cells), interpolation=cv2.INTER_AREA)
        for name, mask in truth.masks.items()
    }
    targets = np.zeros((cells, cells, 1 + len(MAPPED), 2), np.float32)
    for index, evidence in enumerate(truth.evidence):
        if evidence == ABSENT:
            targets[:, :, index, 1] = 1
    if covers:
        targets[:, :, 0] = _boxed_cells(np.max(list(covers.values()), axis=0), outside=0.6 * truth.fully_boxed)
    for index, name in enumerate(MAPPED, start=1):
        if name in covers:
            targets[:, :, index] = _boxed_cells(covers[name], outside=0.3 + 0.7 * truth.fully_boxed)
    return targets


def _boxed_cells(cover: Array, outside: float) -> Array:
    """Teach the cells that a lesion fills, and those clear of it. A small lesion's few cells count for more."""
    inside = cover > 0.6 * cover.max()
    weight = np.clip(np.sqrt(cover.size / max(inside.sum(), 1)) / 3, 1, 5)
    return np.stack([inside, inside * weight + (cover == 0) * outside], axis=-1)


def _abnormality(case: Case, one_sided: bool) -> Evidence:
    if case.is_mined and case.label == NORMAL:
        return _MINED_NORMAL
    if case.label == NORMAL:
        return ABSENT
    if one_sided:
        return _ONE_SIDED
    if case.is_mined and not case.lesions:
        return _MINED_ABNORMAL
    return PRESENT


def _finding(case: Case, name: FindingName, abnormal: Evidence) -> Evidence:
    present = case.findings.get(name)
    if present is None:
        if case.label == NORMAL or (name == FindingName.OPACITY and case.label in _PNEUMONIAS):
            return abnormal
        return UNKNOWN
    if case.is_mined:
        return _MINED_PRESENT if present else _MINED_ABSENT
    if not present:
        return ABSENT
    return PRESENT._replace(weight=abnormal.weight)
