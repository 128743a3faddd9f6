"""Labelled studies as training data: PNG files and a labels.csv, without the DICOM headers."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from cxr_daemon.config.settings import Config
from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.labels import LabelledBy
from cxr_daemon.errors import StoreError, UnusableImage
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.labels.csv_file import write_rows
from cxr_daemon.quality.live_labels import label_new_reports
from cxr_daemon.store import labels
from cxr_daemon.store.database import Database
from cxr_daemon.store.labels import JudgedImage
from cxr_daemon.store.opening import make_empty_folder
from cxr_daemon.store.spool import Spool

_TITLES = ("file", "label", "patient", "source", "view", "labelled_by", *FindingName)
_MAKERS = {LabelledBy.RADIOLOGIST: "radiologists", LabelledBy.MACHINE: "reports"}
_CLASSES = {True: "other_abnormal", False: "normal"}


def export_feedback(database: Database, spool: Spool, config: Config, folder: Path) -> tuple[int, int]:
    """Write the labelled images. Returns how many were written, and how many are no longer stored."""
    make_empty_folder(folder)
    label_new_reports(database, config)
    judged = [image for image in labels.judged_images(database, 0, labelled=True) if _teaches(image)]
    patients: dict[int, int] = {}
    rows = []
    try:
        with contextlib.closing(DecoderPool(1)) as decoders:
            decoders.set_limits(config.limits.max_pixels, config.limits.decode_timeout_s)
            for image in judged:
                if image.file and _save(decoders, spool.path(image.file), folder / f"{image.id}.png"):
                    rows.append(list(_cells(image, patients.setdefault(image.patient, len(patients) + 1))))
        write_rows(folder / "labels.csv", _TITLES, rows)
    except OSError as error:
        raise StoreError(f"cannot write to {folder}: {error.strerror}") from error
    return len(rows), len(judged) - len(rows)


def _teaches(image: JudgedImage) -> bool:
    """A report is of the whole study, so it labels only the images that were scored as frontal chests."""
    return image.label is not None and (image.suspected_class is not None or image.verdict.score is not None)


def _save(decoders: DecoderPool, source: Path, target: Path) -> bool:
    try:
        Image.fromarray(decoders.load(source)).save(target, compress_level=1)
    except UnusableImage:
        return False
    return True


def _cells(image: JudgedImage, patient: int) -> Iterator[object]:
    label = image.label
    assert label
    name = _CLASSES[label.abnormal]
    if label.abnormal and image.suspected_class not in (None, "normal"):
        name = str(image.suspected_class)
    yield from (f"{image.id}.png", name, f"p{patient}", image.traits.device, image.traits.view)
    yield _MAKERS[label.labelled_by]
    for finding in FindingName:
        if finding in label.findings:
            yield int(label.findings[finding])
        else:
            yield None
