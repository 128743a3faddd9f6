"""Whether an object that has arrived is queued or only listed, and for what purpose. Every way in shares this."""

from collections.abc import Callable
from datetime import datetime, timedelta

import structlog
from pydicom import uid

from cxr_daemon import metrics
from cxr_daemon.config.settings import Config
from cxr_daemon.domain.orders import Purpose
from cxr_daemon.domain.records import Header
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.intake.eligibility import beyond_limits, screen, screen_date
from cxr_daemon.store import arrivals, images, jobs
from cxr_daemon.store.database import Database

log = structlog.get_logger()

PRIOR_AFTER = timedelta(hours=12)
"""A study this old is a prior if a radiograph of the patient from a later day has reached us."""

_ORIGINALS = (uid.ComputedRadiographyImageStorage, uid.DigitalXRayImageStorageForPresentation)


def admit(
    database: Database,
    config: Config,
    header: Header,
    caller: str,
    make_durable: Callable[[], str],
    before_commit: Callable[[], None] = lambda: None,
    purpose: Purpose = Purpose.LIVE,
) -> int | None:
    """Queue an object, or list it as ignored. Returns its image's id if it was queued.

    `make_durable` syncs the spooled file and returns its name; it is not called for an ignored object, whose file the
    caller removes. From `before_commit` on, a row may name the file even if an error follows.
    """
    verdict = _reason_to_ignore(database, config, header, purpose)
    is_earlier = purpose == Purpose.LIVE and _is_prior(database, header)
    if purpose.is_reported and not is_earlier and beyond_limits(header, config.eligibility):
        verdict = None  # A worker gives it the result `not_analysed`.
    # However late or ineligible a correction is, it must reach a worker, which withdraws the result that it corrects.
    if verdict and not arrivals.was_queued(database, header.sop_instance_uid):
        list_as_ignored(database, header, caller, verdict, purpose)
        return None
    if (verdict or is_earlier) and not arrivals.was_queued(database, header.sop_instance_uid, reported_only=True):
        purpose = Purpose.PRIOR
    return jobs.add(database, header, caller, make_durable(), purpose, before_commit)


def list_as_ignored(database: Database, header: Header, caller: str, verdict: Verdict, purpose: Purpose) -> None:
    image_id = images.add_ignored(database, header, caller, verdict, purpose)
    if image_id is None:
        return
    metrics.IMAGES.labels(verdict.outcome, verdict.reason_code).inc()
    if verdict.reason_code == "old_study":  # A device whose clock was reset dates today's films long ago.
        log.warning("image_ignored", image=image_id, caller=caller, reason=verdict.reason)
    else:
        log.info("image_ignored", image=image_id, caller=caller, reason=verdict.reason)


def _reason_to_ignore(database: Database, config: Config, header: Header, purpose: Purpose) -> Verdict | None:
    if verdict := screen(header, config.eligibility):
        return verdict
    if _is_capture_of_known_original(database, header):
        return Verdict(Outcome.IGNORED, "it is a capture of an original that we have", "derived")
    if not purpose.is_reported:
        return None
    return screen_date(header, config.eligibility, lambda: arrivals.latest_study_date(database, header))


def _is_capture_of_known_original(database: Database, header: Header) -> bool:
    """Tell whether a derived picture names an image that we have, or is a capture in a study with a scored original.

    A CR or DX image that names its source is the device's own processed picture, and is analysed.
    """
    if not header.is_derived or header.sop_class_uid in _ORIGINALS:
        return False
    for image in images.with_study_uid(database, header.study_uid):
        if image.withdrawn or image.outcome in (Outcome.IGNORED, Outcome.NOT_ANALYSED):
            continue
        if image.header.patient_id != header.patient_id or image.header.sop_instance_uid == header.sop_instance_uid:
            continue
        if image.header.sop_instance_uid in header.source_uids or image.header.sop_class_uid in _ORIGINALS:
            return True
    return False


def _is_prior(database: Database, header: Header) -> bool:
    """Tell whether an image is an earlier film that a PACS has sent along with the patient's current one."""
    if not header.study_date:
        return False
    taken = datetime.strptime(header.study_date + (header.study_time[:2] or "23"), "%Y%m%d%H") + timedelta(hours=1)
    if datetime.now() - taken < PRIOR_AFTER:
        return False
    return arrivals.latest_study_date(database, header, queued_only=True) > header.study_date
