"""The archive in which catch-up, priors and pilots look for studies."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cxr_daemon.config.base import AeTitle, ClientTls, Host, HttpService, Port, Section


class BaseArchive(Section):
    """Without this section, the daemon knows only the images that are sent to it."""

    catch_up: bool = True
    """Fetch the recent radiographs that have not reached us: at start, and then on a schedule."""
    every_minutes: float = Field(10, gt=0)
    """The time between two such rounds."""
    look_back_hours: float = Field(24, gt=0, le=31 * 24)
    """How far back a round looks. After a longer outage it looks back to its last round, but no more than a week."""
    priors: bool = True
    """For a flagged study, fetch the patient's previous frontal and compare the findings."""
    pause_s: float = Field(0.1, ge=0, le=60)
    """A round waits this long after each study that it asks about, to spare the archive."""
    timeout_s: float = Field(60, gt=0, le=600)
    """How long to wait for a connection, or for the next bytes of an answer."""
    tls: ClientTls | None = None
    """Use TLS; `tls = {}` trusts the system's authorities. An `https` URL implies it."""
    caller: AeTitle | None = None
    """The caller that fetched images count as, for a destination's `callers`. Unset: `ae_title`, or `ARCHIVE`."""

    @property
    def caller_name(self) -> str:
        return self.caller or "ARCHIVE"


class DicomArchive(BaseArchive):
    kind: Literal["dicom"]
    """C-FIND, with C-GET or C-MOVE."""
    host: Host
    """The archive's name or address."""
    port: Port
    """Its port."""
    ae_title: AeTitle
    """Its AE title."""
    calling_ae_title: AeTitle | None = None
    """Ours, if not the listener's."""
    move_port: Port | None = None
    """Retrieve by C-MOVE to this port on the listener's host, in place of C-GET."""
    move_ae_title: AeTitle = "CXRAI_MOVE"
    """The AE title under which the archive knows `move_port`."""

    @property
    def caller_name(self) -> str:
        return self.caller or self.ae_title


class DicomwebArchive(BaseArchive, HttpService):
    kind: Literal["dicomweb"]
    """QIDO-RS and WADO-RS."""

    @model_validator(mode="after")
    def _tls_needs_https(self) -> Self:
        self.require_https_for(self.tls)
        return self


ArchiveSettings = Annotated[DicomArchive | DicomwebArchive, Field(discriminator="kind")]
