"""Finding a dead destination before a result has to wait for it."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from cxr_daemon.config.destinations import Destination
from cxr_daemon.config.settings import Config
from cxr_daemon.delivery import sender_for
from cxr_daemon.errors import CxrError
from cxr_daemon.store import facts
from cxr_daemon.store.database import Database
from cxr_daemon.store.deliveries import Queue

KIND = "destination"


class FailedCheck(NamedTuple):
    error: str
    at: float


def probe_all(config: Config) -> dict[str, str | None]:
    """What is wrong with each destination, or None."""

    def probe(destination: Destination) -> str | None:
        try:
            brief = destination.model_copy(update={"timeout_s": min(destination.timeout_s, 5)})
            sender_for(brief, config.listener.ae_title).check()
        except CxrError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(8) as pool:
        return dict(zip((each.name for each in config.destinations), pool.map(probe, config.destinations), strict=True))


def check_destinations(database: Database, config: Config) -> dict[str, int]:
    errors = {} if config.shadow else probe_all(config)
    for name, error in errors.items():
        facts.put(database, KIND, name, {"error": error})
    facts.keep_only(database, KIND, list(errors))
    return {"checked": len(errors), "down": sum(map(bool, errors.values()))}


def failed_checks(database: Database, queues: Iterable[Queue]) -> dict[str, FailedCheck]:
    """Return the last check of each destination that failed it, unless the destination has taken a message since."""
    checks, times = facts.of_kind(database, KIND), facts.times(database, KIND)
    failed = {}
    for queue in queues:
        error, at = checks.get(queue.destination, {}).get("error"), times.get(queue.destination, 0)
        if error and at >= (queue.last_delivered_at or 0):
            failed[queue.destination] = FailedCheck(error, at)
    return failed
