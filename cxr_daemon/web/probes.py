"""/healthz, /readyz and /metrics. They need no sign-in and say nothing about a patient."""

import time
from collections.abc import Callable, Iterator, Mapping

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cxr_daemon.admin import destinations
from cxr_daemon.errors import StoreError
from cxr_daemon.quality import agreement, drift
from cxr_daemon.store import conflicts, deliveries, facts, statistics
from cxr_daemon.web.site import Site

PATHS = ("/healthz", "/readyz", "/metrics")
_QUEUE_GAUGES = {
    "pending": "Messages that wait",
    "refused": "Waiting messages that have been refused",
    "failed": "Messages that were given up",
    "held": "Messages that are held after a restore",
}


def router(site: Site, problem: Callable[[], str | None], ready: Callable[[], bool]) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/healthz")
    async def alive() -> Response:
        return _answer(problem())

    @routes.get("/readyz")
    def can_work() -> Response:
        return _answer(problem() or (_store_trouble(site) if ready() else "stopping"))

    @routes.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest() + generate_latest(_StoreGauges(site)), media_type=CONTENT_TYPE_LATEST)

    return routes


def _answer(trouble: str | None) -> Response:
    return PlainTextResponse(f"{trouble or 'ok'}\n", 503 if trouble else 200)


def _store_trouble(site: Site) -> str | None:
    try:
        site.database.now()
        return "the disk is nearly full" if site.spool.free_bytes() < site.config().limits.disk_floor else None
    except (StoreError, OSError):
        return "the database or the spool cannot be used"


class _StoreGauges(Collector):
    """Read from the store at each scrape, so every host reports the same."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            gauges = list(self._gauges())
        except (StoreError, OSError):
            gauges = []
        yield GaugeMetricFamily("cxr_store_up", "Whether the database and the spool can be read", bool(gauges))
        yield from gauges

    def _gauges(self) -> Iterator[GaugeMetricFamily]:
        database, config, now = self._site.database, self._site.config(), time.time()
        waiting, age = statistics.backlog(database)
        yield GaugeMetricFamily("cxr_queue_depth", "Images that wait for a verdict", waiting)
        yield GaugeMetricFamily("cxr_queue_oldest_seconds", "How long the oldest of them has waited", age)
        yield GaugeMetricFamily("cxr_disk_free_bytes", "Free space in data_dir", self._site.spool.free_bytes())
        yield GaugeMetricFamily("cxr_disk_floor_bytes", "Images are refused below this", config.limits.disk_floor)
        configured = [destination.name for destination in config.destinations]
        queues = {queue.destination: queue for queue in deliveries.queues(database, configured)}
        for state, text in _QUEUE_GAUGES.items():
            counts = {name: getattr(queue, state) for name, queue in queues.items()}
            yield _family(f"cxr_outbox_{state}", text, "destination", counts)
        yield GaugeMetricFamily("cxr_identity_conflicts", "Open identity conflicts", conflicts.count_open(database))
        ages = {name: now - (queue.oldest_pending_at or now) for name, queue in queues.items()}
        yield _family("cxr_outbox_oldest_seconds", "How long the oldest message has waited", "destination", ages)
        down = destinations.failed_checks(database, queues.values())
        up = {name: name not in down for name in facts.of_kind(database, destinations.KIND)}
        yield _family("cxr_destination_up", "Whether its last check or delivery went well", "destination", up)
        drifting = {name: found.state == drift.State.DRIFT for name, found in drift.by_device(database).items()}
        yield _family("cxr_drift", "Whether a device's images differ from the baseline", "device", drifting)
        fallen = {name: trend.has_fallen for name, trend in agreement.trends(database).items()}
        yield _family("cxr_agreement_fallen", "Whether a figure has fallen from its baseline", "figure", fallen)


def _family(name: str, text: str, label: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
