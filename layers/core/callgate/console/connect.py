"""The pages behind a link to connect an account."""

import re
import secrets
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import parse_qs

from jinja2 import Environment, PackageLoader, StrictUndefined

from callgate.api.errors import STATUS
from callgate.api.request import Request
from callgate.api.routing import ANYONE, Html, Reply, Routes
from callgate.domain.errors import Code, Refusal
from callgate.domain.visible import visible
from callgate.services import connect_flow
from callgate.services.connect_flow import Connected, GoTo
from callgate.upstreams.oauth import DeviceGrant, ProviderError

routes = Routes()

_COOKIE = "callgate_browser"
_NOTHING_ALLOWED = "default-src 'none'; base-uri 'none'; frame-ancestors 'none'"


@routes.get("/connect/links/{token}", ANYONE, {200: Html})
def landing_page(request: Request, token: str) -> Reply:
    """Says for whom and for which agent an account would be connected. It changes nothing."""

    def land() -> Reply:
        link, browser = connect_flow.look_at(request.backend, token), _browser(request) or secrets.token_urlsafe(24)
        settings = request.backend.snapshots.current().config.connectors.get(link.connector)
        page = _page("landing", link=link, scopes=settings.scopes if settings else (), browser=browser)
        # Lax: it is sent on the provider's redirect back, and not with another site's form.
        secure = "; Secure" if request.base_url.startswith("https") else ""
        page.headers["Set-Cookie"] = f"{_COOKIE}={browser}; Path=/connect; HttpOnly; SameSite=Lax{secure}"
        return page

    return _or_error_page(land)


@routes.post("/connect/links/{token}", ANYONE, {200: Html, 303: None})
def go_on(request: Request, token: str) -> Reply:
    """The landing page's form. It uses the link up, and leads to the provider."""

    def submit() -> Reply:
        browser = _browser(request)
        if not browser or parse_qs(request.raw_body.decode(errors="replace")).get("browser") != [browser]:
            raise Refusal(Code.FORBIDDEN, "Open the link itself, with cookies allowed, and go on from there.")
        return _shown(connect_flow.go_on(request.backend, token, browser))

    return _or_error_page(submit)


@routes.get("/connect/callback", ANYONE, {200: Html, 303: None})
def oauth_return(request: Request) -> Reply:
    """Where providers send the browser back to. Register this address with them."""
    path, query = request.event.path, request.event.query_string_parameters
    return _or_error_page(lambda: _shown(connect_flow.come_back(request.backend, path, query, _browser(request))))


@routes.get("/connect/callback/{connector}", ANYONE, {200: Html})
def discovered_oauth_return(request: Request, connector: str) -> Reply:
    """The same for a discovered provider, with which Callgate registers this address itself."""
    return oauth_return(request)


def _browser(request: Request) -> str:
    value = request.event.resolved_cookies_field.get(_COOKIE, "")
    return value if re.fullmatch(r"[\w-]{32}", value, re.ASCII) else ""


def _shown(step: GoTo | DeviceGrant | Connected) -> Reply:
    if isinstance(step, GoTo):
        return Reply(None, 303, {"Location": step.url, "Referrer-Policy": "no-referrer"})
    return _page("connected", link=step.link) if isinstance(step, Connected) else _page("device", grant=step)


def _or_error_page(serve: Callable[[], Reply]) -> Reply:
    try:
        return serve()
    except Refusal as refusal:
        return _page("problem", STATUS[refusal.failure.code], message=refusal.failure.message)
    except ProviderError as error:
        return _page("problem", 502, message=f"The provider could not be used: {error}. Nothing was connected.")


@cache
def _templates() -> Environment:
    # `visible`, because a name that hides or reverses part of itself could pass for another's.
    return Environment(
        loader=PackageLoader("callgate.console"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: visible(value) if isinstance(value, str) else value,
    )


def _page(name: str, status: int = 200, **values: Any) -> Reply:
    nonce = secrets.token_urlsafe(16)
    headers = {
        "Content-Security-Policy": f"{_NOTHING_ALLOWED}; style-src 'nonce-{nonce}'",
        "Referrer-Policy": "no-referrer",  # the address holds the link's secret
    }
    return Reply(Html(_templates().get_template(f"{name}.html").render(nonce=nonce, **values)), status, headers)
