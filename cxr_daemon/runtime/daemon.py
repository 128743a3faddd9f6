"""The wiring: opens the stages that this host's roles need, and starts, reloads and drains them."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

import structlog

from cxr_daemon import __version__
from cxr_daemon.admin.alerts import notifier
from cxr_daemon.admin.scheduler import scheduled
from cxr_daemon.config.settings import Config
from cxr_daemon.delivery.dispatcher import Dispatcher
from cxr_daemon.errors import ConfigError, StoreError
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.inference import Analyser
from cxr_daemon.intake.hl7_listener import Hl7Port
from cxr_daemon.intake.listener import Listener
from cxr_daemon.pipeline.candidate import CandidateScorer
from cxr_daemon.pipeline.configured_threshold import configured_threshold
from cxr_daemon.pipeline.models import Models, live_bundle, load_models
from cxr_daemon.pipeline.warm_up import warm_up
from cxr_daemon.pipeline.worker import Worker
from cxr_daemon.retrieval.background import ArchiveWork
from cxr_daemon.runtime import systemd
from cxr_daemon.runtime.threads import WatchedThreads
from cxr_daemon.store import threshold_bundle, thresholds
from cxr_daemon.store.leases import RENEW_EVERY, Leases
from cxr_daemon.store.opening import hold_store
from cxr_daemon.workflow.messenger import Messenger

if TYPE_CHECKING:
    from cxr_daemon.intake.stow import StowServer

log = structlog.get_logger()

FIXED_AT_START = (
    "data_dir",
    "database_url",
    "database_password",
    "roles",
    "listener.host",
    "listener.port",
    "hl7_listener.host",
    "hl7_listener.port",
    "model.workers",
    "stow",
    "web",
)
DRAIN = 10.0
"""The longest wait for each of the listener, the workers and the dispatchers. What is left stays queued."""
MIGRATION_STEP = 15 * 60
"""The seconds that systemd is asked to allow for each step of a migration."""


def _report_migration(progress: str) -> None:
    log.info("migration", progress=progress)
    systemd.notify(f"STATUS=Migration: {progress}", f"EXTEND_TIMEOUT_USEC={MIGRATION_STEP * 10**6}")


def _setting(config: Config, key: str) -> object:
    """Look up a dotted key. One in an absent section is None."""
    value: object = config
    for name in key.split("."):
        value = getattr(value, name, None)
    return value


class Daemon:
    """`on_failure` is called, from any thread, when a part of the daemon has ended with an error."""

    def __init__(self, config: Config, decoders: DecoderPool, on_failure: Callable[[], None]) -> None:
        self.config, self._decoders = config, decoders
        self._threads = WatchedThreads(on_failure)
        self._stop_work, self._stop_all = threading.Event(), threading.Event()
        self._listener: Listener | None = None
        self._hl7_port: Hl7Port | None = None
        self._stow: StowServer | None = None
        self._models: Models | None = None
        self._dispatchers: list[Dispatcher] = []
        self._workers: list[Worker] = []
        self._ready = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._open(stack)
            stack.callback(self._drain)
            self._start()
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def reload(self, config: Config) -> None:
        """Adopt a new configuration, whole or not at all: whatever can fail happens before anything is swapped."""
        for key in FIXED_AT_START:
            if _setting(config, key) != _setting(self.config, key):
                raise ConfigError(f"a change of {key} needs a restart")
        self._adopt(config)
        self._start_dispatchers()

    def problem(self) -> str | None:
        """Say what is wrong that only a restart can mend, if anything is."""
        if self._threads.failure:
            return self._threads.failure
        held = self._leases.longest_held()
        if held > self.config.limits.stuck_after_s:
            return f"a worker has been stuck for {held:.0f} s"
        return None

    def summary(self) -> dict[str, object]:
        config, models = self.config, self._models
        facts: dict[str, object] = {"version": __version__, "roles": config.roles, "shadow": config.shadow}
        if self._listener:
            facts["dicom"] = f"{config.listener.ae_title}@{config.listener.host}:{config.listener.port}"
        if self._hl7_port and config.hl7_listener:
            facts["hl7"] = f"{config.hl7_listener.host}:{config.hl7_listener.port}"
        if models:
            live = models.live
            facts |= {"model": live.bundle.id, "threshold": live.threshold, "device": live.engine.device}
            facts |= {"engine": "ray" if config.model.ray else config.model.engine, "workers": models.workers}
        return facts

    def _open(self, stack: contextlib.ExitStack) -> None:
        config = self.config
        self._database, self._spool = stack.enter_context(hold_store(config, _report_migration))
        ports = f"{config.listener.host}:{config.listener.port}:{config.web and config.web.port}"
        self._leases = Leases(self._database, f"{socket.gethostname()} {ports} {','.join(config.roles)}")
        if "listen" in config.roles:
            self._listener = stack.enter_context(
                contextlib.closing(Listener(self._database, self._spool, lambda: self.config, self._look_ahead))
            )
        if "listen" in config.roles and config.hl7_listener:
            self._hl7_port = Hl7Port(config.hl7_listener, lambda: self._messenger)
            stack.callback(self._hl7_port.close)
        if "listen" in config.roles and config.stow:
            from cxr_daemon.intake.stow import StowServer

            self._stow = StowServer(self._database, self._spool, lambda: self.config, config.stow)
            stack.callback(self._stow.close)
        if config.web:
            from cxr_daemon.web.server import WebServer

            self._web = WebServer(self._database, self._spool, lambda: self.config, self.problem, lambda: self._ready)
            stack.callback(self._web.close)
        self._adopt(config)
        self._decoders.wait_until_ready()
        self._leases.recover()
        stack.enter_context(scheduled(self._database, self._spool, lambda: self.config))

    def _adopt(self, config: Config) -> None:
        models = None
        if "analyse" in config.roles:
            threshold = configured_threshold(config, live_bundle(config.model))
            models = load_models(config.model, threshold.live, threshold.in_force)
            warm_up(config, models)
        messenger = Messenger(self._database, config)
        dispatchers = []
        if "deliver" in config.roles and not config.shadow:
            dispatchers = [
                Dispatcher(each, messenger.destination_ids[each.name], config.listener.ae_title, self._leases)
                for each in config.destinations
            ]
        hl7_tls = None
        if config.hl7_listener and config.hl7_listener.tls:
            hl7_tls = config.hl7_listener.tls.context()
        if self._listener:
            self._listener.use_tls(config.listener.tls)
        if self._hl7_port:
            self._hl7_port.use_tls(hl7_tls)
        if models:
            thresholds.note_models(self._database, models.in_words())
            threshold_bundle.remember(self._database, threshold.value, threshold.set_for, threshold.notice)
            if threshold.notice:
                log.warning("threshold_set_aside", reason=threshold.notice)
        for dispatcher in self._dispatchers:
            dispatcher.stop()
        self._decoders.set_limits(config.limits.max_pixels, config.limits.decode_timeout_s)
        self._messenger = messenger
        self.config, self._models, self._dispatchers = config, models, dispatchers

    def _start(self) -> None:
        self._threads.start("leases", self._renew_leases)
        if not self._database.is_sqlite:
            self._threads.start("notifications", lambda: self._database.relay_notifications(self._stop_all))
        self._start_dispatchers()
        for number in range(self._models.workers if self._models else 0):
            worker = Worker(
                self._leases,
                self._spool,
                self._decoders,
                lambda: self._messenger,
                self._current_models,
                self._stop_work,
            )
            self._workers.append(worker)
            self._threads.start(f"worker {number}", worker.run)
        if self._models:
            scorer = CandidateScorer(
                self._database, self._spool, self._decoders, lambda: self.config, self._candidate, self._stop_work
            )
            self._threads.start("worker for the candidate", scorer.run)
        if self._listener:
            self._threads.start("listener", self._listener.run)
            archive = ArchiveWork(self._spool, lambda: self._messenger, self._stop_work)
            self._threads.start("catch-up", archive.run_catch_up)
            self._threads.start("priors", archive.run_priors)
        if self._hl7_port:
            self._threads.start("hl7 port", self._hl7_port.run)
        if self._stow:
            self._threads.start("stow", self._stow.run)
        self._threads.start(
            "alerts", lambda: notifier.watch(self._database, self._spool, lambda: self.config, self._stop_work)
        )
        self._ready = True
        if self.config.web:
            self._threads.start("web", self._web.run)

    def _start_dispatchers(self) -> None:
        for dispatcher in self._dispatchers:
            self._threads.start(f"dispatcher {dispatcher.name}", dispatcher.run)

    def _look_ahead(self, path: Path) -> None:
        if self._workers and not any(worker.busy for worker in self._workers):
            self._decoders.begin(path)

    def _current_models(self) -> Models:
        assert self._models
        return self._models

    def _candidate(self) -> Analyser | None:
        return self._current_models().candidate

    def _renew_leases(self) -> None:
        clock_offset = time.time() - time.monotonic()
        while not self._stop_all.wait(RENEW_EVERY):
            earlier_offset, clock_offset = clock_offset, time.time() - time.monotonic()
            if clock_offset < earlier_offset - 1:
                log.warning("clock_stepped_back", seconds=round(earlier_offset - clock_offset))
            with contextlib.suppress(StoreError):  # the holders find out, and say so
                self._leases.renew(self.config.limits.stuck_after_s)

    def _drain(self) -> None:
        self._ready = False
        if self._hl7_port:
            self._hl7_port.stop(DRAIN / 2)
        if self._stow:
            self._stow.stop()
        if self._listener:
            self._listener.stop(DRAIN)
        self._stop_work.set()
        self._database.wake_all()
        self._threads.join("worker", DRAIN / 2)
        for worker in self._workers:
            worker.quit()
        self._threads.join("worker", DRAIN / 2)
        self._stop_all.set()
        for dispatcher in self._dispatchers:
            dispatcher.stop(drain=True)
        if self.config.web:
            self._web.stop()
        self._threads.join("", DRAIN / 2)
        for dispatcher in self._dispatchers:
            dispatcher.stop()
        self._threads.join("dispatcher", DRAIN / 2)
