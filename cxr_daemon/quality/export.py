"""Feedback as training data: PNG files and a labels.csv, without the DICOM headers."""

import contextlib
import csv
from pathlib import Path

from PIL import Image

from cxr_daemon.config.settings import Limits
from cxr_daemon.errors import StoreError, UnusableImage
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.store import statistics
from cxr_daemon.store.database import Database
from cxr_daemon.store.opening import make_empty_folder
from cxr_daemon.store.spool import Spool


def export_feedback(database: Database, spool: Spool, limits: Limits, folder: Path) -> tuple[int, int]:
    """Returns how many images were written, and how many are no longer stored. Patients become running numbers."""
    make_empty_folder(folder)
    judged, patients, rows = statistics.judged(database), dict[tuple[str, str], int](), []
    try:
        with contextlib.closing(DecoderPool(1)) as decoders:
            decoders.set_limits(limits.max_pixels, limits.decode_timeout_s)
            for row in (row for row in judged if row.file):
                with contextlib.suppress(UnusableImage):
                    Image.fromarray(decoders.load(spool.path(row.file))).save(
                        folder / f"{row.id}.png", compress_level=1
                    )
                    patient = (row.header.get("patient_id") or row.header["study_uid"], row.header.get("issuer", ""))
                    rows.append(
                        (
                            f"{row.id}.png",
                            row.label,
                            f"p{patients.setdefault(patient, len(patients) + 1)}",
                            as_text(row.device),
                        )
                    )
        with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("file", "label", "patient", "source"), *rows])
    except OSError as error:
        raise StoreError(f"cannot write to {folder}: {error.strerror}") from error
    return len(rows), len(judged) - len(rows)


def as_text(cell: str) -> str:
    """Keep a spreadsheet from reading a cell as a formula, whichever separator it splits by."""
    cell = cell.replace(";", " ")
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell
