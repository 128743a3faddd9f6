"""The life of the process: start, signals, watchdog, stop."""

import contextlib
import gc
import queue
import signal
import time
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from cxr_daemon import logs
from cxr_daemon.config.loading import check_references, load_config
from cxr_daemon.errors import CxrError
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.runtime import systemd
from cxr_daemon.runtime.reloading import Answer, accepting_requests

if TYPE_CHECKING:
    from cxr_daemon.runtime.daemon import Daemon

log = structlog.get_logger()


class _End(Enum):
    STOP = auto()
    FAILURE = auto()


@dataclass(frozen=True)
class _Reload:
    answer: Answer | None = None


_Events = queue.SimpleQueue[_End | _Reload]


def serve(path: Path) -> None:
    """Run the daemon until it is told to stop. If a part of it fails, drain the others and raise an error."""
    events = _Events()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: events.put(_End.STOP))
    signal.signal(signal.SIGHUP, lambda *_: events.put(_Reload()))
    gc.disable()  # start-up makes no garbage worth the search
    config = load_config(path)
    check_references(config)
    logs.configure(config.log_level)
    eager_decoders = 2 if "analyse" in config.roles else 0
    with contextlib.closing(DecoderPool(64, eager=eager_decoders)) as decoders:
        from cxr_daemon.runtime.daemon import Daemon  # the heavy imports, while the decoders start

        with (
            Daemon(config, decoders, on_failure=lambda: events.put(_End.FAILURE)) as daemon,
            accepting_requests(lambda answer: events.put(_Reload(answer))),
        ):
            gc.freeze()
            gc.enable()
            systemd.notify("READY=1", "STATUS=Running")
            log.info("ready", **daemon.summary())
            end = _attend(daemon, path, events)
            systemd.notify("STOPPING=1")
            log.info("stopping")
    if end == _End.FAILURE:
        raise CxrError(f"{daemon.problem()}. No image is lost; start the daemon again")
    log.info("stopped")


def _attend(daemon: "Daemon", path: Path, events: _Events) -> _End:
    """Feed the watchdog and carry out reloads, until the daemon is to end."""
    interval = systemd.watchdog_interval() or 10
    while True:
        if problem := daemon.problem():
            log.error("unhealthy", reason=problem)
        else:
            systemd.notify("WATCHDOG=1")
        try:
            event = events.get(timeout=interval)
        except queue.Empty:
            continue
        if isinstance(event, _End):
            return event
        refusal = _reload(daemon, path)
        if event.answer:
            event.answer(refusal)


def _reload(daemon: "Daemon", path: Path) -> str | None:
    """Read the configuration again. Returns why it was refused, if it was."""
    systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
    try:
        config = load_config(path)
        check_references(config)
        daemon.reload(config)
    except CxrError as error:
        reason = str(error)
    except Exception as error:  # noqa: BLE001 - whatever is wrong with the new one, the old one keeps running
        reason = str(logs.describe(error))
    else:
        logs.configure(config.log_level)
        log.info("reloaded", **daemon.summary())
        systemd.notify("READY=1", "STATUS=Running")
        return None
    log.error("reload_refused", reason=reason)
    systemd.notify("READY=1", f"STATUS=Running on the earlier configuration: {reason}")
    return reason
