"""Checks of an installation, each with the way to mend it."""

import contextlib
import errno
import functools
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509

from cxr_daemon.admin.destinations import probe_all
from cxr_daemon.config.base import ClientTls, ServerTls
from cxr_daemon.config.loading import check_references, sections
from cxr_daemon.config.settings import Config
from cxr_daemon.errors import CxrError
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.pipeline.configured_threshold import configured_threshold
from cxr_daemon.pipeline.models import live_bundle, load_models
from cxr_daemon.protocols import tcp
from cxr_daemon.retrieval.archive import Archive
from cxr_daemon.store import statistics
from cxr_daemon.store.database import SQLITE_FILE, Database
from cxr_daemon.store.opening import format_note

RENEW_WITHIN_DAYS = 14


@dataclass(frozen=True)
class Check:
    subject: str
    text: str
    remedy: str | None = None
    """None if all is well."""


def examine(config: Config) -> Iterator[Check]:
    yield _check(
        "permissions",
        lambda: _permissions(config.data_dir),
        f"as root: install -d -m 700 -o cxr-daemon {config.data_dir}; run doctor as that user",
    )
    yield _check("disk", lambda: _disk(config), "free some space, or shorten [retention] image_days")
    yield _check("database", lambda: _database(config), "check database_url and its server, or restore a backup")
    yield _check(
        "secrets",
        lambda: _secrets(config),
        "correct the path or variable, and let this user read it",
    )
    for path in _certificates(config):
        yield _check("certificate", functools.partial(_certificate, path), "install a current certificate, then reload")
    if "analyse" in config.roles:
        yield _check("decoders", _decoders, "reinstall cxr-daemon")
        yield _check(
            "model",
            lambda: _model(config),
            'correct [model] or reinstall the bundle; for a GPU see docs/install.md, or set device = "cpu"',
        )
    if "listen" in config.roles:
        yield _check(
            "listener",
            lambda: _port(config.listener.host, config.listener.port),
            "choose an address of this host and a port above 1023",
        )
    if config.archive:
        remedy = "check its address, and that it lets our AE title or credentials query and retrieve"
        yield _check("archive", lambda: _archive(config), remedy)
    if "listen" in config.roles and (feed := config.hl7_listener):
        yield _check("hl7_listener", lambda: _port(feed.host, feed.port), "choose an address of this host")
    for name, error in probe_all(config).items():
        remedy = "check its address, port and firewall, and that it knows our AE title, address or credentials"
        if error:
            yield Check(f"destination {name}", error, remedy)
        else:
            yield Check(f"destination {name}", "answers")


def _check(subject: str, check: Callable[[], str], remedy: str) -> Check:
    try:
        return Check(subject, check())
    except (CxrError, OSError, ValueError) as error:
        return Check(subject, str(error), remedy)


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110


def _permissions(folder: Path) -> str:
    if not (_nearest(folder).is_dir() and os.access(_nearest(folder), os.W_OK | os.X_OK)):
        raise CxrError(f"this user cannot write to {folder}")
    for path in (folder / "spool", folder / SQLITE_FILE):
        if path.exists() and path.stat().st_mode & 0o077 and folder.stat().st_mode & 0o011:
            raise CxrError(f"other users can read {path}")
    return f"{folder} is writable, and its data is private"


def _disk(config: Config) -> str:
    free = shutil.disk_usage(_nearest(config.data_dir)).free
    if free < config.limits.disk_floor:
        raise CxrError(f"{free >> 20} MB are free; below {config.limits.min_free_disk_mb} MB images are refused")
    return f"{free / 2**30:.1f} GB are free"


def _database(config: Config) -> str:
    if not config.database_url and not (config.data_dir / SQLITE_FILE).exists():
        return "SQLite; it is made at the first start"
    with contextlib.closing(Database.of(config)) as database:
        return format_note(database) or f"current; {statistics.backlog(database)[0]} images wait"


def _secrets(config: Config) -> str:
    check_references(config)
    return "every secret and TLS file loads"


def _certificates(config: Config) -> list[Path]:
    tls = (section for section in sections(config) if isinstance(section, ServerTls | ClientTls))
    return list(dict.fromkeys(section.certificate for section in tls if section.certificate))


def _certificate(path: Path) -> str:
    end = x509.load_pem_x509_certificates(path.read_bytes())[0].not_valid_after_utc
    if (end - datetime.now(UTC)).days < RENEW_WITHIN_DAYS:
        raise CxrError(f"{path} is valid only until {end:%Y-%m-%d}")
    return f"{path} is valid until {end:%Y-%m-%d}"


def _decoders() -> str:
    with contextlib.closing(DecoderPool(1)) as decoders:
        decoders.wait_until_ready()
    return "a decoder process starts"


def _model(config: Config) -> str:
    threshold = configured_threshold(config, live_bundle(config.model))
    live = load_models(config.model, threshold.live).live
    live.warm_up()
    notes = [f"{live.bundle.id} runs on {live.engine.device}"]
    if live.engine.device == "cpu" and config.model.device == "auto" and Path("/dev/nvidiactl").exists():
        notes.append("this host has a GPU, which needs the GPU install")
    if threshold.notice:
        notes.append(threshold.notice)
    return "; ".join(notes)


def _archive(config: Config) -> str:
    with Archive(config) as archive:
        archive.studies_with_accession("CXRDOCTOR")
        return f"it answers queries; images come by {archive.client.way_to_retrieve()}"


def _port(host: str, port: int) -> str:
    try:
        tcp.listen(host, port).close()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return f"{host}:{port} is in use, as it should be if the daemon is running"
    return f"{host}:{port} is free"
