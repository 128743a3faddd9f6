"""The worklist, the API and the probes."""

import ipaddress
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, IPvAnyNetwork, model_validator

from cxr_daemon.config.base import ClientTls, Host, Port, Secret, Section, ServerTls, Url


class Oidc(Section):
    """Single sign-on through OpenID Connect."""

    issuer: Url
    """The provider; its discovery document lies under this URL."""
    client_id: str
    """Our client ID there."""
    client_secret: Secret
    """Its secret."""
    redirect_url: Url
    """The worklist's address as browsers see it, ending in `/sign-in/callback`."""
    scope: str = "openid profile"
    """The scopes to ask for."""
    groups_claim: str = "groups"
    """The claim that lists the user's groups, in the ID token or else in UserInfo."""
    reader_groups: list[str] = []
    """Their members sign in as readers."""
    admin_groups: list[str] = []
    """Their members sign in as admins. Anyone in neither list is refused."""
    tls: ClientTls = ClientTls()
    """How to verify the provider."""

    @model_validator(mode="after")
    def _provider_is_authenticated(self) -> Self:
        if not (self.issuer.startswith("https:") or is_loopback(urlsplit(self.issuer).hostname or "")):
            raise ValueError("'issuer' must be an https URL")
        return self


class Web(Section):
    """Without this section there is no web server."""

    host: Host = "127.0.0.1"
    """The address to listen on. Off loopback it needs `tls` or `proxies`."""
    port: Port = 8080
    """The port."""
    tls: ServerTls | None = None
    """Serve HTTPS."""
    proxies: list[IPvAnyNetwork] = []
    """The reverse proxies that end TLS for us. Only they, and loopback, get more than probes and metrics."""
    viewer_url: str | None = Field(None, pattern=r"^[a-zA-Z][\w+.-]*://([^{}]|\{(study_uid|accession|patient_id)\})+$")
    """A link to the site's viewer, with `{study_uid}`, `{accession}` or `{patient_id}` in it."""
    idle_minutes: float = Field(60, gt=0)
    """A session ends after this long without the user doing anything."""
    session_hours: float = Field(12, gt=0)
    """A session ends this long after sign-in."""
    blind: bool = False
    """Keep everyone with the reader role in blind mode, in which a result is shown only after their opinion."""
    oidc: Oidc | None = None
    """Single sign-on."""

    @property
    def is_https(self) -> bool:
        """As browsers see it."""
        return bool(self.tls or self.proxies)

    @model_validator(mode="after")
    def _protected_off_loopback(self) -> Self:
        if not (is_loopback(self.host) or self.is_https):
            raise ValueError(f"serving patient data on {self.host} needs 'tls', or 'proxies' that provide it")
        return self


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
