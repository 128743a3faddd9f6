"""IHE Imaging Object Change Management: Key Object Selections that say that images are not to be used."""

import structlog
from pydicom import uid
from pydicom.dataset import Dataset

from cxr_daemon.config.settings import Config
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.intake.header import items_of, text_of
from cxr_daemon.store.database import Database
from cxr_daemon.workflow import withdrawals
from cxr_daemon.workflow.messenger import Messenger

log = structlog.get_logger()

TITLES = {
    "113001": "quality reasons",
    "113037": "patient safety reasons",
    "113038": "an incorrect worklist entry",
}
"""The document titles that withdraw a result. Expired retention, 113039, does not make a result wrong."""


def apply_rejection_note(database: Database, config: Config, dataset: Dataset) -> Verdict | None:
    """If an object is a rejection note, withdraw the images that it names, and return how to list the note itself."""
    if text_of(dataset, "SOPClassUID") != uid.KeyObjectSelectionDocumentStorage:
        return None
    titles = [
        title
        for title in items_of(dataset, "ConceptNameCodeSequence")
        if text_of(title, "CodingSchemeDesignator") == "DCM"
    ]
    reason = next((TITLES[code] for title in titles if (code := text_of(title, "CodeValue")) in TITLES), None)
    if reason is None:
        return None
    if named := _named_images(dataset):
        for image in withdrawals.reject(Messenger(database, config), named):
            log.warning("result_withdrawn", image=image.id, reason=f"rejected for {reason}")
    return Verdict(Outcome.IGNORED, f"it is a note that rejects images for {reason}", "rejection_note")


def _named_images(dataset: Dataset) -> list[str]:
    """Return the UIDs in the note's content and in its evidence, which should be the same."""
    lists = [
        series
        for study in items_of(dataset, "CurrentRequestedProcedureEvidenceSequence")
        for series in items_of(study, "ReferencedSeriesSequence")
    ]
    lists += items_of(dataset, "ContentSequence")
    named = (
        text_of(each, "ReferencedSOPInstanceUID") for item in lists for each in items_of(item, "ReferencedSOPSequence")
    )
    return sorted(set(filter(None, named)))
