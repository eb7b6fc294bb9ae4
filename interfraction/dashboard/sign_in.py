"""The sign-in page, and the routes that set and clear its cookie."""

import logging
import re
from functools import cache
from html import escape
from string import Template
from typing import Any

from anyio import Semaphore
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from interfraction.clinic import sign_ins
from interfraction.dashboard.store import asset, cookie_name, database
from interfraction.errors import log_fault

logger = logging.getLogger(__name__)

REFUSED = "Wrong name or password. After five wrong tries, an account waits before it takes another."
_hashing = Semaphore(2)  # each check takes 64 MB


async def _form(request: Request) -> Response:
    if "token" not in request.query_params:
        return _page()
    token = await run_in_threadpool(sign_ins.by_link, database(), request.query_params["token"])
    return _enter(token, "/") if token else _page("That link no longer signs in.")


async def _submit(request: Request) -> Response:
    form = await request.form(max_files=0, max_fields=4, max_part_size=2**14)
    async with _hashing:
        token = await run_in_threadpool(
            sign_ins.by_password, database(), str(form.get("name")), str(form.get("password"))
        )
    return _enter(token, request.query_params.get("next", "/")) if token else _page(REFUSED)


def _leave(request: Request) -> Response:
    sign_ins.sign_out(database(), request.cookies.get(cookie_name()))
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(cookie_name())
    return response


async def _by_provider(request: Request) -> Response:
    """The authorization code flow with PKCE. Its state rides in the signed session cookie that Streamlit keeps."""
    settings = database().home.settings.dashboard
    if settings.oidc is None:
        return _page("No identity provider is set up.")
    try:
        if not request.url.path.endswith("/back"):
            return await _provider().authorize_redirect(request, f"{settings.address}/sign-in/oidc/back")
        claims = (await _provider().authorize_access_token(request))["userinfo"]
    except Exception as error:  # the provider is down, or its answer does not verify
        log_fault(logger, "Signing in through the identity provider", error)
        return _page("The identity provider did not confirm who you are.")
    name = str(claims.get(settings.oidc.name_claim, ""))
    token = await run_in_threadpool(sign_ins.by_oidc, database(), name, claims["sub"])
    return _enter(token, "/") if token else _page("You have no account here. Ask an administrator for one.")


@cache
def _provider() -> Any:
    from authlib.integrations.starlette_client import OAuth

    oidc = database().home.settings.dashboard.oidc
    assert oidc
    return OAuth().register(
        "clinic",
        client_id=oidc.client_id,
        client_secret=oidc.client_secret.get_secret_value(),
        server_metadata_url=f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"scope": "openid profile email", "code_challenge_method": "S256"},
    )


def _enter(token: str, wanted: str) -> Response:
    response = RedirectResponse(wanted if re.fullmatch(r"/[a-z]*(\?[\w=&]*)?", wanted, re.ASCII) else "/", 303)
    is_tls = database().home.settings.dashboard.address.startswith("https")
    response.set_cookie(cookie_name(), token, httponly=True, samesite="lax", secure=is_tls)
    return response


def _page(complaint: str = "") -> Response:
    provider = "" if database().home.settings.dashboard.oidc else "hidden"
    page = Template(asset("sign-in.html")).substitute(complaint=escape(complaint), provider=provider)
    return HTMLResponse(page, 401 if complaint else 200)


ROUTES = [
    Route("/sign-in", _form),
    Route("/sign-in", _submit, methods=["POST"]),
    Route("/sign-in/oidc", _by_provider),
    Route("/sign-in/oidc/back", _by_provider),
    Route("/sign-out", _leave, methods=["POST"]),
]
