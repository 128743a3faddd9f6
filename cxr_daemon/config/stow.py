"""The port on which images come in by STOW-RS."""

from typing import Self

from pydantic import model_validator

from cxr_daemon.config.base import AeTitle, Host, Port, Secret, Section, ServerTls
from cxr_daemon.config.web import is_loopback


class Stow(Section):
    """Without this section, images come in only by C-STORE. Senders post to `/studies` or `/dicom-web/studies`."""

    host: Host = "127.0.0.1"
    """The address to listen on. Off loopback it needs `tls` or `behind_proxy`."""
    port: Port = 8104
    """The port."""
    token: Secret
    """The bearer token that senders must show. It is read again for each request."""
    caller: AeTitle = "STOW"
    """The caller that these images count as, for a destination's `callers`."""
    tls: ServerTls | None = None
    """Serve HTTPS."""
    behind_proxy: bool = False
    """A reverse proxy ends TLS for us, and only it can reach the port."""

    @model_validator(mode="after")
    def _protected_off_loopback(self) -> Self:
        if not (is_loopback(self.host) or self.tls or self.behind_proxy):
            raise ValueError(f"taking images and a token on {self.host} needs 'tls', or 'behind_proxy'")
        return self
