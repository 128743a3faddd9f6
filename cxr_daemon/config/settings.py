"""The whole configuration."""

import os
from typing import Literal, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from cxr_daemon.config.alerts import Alerts
from cxr_daemon.config.archive import ArchiveSettings, DicomArchive
from cxr_daemon.config.base import (
    AeTitle,
    CharacterSet,
    ClientTls,
    FilePath,
    Host,
    Port,
    Secret,
    Section,
    ServerTls,
    Url,
)
from cxr_daemon.config.destinations import Destination
from cxr_daemon.config.eligibility import Eligibility
from cxr_daemon.config.hl7_listener import Hl7Listener
from cxr_daemon.config.stow import Stow
from cxr_daemon.config.web import Web
from cxr_daemon.domain.pictures import MAX_PIXELS

SQLITE_FILE = "cxr-daemon.sqlite"


class Listener(Section):
    host: Host = "127.0.0.1"
    """The address to listen on; `0.0.0.0` is every IPv4 address."""
    port: Port = 11112
    """The port."""
    ae_title: AeTitle = "CXRAI"
    """Callers must address us by this title."""
    allowed_callers: list[AeTitle] = Field(min_length=1)
    """The calling AE titles that get in."""
    caller_addresses: dict[AeTitle, list[IPvAnyNetwork]] = {}
    """Ties callers to addresses or networks: `{ PACS = ["192.0.2.0/24"] }`."""
    caller_character_sets: dict[AeTitle, CharacterSet] = {}
    """The real character set of callers whose headers declare none, or a wrong one: `{ ROOM1 = "cp1251" }`."""
    idle_timeout_s: float = Field(30, gt=0)
    """An association that is silent for this long is ended."""
    tls: ServerTls | None = None
    """Accept only TLS."""


class Limits(Section):
    max_object_mb: int = Field(256, ge=1)
    """A larger radiograph is refused with status C001."""
    max_pixels: int = Field(MAX_PIXELS, ge=1)
    """A picture with more pixels is not analysed."""
    max_associations: int = Field(32, ge=1, le=256)
    """Further associations get a transient rejection."""
    min_free_disk_mb: int = Field(500, ge=0)
    """With less room in `data_dir`, images get status A700."""
    decode_timeout_s: float = Field(20, gt=0, le=60)
    """A decoder that takes longer is stopped."""
    stuck_after_s: float = Field(300, gt=0)
    """A worker that holds one image or message for longer counts as stuck, and the watchdog goes unfed."""

    @property
    def disk_floor(self) -> int:
        """In bytes."""
        return self.min_free_disk_mb << 20


class Ray(Section):
    url: Url
    """The Ray Serve application."""
    token: Secret | None = None
    """The bearer token that it expects."""
    tls: ClientTls = ClientTls()
    """How to verify it, for an `https` URL."""


class Model(Section):
    bundle: FilePath | None = None
    """A bundle's folder. Unset: the shipped one."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """Flag from this score. It holds only for the bundle that it was set for. Unset: the bundle's own."""
    threshold_bundle: str | None = None
    """The id of the bundle that `threshold` is for. Unset: the one that was live when the value was first used."""
    candidate: FilePath | None = None
    """A bundle to run silently beside the live one, on this host's engine."""
    engine: Literal["onnx", "keras"] = "onnx"
    """`keras` needs the extra of that name."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`cuda` without a usable GPU stops start-up."""
    workers: int | None = Field(None, ge=1, le=64)
    """Images in work at once, which is also the largest batch. Unset: it follows the cores and the device."""
    ray: Ray | None = None
    """Run the live bundle on Ray Serve."""


class Quality(Section):
    phrases: FilePath | None = None
    """A file of [your own phrases](report-labels.md#your-own-phrases) for reading reports."""


class Retention(Section):
    """Nothing that is unanalysed, undelivered or failed is ever removed."""

    image_days: float = Field(14, ge=0)
    """How long images and delivered messages stay."""
    feedback_image_days: float = Field(365, ge=0)
    """How long images with a radiologist's feedback stay, for training."""
    result_days: float = Field(730, gt=0)
    """How long results stay."""
    ignored_days: float = Field(30, gt=0)
    """How long the list of ignored objects goes back."""
    order_days: float = Field(30, gt=0)
    """How long an order from the RIS stays if no image follows it."""
    upgrade_copy_days: float = Field(14, gt=0)
    """How long the copy of the database that an upgrade makes stays. `erase` deletes it at once."""
    audit_days: float = Field(2200, gt=0)
    """How long the audit trail goes back."""


class Config(Section):
    """Relative paths start at the configuration file's folder."""

    data_dir: FilePath
    """Holds the images and, by default, the database."""
    database_url: str | None = Field(None, pattern=r"^postgres(ql)?(\+psycopg)?://")
    """A PostgreSQL URL, for several hosts. Unset: SQLite in `data_dir`."""
    database_password: Secret | None = None
    """The password for `database_url`."""
    roles: list[Literal["listen", "analyse", "deliver", "web"]] = Field(
        ["listen", "analyse", "deliver", "web"], min_length=1
    )
    """What this host does."""
    shadow: bool = False
    """Analyse and record, but send nothing."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe events to log."""
    listener: Listener
    """The DICOM port."""
    stow: Stow | None = None
    """The port for STOW-RS."""
    hl7_listener: Hl7Listener | None = None
    """The port for orders, patient changes and final reports."""
    limits: Limits = Limits()
    """What is refused."""
    eligibility: Eligibility = Eligibility()
    """Which images are for us."""
    model: Model = Model()
    """The ensemble and its engine."""
    quality: Quality = Quality()
    """How reports become labels."""
    retention: Retention = Retention()
    """How long data stays."""
    web: Web | None = None
    """The worklist, API, probes and metrics."""
    archive: ArchiveSettings | None = None
    """Where catch-up, priors and pilots look for studies."""
    alerts: Alerts | None = None
    """Alerts by e-mail and webhook."""
    destinations: list[Destination] = []
    """Where results go."""

    @property
    def has_site(self) -> bool:
        """Whether there is a database that this user can look at."""
        return bool(self.database_url) or os.access(self.data_dir / SQLITE_FILE, os.R_OK)

    @model_validator(mode="after")
    def _move_port_is_free(self) -> Self:
        if isinstance(self.archive, DicomArchive) and self.archive.move_port == self.listener.port:
            raise ValueError("archive.move_port must be another port than listener.port")
        return self

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        names = [destination.name for destination in self.destinations]
        if twice := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"two destinations are named {min(twice)!r}")
        named = {caller for destination in self.destinations for caller in destination.callers or ()}
        named |= set(self.listener.caller_character_sets)
        if self.archive:
            named.discard(self.archive.caller_name)
        if self.stow:
            named.discard(self.stow.caller)
        if unknown := (named | set(self.listener.caller_addresses)) - set(self.listener.allowed_callers):
            raise ValueError(f"the caller {min(unknown)!r} is not in listener.allowed_callers")
        return self
