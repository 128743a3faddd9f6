"""Sends alerts by e-mail or to a webhook."""

import email.utils
import functools
import html
import smtplib
import socket
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from email.message import EmailMessage

import httpx

from cxr_daemon.config.alerts import Alerts, Email, Webhook
from cxr_daemon.errors import CxrError
from cxr_daemon.protocols import http_client
from cxr_daemon.terminal import printable

TIMEOUT = 15


class AlertNotSent(CxrError):
    """A channel did not take a message."""


@dataclass(frozen=True)
class Notice:
    """That an alert has begun, or is over."""

    key: str
    text: str
    is_over: bool = False

    @property
    def line(self) -> str:
        return f"{'OVER' if self.is_over else 'ALERT'}: {printable(self.text)}"


Channel = Callable[[Sequence[Notice]], None]


def channels(settings: Alerts) -> dict[str, Channel]:
    """Return a function for each configured channel, which sends notices as one message or raises a CxrError."""
    site = settings.site or socket.gethostname()
    found: dict[str, Channel] = {}
    if settings.email:
        found["email"] = functools.partial(_send_mail, settings.email, site)
    if settings.webhook:
        found["webhook"] = functools.partial(_post, settings.webhook, site)
    return found


def _send_mail(settings: Email, site: str, notices: Sequence[Notice]) -> None:
    message = EmailMessage()
    subject = f"cxr-daemon at {site}: {notices[0].line}"
    if len(notices) > 1:
        subject += f" (and {len(notices) - 1} more)"
    message["Subject"], message["From"], message["To"] = subject, settings.sender, ", ".join(settings.recipients)
    message["Date"], message["Auto-Submitted"] = email.utils.formatdate(localtime=True), "auto-generated"
    message["Message-ID"] = email.utils.make_msgid(domain=settings.sender.partition("@")[2])
    message.set_content("\n".join(notice.line for notice in notices), cte="quoted-printable")
    try:
        with _connect(settings) as server:
            if settings.security == "starttls":
                server.starttls(context=settings.tls.context())
            if settings.username and settings.password:
                server.login(settings.username, settings.password.read())
            server.send_message(message)
    except smtplib.SMTPNotSupportedError as error:
        raise AlertNotSent(f"{settings.host}:{settings.port}: {error} Check 'security' and 'username'") from error
    except (OSError, UnicodeError) as error:  # smtplib's own errors are OSErrors too
        cause = getattr(error, "strerror", None) or type(error).__name__
        if isinstance(error, smtplib.SMTPResponseException):
            cause = f"the server answered {error.smtp_code} ({cause})"
        raise AlertNotSent(f"{settings.host}:{settings.port}: {cause}") from error


def _connect(settings: Email) -> smtplib.SMTP:
    if settings.security == "tls":
        return smtplib.SMTP_SSL(settings.host, settings.port, timeout=TIMEOUT, context=settings.tls.context())
    return smtplib.SMTP(settings.host, settings.port, timeout=TIMEOUT)


def _post(settings: Webhook, site: str, notices: Sequence[Notice]) -> None:
    url, host = settings.url, httpx.URL(settings.url).host
    if settings.secret_path:
        url = f"{url.rstrip('/')}/{settings.secret_path.read().lstrip('/')}"
    lines = [f"cxr-daemon at {site}", *(notice.line for notice in notices)]
    # Chat services show `text`, and would obey markup such as <!channel> in a device's name.
    body = {"text": html.escape("\n".join(lines), quote=False), "site": site, "alerts": list(map(asdict, notices))}
    try:
        with http_client.client(url, settings.tls, TIMEOUT) as session:
            status, _ = http_client.fetch(session, "POST", url, json=body, headers=http_client.authorization(settings))
    except httpx.InvalidURL as error:
        raise AlertNotSent(f"{host}: the URL or its secret path is not valid") from error
    except httpx.HTTPError as error:
        raise AlertNotSent(f"{host}: {http_client.describe(error)}") from error
    if not 200 <= status < 300:
        raise AlertNotSent(f"{host}: it answered HTTP {status}")
