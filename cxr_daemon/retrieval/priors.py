"""Finds the previous frontal of a flagged image's patient, has it scored silently, and attaches the comparison.

This begins only when the flag is recorded, so it can neither delay the flag nor lower it.
"""

import threading
import time
from datetime import datetime, timedelta

import structlog

from cxr_daemon.domain.orders import Image, Purpose
from cxr_daemon.domain.records import Header
from cxr_daemon.retrieval.archive import ArchivedStudy, start_of
from cxr_daemon.retrieval.client import RetrievalFailed
from cxr_daemon.retrieval.fetcher import Fetcher
from cxr_daemon.store import arrivals, erasures, images, previous
from cxr_daemon.workflow.messenger import Messenger
from cxr_daemon.workflow.priors import attach_prior

log = structlog.get_logger()

MAX_STUDIES_ASKED = 20
MAX_STUDIES_FETCHED = 3
_LONGEST_WAIT_FOR_SCORES = 120


def look_for_prior(fetcher: Fetcher, messenger: Messenger, image: Image, stop: threading.Event) -> None:
    """Attach the newest earlier frontal that gets a score, if there is one. After an error, the caller tries again."""
    prior = previous.of_image(fetcher.database, image)
    fetched_studies = 0
    for study in _earlier_studies(fetcher, image)[:MAX_STUDIES_ASKED]:
        if fetched_studies == MAX_STUDIES_FETCHED or (prior and not _is_newer(study, prior)):
            break
        if erasures.was_erased(fetcher.database, study.header.study_uid):
            continue
        listed = fetcher.archive.radiographs(study)
        if not listed:
            continue
        for each in listed:
            if not arrivals.was_queued(fetcher.database, each.sop_instance_uid):
                fetcher.fetch(each, _purpose(fetcher, study))
        _wait_for_scores(fetcher, study, stop)
        fetched_studies += 1
        prior = previous.of_image(fetcher.database, image)
    if prior and attach_prior(messenger, image.id, prior.id):
        log.info("prior_attached", image=image.id, prior=prior.id)
    else:
        log.info("no_prior", image=image.id)


def _is_newer(study: ArchivedStudy, stored: Image) -> bool:
    began = start_of(stored.header, unknown_time=datetime.max.time())
    return bool(study.started and began and study.started > began)


def _earlier_studies(fetcher: Fetcher, image: Image) -> list[ArchivedStudy]:
    """List the patient's studies that surely began before this image's, newest first."""
    header = image.header
    began = start_of(header, unknown_time=datetime.min.time()) or datetime.fromtimestamp(image.received_at)
    earlier = [
        study
        for study in fetcher.archive.studies_of_patient(header.patient_id)
        if study.started and study.started < began and _is_other_order_of_same_patient(study.header, header)
    ]
    return sorted(earlier, key=lambda study: study.started or began, reverse=True)


def _is_other_order_of_same_patient(other: Header, header: Header) -> bool:
    if other.study_uid == header.study_uid or (other.accession and other.accession == header.accession):
        return False
    pairs = ((other.issuer, header.issuer), (other.birth_date, header.birth_date))
    return all(theirs == ours for theirs, ours in pairs if theirs and ours)


def _purpose(fetcher: Fetcher, study: ArchivedStudy) -> Purpose:
    """A study that catch-up is about to report must not become a silent prior because this got to it first."""
    look_back = timedelta(hours=fetcher.settings.look_back_hours)
    if fetcher.settings.catch_up and study.started and study.started >= datetime.now() - look_back:
        return Purpose.CATCH_UP
    return Purpose.PRIOR


def _wait_for_scores(fetcher: Fetcher, study: ArchivedStudy, stop: threading.Event) -> None:
    """Wait until the workers have been through a study's images."""
    deadline = time.monotonic() + _LONGEST_WAIT_FOR_SCORES
    while not all(each.verdict for each in images.with_study_uid(fetcher.database, study.header.study_uid)):
        if stop.wait(0.05) or time.monotonic() > deadline:
            raise RetrievalFailed("the prior still waits for its score")
