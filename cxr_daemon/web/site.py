"""What every request handler is given: the site, and who is asking."""

import hashlib
import hmac
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from cxr_daemon.config.settings import Config
from cxr_daemon.config.web import Web
from cxr_daemon.domain.audit import SEARCH, Kind, about
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.store import accounts
from cxr_daemon.store.database import Database
from cxr_daemon.store.spool import Spool

COOKIE = "cxr_session"
NOTICE_COOKIE = "cxr_notice"
POLL_HEADER = "x-refresh"
"""Marks a page's own refresh, which is not activity of the user's."""

_MAX_REMEMBERED_SESSIONS = 1000
_MAX_REMEMBERED_LISTINGS = 5000


@dataclass(frozen=True)
class Site:
    database: Database
    spool: Spool
    config: Callable[[], Config]
    decoders: DecoderPool
    listed: dict[str, set[tuple[str, Kind, int]]] = field(default_factory=dict)
    """For each session, the listings that are in the audit trail already."""

    @property
    def web(self) -> Web:
        web = self.config().web
        assert web
        return web


@dataclass(frozen=True)
class Visitor:
    site: Site
    name: str
    role: str
    address: str
    token: str = field(repr=False)
    seconds_left: float
    """How long the session lasts if its user does nothing more."""
    is_blind: bool
    """Whether a study's result is hidden until the user has given an opinion on it."""
    is_polling: bool
    notice: str
    """What the user's last action has left for the next page to say. `notices` reads it."""

    @property
    def csrf(self) -> str:
        return hashlib.sha256(f"csrf {self.token}".encode()).hexdigest()

    @property
    def must_be_blind(self) -> bool:
        return _must_be_blind(self.site, self.role)

    def audit(self, action: str, detail: str = "") -> None:
        accounts.record(self.site.database, self.name, self.address, action, detail)

    def audit_listing(self, numbers: Iterable[int], action: str = "list", kind: Kind = Kind.STUDY) -> None:
        """Record that studies or images were listed. Each is recorded once in a session, since lists refresh."""
        if len(self.site.listed) > _MAX_REMEMBERED_SESSIONS:
            self.site.listed.clear()
        listed = self.site.listed.setdefault(self.csrf, set())
        new = [number for number in dict.fromkeys(numbers) if (action, kind, number) not in listed]
        if not new:
            return
        self.audit(action, about(kind, new))
        if len(listed) > _MAX_REMEMBERED_LISTINGS:
            listed.clear()
        listed.update((action, kind, number) for number in new)

    def audit_search(self, typed: str, found: Iterable[int], kind: Kind = Kind.STUDY) -> None:
        """Record what the user searched for, and what that found."""
        if typed.strip() and not self.is_polling:
            self.audit(SEARCH, about(kind, found, typed.strip()))


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def require_csrf(offered: str, expected: str) -> None:
    if not (expected and hmac.compare_digest(offered.encode(), expected.encode())):
        raise HTTPException(403, "This form is out of date, and nothing was saved. Reload its page and try again.")


async def _site(request: Request) -> Site:
    return request.app.state.site


async def _offered_csrf(request: Request) -> str:
    if request.method == "GET":
        return ""
    return request.headers.get("x-csrf-token") or str((await request.form()).get("csrf", ""))


def _reader(request: Request, site: "TheSite", csrf: "OfferedCsrf") -> Visitor:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    is_program = scheme.lower() == "bearer"
    token = request.cookies.get(COOKIE, "")
    if is_program:
        token = bearer.strip()
    is_polling = POLL_HEADER in request.headers
    session = accounts.session(site.database, token, site.web.idle_minutes * 60, touch=not is_polling)
    if not session or session.role not in ("reader", "admin"):
        raise HTTPException(401, "Sign in first.", {"WWW-Authenticate": "Bearer"})
    visitor = Visitor(
        site,
        session.user_name,
        session.role,
        address_of(request),
        token,
        session.seconds_left,
        is_blind=not is_program and (session.reads_blind or _must_be_blind(site, session.role)),
        is_polling=is_polling,
        notice=request.cookies.get(NOTICE_COOKIE, ""),
    )
    if request.method != "GET" and not is_program:
        require_csrf(csrf, visitor.csrf)
    return visitor


def _must_be_blind(site: Site, role: str) -> bool:
    return site.web.blind and role == "reader"


async def _admin(visitor: "Reader") -> Visitor:
    if visitor.role != "admin":
        raise HTTPException(403, "This needs the admin role.")
    return visitor


TheSite = Annotated[Site, Depends(_site)]
OfferedCsrf = Annotated[str, Depends(_offered_csrf)]
Reader = Annotated[Visitor, Depends(_reader)]
Admin = Annotated[Visitor, Depends(_admin)]
