"""Alerts by e-mail and webhook, for a site without Prometheus."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from cxr_daemon.config.base import ClientTls, Host, HttpService, Port, Secret, Section
from cxr_daemon.config.web import is_loopback


def _mail_address(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9.!#$%&'*+/=?^_`{|}~-]+@[A-Za-z0-9.-]+", value):
        raise ValueError(f'{value!r} is not one plain address: write each as "name@example.org", in its own quotes')
    return value


MailAddress = Annotated[str, AfterValidator(_mail_address)]


class Email(Section):
    """Alerts go out by SMTP."""

    host: Host
    """The mail server."""
    port: Port = 587
    """Its port."""
    security: Literal["starttls", "tls", "none"] = "starttls"
    """How the connection is protected. The server's certificate is always verified."""
    tls: ClientTls = ClientTls()
    """How to verify the server."""
    username: str | None = None
    """If the server wants us to sign in."""
    password: Secret | None = None
    """Its password."""
    sender: MailAddress
    """The address that alerts come from."""
    recipients: list[MailAddress] = Field(min_length=1)
    """The addresses that they go to."""

    @model_validator(mode="after")
    def _credentials_are_protected(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("give 'username' with 'password'")
        if self.password and self.security == "none" and not is_loopback(self.host):
            raise ValueError("a password needs 'security' to be starttls or tls")
        return self


class Webhook(HttpService):
    """Alerts are posted as JSON."""

    secret_path: Secret | None = None
    """The rest of the URL, for a chat service whose address is its secret."""
    tls: ClientTls | None = None
    """How to verify an `https` URL."""

    @model_validator(mode="after")
    def _tls_needs_https(self) -> Self:
        self.require_https_for(self.tls)
        return self


class Alerts(Section):
    """Without this section no alert is sent. It needs `email`, `webhook` or both."""

    email: Email | None = None
    """The mail server and the recipients."""
    webhook: Webhook | None = None
    """The URL to post to."""
    site: str = Field("", pattern=r"^[^\x00-\x1f\x7f\x85\u2028\u2029]{0,80}$")
    """Names this site in alerts. Unset: the host's name."""
    every_s: float = Field(60, ge=0.1)
    """How often the conditions are checked."""
    quiet_minutes: float | None = Field(None, gt=0)
    """Alert when no image has come for this long. Unset: when that is unusual for the time of the week."""
    delivery_minutes: float = Field(5, ge=0)
    """Alert when a message has waited this long for a destination that is down or refusing."""
    unread_flag_minutes: float = Field(240, ge=0)
    """Alert when a flagged study is neither marked as read nor reported for this long. With 0, never."""
    low_disk_mb: int = Field(5000, ge=0)
    """Alert when no more than this is left above `limits.min_free_disk_mb`."""
    other_devices: list[str] = []
    """Devices that take no chest X-rays, so that it is no news if all their images are ignored."""
    with_accession_numbers: bool = False
    """Name studies by their accession numbers, and not only by their numbers in the worklist."""

    @model_validator(mode="after")
    def _has_a_channel(self) -> Self:
        if not (self.email or self.webhook):
            raise ValueError("give [alerts.email], [alerts.webhook] or both")
        return self
