"""Finds what is wrong at a site now. No text names a patient, or quotes what a receiver has answered."""

import statistics
from collections.abc import Collection, Iterator

from cxr_daemon.admin import destinations
from cxr_daemon.config.alerts import Alerts
from cxr_daemon.config.settings import Config
from cxr_daemon.quality import agreement, drift
from cxr_daemon.retrieval import background
from cxr_daemon.store import activity, conflicts, deliveries, facts, threshold_bundle
from cxr_daemon.store.database import Database
from cxr_daemon.store.spool import Spool

DAY = 86400
WEEK = 7 * DAY

SHORTEST_SILENCE = 1800
USUAL_IMAGES = 8
"""A silence is unusual if the same hours brought at least this many images in earlier weeks."""

IGNORED_IN_A_ROW = 20
MISDATED_IN_A_ROW = 3

_DATE_REASONS = ("old_study",)
_NOT_RADIOGRAPHS = ("own_output", "derived", "sop_class", "modality")
_MAX_CONFLICTS = 1000
_MAX_UNREAD = 5000
_UNREAD = "unread_flag:"

Found = Iterator[tuple[str, str]]


def present_alerts(database: Database, spool: Spool, config: Config, open_keys: Collection[str]) -> dict[str, str]:
    """Return each alert's text by its key, which stays the same for as long as the condition lasts."""
    settings, now = config.alerts, database.now()
    assert settings
    return dict(
        [
            *_silence(database, settings, now),
            *_ignored_devices(database, settings, now),
            *_destinations(database, config, now - 60 * settings.delivery_minutes),
            *_archive(database, config),
            *_conflicts(database, settings),
            *_threshold(database),
            *_drift(database),
            *_agreement(database),
            *_disk(spool, config.limits.min_free_disk_mb, settings),
            *_unread_flags(database, settings, now, open_keys),
        ]
    )


def _silence(database: Database, settings: Alerts, now: float) -> Found:
    span = activity.arrival_span(database)
    if span is None:
        return
    first, latest = span
    if settings.quiet_minutes:
        is_too_long = now - latest > 60 * settings.quiet_minutes
    else:
        is_too_long = now - latest > SHORTEST_SILENCE and _usual_count(database, first, latest, now) >= USUAL_IMAGES
    if is_too_long:
        yield "no_images", f"No chest X-ray has arrived for {(now - latest) / 60:.0f} minutes."


def _usual_count(database: Database, first: float, latest: float, now: float) -> float:
    """Return how many images the same hours brought in the last four weeks, or at a new site on the last days."""
    for period in (WEEK, DAY):
        shifts = [period * number for number in range(1, 5) if latest - period * number >= first]
        if shifts:
            return statistics.median(activity.count_arrivals(database, latest - by, now - by) for by in shifts)
    return activity.count_arrivals(database, latest - DAY, now - DAY)


def _ignored_devices(database: Database, settings: Alerts, now: float) -> Found:
    """A CT scanner's objects are rightly ignored, and so is a morning of hands and knees in a general room."""
    for device, (last_taken, reasons) in activity.ignored_runs(database, now - WEEK).items():
        if device in settings.other_devices:
            continue
        if last_taken is None:
            reasons = {reason: count for reason, count in reasons.items() if reason not in _NOT_RADIOGRAPHS}
        reasons.pop("own_output", None)
        total = sum(reasons.values())
        if sum(reasons.get(reason, 0) for reason in _DATE_REASONS) >= MISDATED_IN_A_ROW:
            yield f"ignored_device:{device}", f"Images from {device} are ignored for their date. Is its clock right?"
        elif total >= IGNORED_IN_A_ROW and (last_taken or 0) < now - DAY:
            rule = max(reasons, key=reasons.__getitem__)
            yield f"ignored_device:{device}", f"The last {total} images from {device} were all ignored ({rule})."


def _destinations(database: Database, config: Config, waiting_since: float) -> Found:
    queues = deliveries.queues(database, [destination.name for destination in config.destinations])
    failed_checks = destinations.failed_checks(database, queues)
    for queue in queues:
        name = queue.destination
        if queue.held:
            yield f"held:{name}", f"{queue.held} messages for {name} are held after a restore; see `cxr-daemon status`."
        is_late = bool(queue.last_error and queue.oldest_pending_at and queue.oldest_pending_at <= waiting_since)
        if queue.failed or (is_late and queue.refused):
            state = f"refuses {queue.refused + queue.failed} messages"
        elif is_late or name in failed_checks:
            state = f"is down, and {queue.pending} messages wait"
        else:
            continue
        yield f"destination:{name}", f"The destination {name} {state}. `cxr-daemon status` has the cause."


def _archive(database: Database, config: Config) -> Found:
    if config.archive and config.archive.catch_up and (trouble := facts.get(database, background.STATE, "trouble")):
        yield "archive", f"Catch-up is not working: {trouble}."


def _conflicts(database: Database, settings: Alerts) -> Found:
    for conflict in conflicts.newest_open(database, _MAX_CONFLICTS):
        study = _study(conflict.later.study_id, conflict.later.accession, settings)
        yield f"conflict:{conflict.id}", f"{study} has an identity conflict: a result may be on the wrong patient."


def _threshold(database: Database) -> Found:
    if notice := threshold_bundle.notice(database):
        yield "threshold", notice


def _drift(database: Database) -> Found:
    for device in drift.drifting_devices(database):
        yield f"drift:{device}", f"Images from {device} have drifted from their baseline; see the Quality page."


def _agreement(database: Database) -> Found:
    for name, trend in agreement.trends(database).items():
        if trend.has_fallen:
            fall = f"from {trend.baseline:.0%} to {trend.recent:.0%}"
            yield f"agreement:{name}", f"Against the site's own labels, {name} has fallen {fall}; see the Quality page."


def _disk(spool: Spool, floor_mb: int, settings: Alerts) -> Found:
    free_mb = spool.free_bytes() >> 20
    if free_mb < floor_mb + settings.low_disk_mb:
        yield "low_disk", f"Only {free_mb} MB of disk is free. Below {floor_mb} MB, images are refused."


def _unread_flags(database: Database, settings: Alerts, now: float, open_keys: Collection[str]) -> Found:
    """A flag raises an alert on the day that it becomes overdue, so that switching alerts on does not list old ones."""
    if not settings.unread_flag_minutes:
        return
    overdue = now - 60 * settings.unread_flag_minutes
    known = sorted(int(key.removeprefix(_UNREAD)) for key in open_keys if key.startswith(_UNREAD))
    for study_id, accession in activity.unread_flags(database, overdue - DAY, overdue, known[-_MAX_UNREAD:]).items():
        study = _study(study_id, accession, settings)
        yield f"{_UNREAD}{study_id}", f"{study} is flagged, and unread after {settings.unread_flag_minutes:g} minutes."


def _study(study_id: int, accession: str, settings: Alerts) -> str:
    if settings.with_accession_numbers and accession:
        return f"Study {study_id} (accession number {accession})"
    return f"Study {study_id}"
