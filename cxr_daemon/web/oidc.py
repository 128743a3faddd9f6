"""Single sign-on: the OpenID Connect code flow, with PKCE."""

import hashlib
from typing import Any

import structlog
from authlib.integrations.starlette_client import OAuth
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.middleware.sessions import SessionMiddleware

from cxr_daemon.config.web import Oidc
from cxr_daemon.store import accounts
from cxr_daemon.web.sign_in import signed_in
from cxr_daemon.web.site import Site, address_of

log = structlog.get_logger()


def install(app: FastAPI, site: Site, settings: Oidc) -> None:
    secret = settings.client_secret.read()
    provider = OAuth().register(
        "site",
        client_id=settings.client_id,
        client_secret=secret,
        server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": settings.scope,
            "code_challenge_method": "S256",
            "verify": settings.tls.context(),
            "trust_env": False,
            "timeout": 10,
        },
    )
    # The flow's state lives in a signed cookie, under a key that every host derives alike.
    key = hashlib.sha256(f"flow {secret}".encode()).hexdigest()
    app.add_middleware(SessionMiddleware, key, "cxr_flow", max_age=600, path="/sign-in", https_only=site.web.is_https)

    @app.get("/sign-in/sso", include_in_schema=False)
    async def begin(request: Request, then: str = "/") -> Response:
        request.session["then"] = then[:200]
        try:
            return await provider.authorize_redirect(request, settings.redirect_url)
        except Exception as error:
            raise _failed(error, 502) from error

    @app.get("/sign-in/callback", include_in_schema=False)
    async def finish(request: Request) -> Response:
        try:
            claims = await _claims(provider, request, settings)
        except Exception as error:
            raise _failed(error, 403) from error
        name = f"sso:{claims['sub']}"  # a user name can be changed, and given to someone else
        if known_as := str(claims.get("preferred_username") or "")[:200]:
            await run_in_threadpool(accounts.record, site.database, name, address_of(request), "known_as", known_as)
        if role := _role(settings, claims.get(settings.groups_claim)):
            return await run_in_threadpool(signed_in, request, site, name, role, request.session.pop("then", "/"))
        await run_in_threadpool(accounts.record, site.database, name, address_of(request), "sign_in_refused")
        raise HTTPException(403, "Your account is in none of the groups that may use this worklist.")


async def _claims(provider: Any, request: Request, settings: Oidc) -> dict[str, Any]:
    """Return the verified ID token's claims, with those from UserInfo if the token does not list the groups."""
    metadata = await provider.load_server_metadata()
    required = {
        "iss": {"essential": True, "values": [metadata["issuer"]]},
        "aud": {"essential": True, "values": [settings.client_id]},
    }
    token = await provider.authorize_access_token(request, claims_options=required)
    claims = dict(token["userinfo"])
    if claims.get(settings.groups_claim) or not metadata.get("userinfo_endpoint"):
        return claims
    user_info = await provider.userinfo(token=token)
    if user_info["sub"] != claims["sub"]:
        raise ValueError("UserInfo is about someone else")
    return claims | dict(user_info)


def _role(settings: Oidc, groups: object) -> str | None:
    if not isinstance(groups, list):
        groups = [groups]
    names = {str(group) for group in groups if group}
    if names & set(settings.admin_groups):
        return "admin"
    if names & set(settings.reader_groups):
        return "reader"
    return None


def _failed(error: Exception, status: int) -> HTTPException:
    """The OAuth, JOSE and HTTP libraries share no base class."""
    log.warning("sso_failed", error=type(error).__name__)
    return HTTPException(status, "Single sign-on failed. Try again, or use a local account.")
