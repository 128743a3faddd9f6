"""Labelling a site's studies from the final reports of its HL7 feed."""

import functools
from pathlib import Path

from cxr_daemon.config.settings import Config
from cxr_daemon.quality.reports import Labeller
from cxr_daemon.store import labels
from cxr_daemon.store.database import Database

_FETCHED_AT_ONCE = 2000
_SAVED_AT_ONCE = 200


def label_new_reports(database: Database, config: Config, most: int = 1_000_000) -> dict[str, int]:
    """Label the reports that are new or corrected, newest first. A change of the phrases labels all of them again."""
    labeller = labeller_for(config.quality.phrases)
    count = 0
    while count < most:
        wanted = min(_FETCHED_AT_ONCE, most - count)
        reports = labels.unread_reports(database, labeller.version, wanted)
        for start in range(0, len(reports), _SAVED_AT_ONCE):
            some = reports[start : start + _SAVED_AT_ONCE]
            labels.save_report_labels(
                database, labeller.version, [(each, labeller.label(each.text).label) for each in some]
            )
        count += len(reports)
        if len(reports) < wanted:
            break
    return {"labelled": count}


def labeller_for(phrases: Path | None) -> Labeller:
    """Return the labeller for a file of phrases, which is read again only when it has changed."""
    if phrases and phrases.exists():
        return _labeller(phrases, phrases.stat().st_mtime)
    return _labeller(phrases, None)


@functools.lru_cache(1)
def _labeller(phrases: Path | None, _changed: float | None) -> Labeller:
    return Labeller(phrases)
