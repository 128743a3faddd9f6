"""The life of the process: start, signals, watchdog, stop."""

import contextlib
import gc
import queue
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from cxr_daemon import logs
from cxr_daemon.config.loading import check_references, load_config
from cxr_daemon.errors import CxrError
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.runtime import systemd

if TYPE_CHECKING:
    from cxr_daemon.runtime.daemon import Daemon

log = structlog.get_logger()


def serve(path: Path) -> None:
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.put(number))
    gc.disable()  # start-up makes no garbage worth the search
    config = load_config(path)
    check_references(config)
    logs.configure(config.log_level)
    with contextlib.closing(DecoderPool(64, eager=2 * ("analyse" in config.roles))) as decoders:
        from cxr_daemon.runtime.daemon import Daemon  # the heavy imports, while the decoders start

        with Daemon(config, decoders) as daemon:
            gc.freeze()
            gc.enable()
            systemd.notify("READY=1", "STATUS=Running")
            log.info("ready", **daemon.summary())
            _attend(daemon, path, signals)
            systemd.notify("STOPPING=1")
            log.info("stopping")
    log.info("stopped")


def _attend(daemon: "Daemon", path: Path, signals: "queue.SimpleQueue[int]") -> None:
    interval = systemd.watchdog_interval() or 10
    while True:
        if problem := daemon.problem():
            log.error("unhealthy", reason=problem)
        else:
            systemd.notify("WATCHDOG=1")
        with contextlib.suppress(queue.Empty):
            if signals.get(timeout=interval) != signal.SIGHUP:
                return
            _reload(daemon, path)


def _reload(daemon: "Daemon", path: Path) -> None:
    systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
    try:
        config = load_config(path)
        check_references(config)
        daemon.reload(config)
    except Exception as error:  # noqa: BLE001 - whatever is wrong with the new one, the old one keeps running
        reason = str(error) if isinstance(error, CxrError) else str(logs.describe(error))
        log.error("reload_refused", reason=reason)
        systemd.notify("READY=1", f"STATUS=Running on the earlier configuration: {reason}")
    else:
        logs.configure(config.log_level)
        log.info("reloaded", **daemon.summary())
        systemd.notify("READY=1", "STATUS=Running")
