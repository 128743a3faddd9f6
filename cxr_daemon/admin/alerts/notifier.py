"""Tells each channel of the alerts that have begun or ended since it was last told.

What a channel knows is in the database, so a restart or another host repeats nothing, and a channel that was down
catches up without troubling the other.
"""

import threading
from collections.abc import Callable

import structlog

from cxr_daemon import logs, metrics
from cxr_daemon.admin.alerts.conditions import present_alerts
from cxr_daemon.config.settings import Config
from cxr_daemon.errors import CxrError
from cxr_daemon.store import facts
from cxr_daemon.store.database import Database
from cxr_daemon.store.spool import Spool

log = structlog.get_logger()

_KIND = "alerts told"
_LOOK_FOR_SETTINGS_EVERY = 10


def watch(database: Database, spool: Spool, config: Callable[[], Config], stop: threading.Event) -> None:
    """Check the conditions until `stop` is set. Of several hosts, one does so in each interval."""
    while not stop.wait(_interval(config())):
        present = config()
        try:
            if present.alerts and facts.take_turn(database, "alerts", 0.9 * present.alerts.every_s):
                send_alerts(database, spool, present)
        except Exception as error:  # noqa: BLE001 - the next check may fare better
            metrics.ERRORS.labels("alert").inc()
            log.error("alert_check_failed", **logs.describe(error))


def _interval(config: Config) -> float:
    if config.alerts:
        return config.alerts.every_s
    return _LOOK_FOR_SETTINGS_EVERY


def send_alerts(database: Database, spool: Spool, config: Config) -> None:
    """Check every condition once."""
    from cxr_daemon.admin.alerts.channels import Notice, channels  # a site without alerts starts without their clients

    assert config.alerts
    told: dict[str, dict[str, str]] = facts.of_kind(database, _KIND)
    present = present_alerts(database, spool, config, {key for known in told.values() for key in known})
    for name, send in channels(config.alerts).items():
        known = told.get(name, {})
        notices = [Notice(key, text) for key, text in present.items() if key not in known]
        notices += [Notice(key, text, is_over=True) for key, text in known.items() if key not in present]
        if not notices:
            continue
        try:
            send(notices)
        except CxrError as error:
            metrics.ERRORS.labels("alert").inc()
            log.warning("alert_not_sent", channel=name, reason=str(error))
        else:
            facts.put(database, _KIND, name, {key: known.get(key, text) for key, text in present.items()})
            log.info("alert_sent", channel=name, alerts=[notice.key for notice in notices])
