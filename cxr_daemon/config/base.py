"""The kinds of value that several sections use."""

import contextlib
import difflib
import os
import re
import ssl
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from cxr_daemon.errors import ConfigError


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(key.lower(), cls.model_fields, n=1, cutoff=0)
                raise ValueError(f"unknown key {key!r}; the nearest here is {nearest[0]!r}")
        return data


def _beside_the_file(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str):
        return value
    if not value.strip():
        raise ValueError("the path is empty")
    return (info.context or {}).get("folder", Path.cwd()) / Path(value.strip()).expanduser()


def _ae_title(value: str) -> str:
    if not (0 < len(value) <= 16 and value.isascii() and value.isprintable() and "\\" not in value):
        raise ValueError(f"{value!r} is not an AE title: use 1 to 16 ASCII characters, without a backslash")
    return value


def _host(value: str) -> str:
    has_port = value.count(":") == 1  # An IPv6 address has at least two colons.
    if has_port or not re.fullmatch(r"[\w.:%-]+", value):
        raise ValueError("give only a name or an address here, and the port as 'port'")
    return value


def _character_set(name: str) -> str:
    """Accept a defined term of DICOM, or a character set that Python knows and that holds ASCII as it is."""
    from pydicom.charset import python_encoding

    with contextlib.suppress(LookupError, UnicodeError):
        if name == "ISO_IR 203" or b"A^1".decode(python_encoding.get(name, name)) == "A^1":
            return name
    raise ValueError(f"{name!r} is not a character set: give one such as 'ISO_IR 144', 'cp1251' or 'utf-8'")


def _not_true_or_false(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


FilePath = Annotated[Path, BeforeValidator(_beside_the_file)]
AeTitle = Annotated[str, AfterValidator(_ae_title)]
CharacterSet = Annotated[str, AfterValidator(_character_set)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_not_true_or_false)]
Host = Annotated[str, AfterValidator(_host)]
Url = Annotated[str, Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")]


class Secret(Section):
    """A secret never stands in the configuration. Give one of the two keys."""

    file: FilePath | None = None
    """A file that holds it."""
    env: str | None = None
    """An environment variable that holds it."""

    @model_validator(mode="before")
    @classmethod
    def _one_source(cls, data: Any) -> Any:
        if not isinstance(data, dict) or len(data) != 1:
            raise ValueError('write a secret as { file = "PATH" } or { env = "NAME" }')
        return data

    def read(self) -> str:
        try:
            if self.file:
                value = self.file.read_text("utf-8-sig")
            else:
                value = os.environ.get(self.env or "", "")
        except (OSError, UnicodeError) as error:
            raise ConfigError(
                f"cannot read the secret in {self.file}: {getattr(error, 'strerror', 'not UTF-8')}"
            ) from error
        if not value.strip():
            raise ConfigError(f"the secret in {self.file or f'${self.env}'} is empty or not set")
        return value.strip()


class ServerTls(Section):
    """TLS 1.2 or later for a port that we listen on."""

    certificate: FilePath
    """Our certificate chain, as PEM."""
    key: FilePath
    """Its private key, as PEM without a passphrase."""
    client_ca: FilePath | None = None
    """If set, clients must show a certificate from this authority."""

    def context(self) -> ssl.SSLContext:
        context = _tls_context(ssl.Purpose.CLIENT_AUTH, self.client_ca, self.certificate, self.key)
        if self.client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
        return context


class ClientTls(Section):
    """TLS 1.2 or later towards a server. Its certificate and name are always verified."""

    ca: FilePath | None = None
    """The authority to trust, as PEM, in place of the system's."""
    certificate: FilePath | None = None
    """Our client certificate, if the server wants one."""
    key: FilePath | None = None
    """Its private key."""

    @model_validator(mode="after")
    def _key_needs_certificate(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("'key' needs 'certificate'")
        return self

    def context(self) -> ssl.SSLContext:
        return _tls_context(ssl.Purpose.SERVER_AUTH, self.ca, self.certificate, self.key)


class HttpService(Section):
    """Where a service is, and how we authenticate there."""

    url: Url
    """The service's base URL."""
    username: str | None = None
    """For Basic authentication."""
    password: Secret | None = None
    """For Basic authentication."""
    token: Secret | None = None
    """A bearer token, read again for each request."""

    @model_validator(mode="after")
    def _one_way_to_authenticate(self) -> Self:
        if bool(self.username) != bool(self.password) or (self.username and self.token):
            raise ValueError("give 'username' with 'password', or 'token'")
        return self

    def require_https_for(self, tls: ClientTls | None) -> None:
        if tls and not self.url.startswith("https:"):
            raise ValueError("'tls' needs an https URL")


def _tls_context(purpose: ssl.Purpose, ca: Path | None, certificate: Path | None, key: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=ca)
        if certificate:
            context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        files = ", ".join(str(path) for path in (ca, certificate, key) if path)
        raise ConfigError(f"cannot load the TLS files {files}: {error.strerror or error}") from error
    return context
