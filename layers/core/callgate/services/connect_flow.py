"""A person's way from a link to a connected account."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from callgate.domain.config_channels import Oidc
from callgate.domain.config_connectors import Connector
from callgate.domain.config_types import Purpose
from callgate.domain.errors import Code, Refusal
from callgate.domain.jsontext import digest
from callgate.domain.limits import HOUR, SECOND
from callgate.domain.links import LINK_LIFETIME, Link, Stage, foreign_state, link_id
from callgate.domain.oauth import Client, Registration, Tokens
from callgate.domain.token_claims import identity_from
from callgate.services import accounts, authentication, catalog, connection_poller
from callgate.services.backend import Backend
from callgate.store.records import Outdated
from callgate.upstreams import oauth, oauth_discovery
from callgate.upstreams.oauth import DeviceGrant


@dataclass(frozen=True)
class GoTo:
    url: str


@dataclass(frozen=True)
class Connected:
    link: Link


def look_at(backend: Backend, token: str) -> Link:
    """Changes nothing, since chat programs fetch the links that they show."""
    if (link := backend.connections.links.get(link_id(token))) is None:
        raise Refusal(Code.NOT_FOUND, "This link is not known. Check that it is whole, or ask the agent for a new one.")
    link.check_unused(backend.now())
    accounts.check_may_connect(backend, link.owner)
    return link


def go_on(backend: Backend, token: str, browser: str) -> GoTo | DeviceGrant:
    link = look_at(backend, token)
    if link.owner.identity.source != "oidc":
        return _authorize(backend, link, browser)
    oidc = _oidc(backend)
    return _send_away(backend, link, "signing_in", _sign_in_client(backend, oidc), browser, oidc.scopes, {})


def come_back(backend: Backend, query: Mapping[str, str], browser: str) -> GoTo | DeviceGrant | Connected:
    state, links = query.get("state", ""), backend.connections.links
    if (link := links.get(f"link_{state.partition('.')[0][:64]}")) is None:
        raise foreign_state()
    link.check_return(digest(state, browser), backend.now())
    spent = _save(backend, link.spent(backend.now()))  # first, so that of two returns only one gets further
    if "error" in query or not query.get("code"):
        said = "You declined" if query.get("error") == "access_denied" else "The provider did not agree"
        raise Refusal(Code.FORBIDDEN, f"{said}, so nothing was connected. Ask the agent for a new link to try again.")
    is_sign_in = link.stage == "signing_in"
    client = (
        _sign_in_client(backend, _oidc(backend))
        if is_sign_in
        else accounts.client_of(backend, link.connector, link.registration)
    )
    if client.provider.issuer and query.get("iss", client.provider.issuer) != client.provider.issuer:
        raise Refusal(Code.FORBIDDEN, "The answer came from another provider than was asked, so nothing was connected.")
    verifier = backend.vault.unseal(link.sealed or "", Purpose.OAUTH_CLIENT, owner=link.id)
    answer = oauth.redeem_code(client, query["code"], verifier, link.return_url)
    if is_sign_in:
        _check_same_person(backend, link, str(answer.get("id_token")), nonce=digest(verifier))
        return _authorize(backend, spent, browser)
    accounts.connect(backend, link, oauth.parsed(Tokens, answer))
    return Connected(link)


def _authorize(backend: Backend, link: Link, browser: str) -> GoTo | DeviceGrant:
    if (settings := backend.snapshots.current().config.connectors.get(link.connector)) is None:
        raise Refusal(Code.NOT_FOUND, f"The connector {link.connector} has been removed.")
    link = link.replace(registration=_registration(backend, link) if settings.discover else None)
    client = accounts.client_of(backend, link.connector, link.registration)
    if settings.device_url:
        return _start_polling(backend, link, client, settings)
    scopes = settings.scopes or client.provider.scopes
    return _send_away(backend, link, "authorizing", client, browser, scopes, settings.authorize_params)


def _send_away(
    backend: Backend,
    link: Link,
    stage: Stage,
    client: Client,
    browser: str,
    scopes: tuple[str, ...],
    extra: Mapping[str, str],
) -> GoTo:
    state, verifier, now = (
        f"{link.id.removeprefix('link_')}.{secrets.token_urlsafe(24)}",
        secrets.token_urlsafe(48),
        backend.now(),
    )
    sealed = backend.vault.seal(verifier, Purpose.OAUTH_CLIENT, owner=link.id)
    _save(
        backend,
        link.changed(now, stage=stage, proof=digest(state, browser), sealed=sealed, expires_at=now + LINK_LIFETIME),
    )
    extra = {"nonce": digest(verifier)} if stage == "signing_in" else extra
    return GoTo(
        oauth.authorization_url(
            client, return_url=link.return_url, state=state, verifier=verifier, scopes=scopes, extra=extra
        )
    )


def _start_polling(backend: Backend, link: Link, client: Client, settings: Connector) -> DeviceGrant:
    grant, now = oauth.start_device_grant(client, settings.scopes, settings.authorize_params), backend.now()
    polling = link.changed(
        now,
        stage="polling",
        sealed=backend.vault.seal(grant.device_code, Purpose.OAUTH_CLIENT, owner=link.id),
        interval_secs=max(grant.interval, 1),
        expires_at=now + min(grant.expires_in * SECOND, HOUR),
    )
    polling = _save(backend, polling)
    with backend.sweeper_will_repeat("start polling"):
        connection_poller.schedule_device_poll(backend, polling)
    return grant


def _save(backend: Backend, link: Link) -> Link:
    try:
        return backend.connections.links.save(link)
    except Outdated:
        raise Refusal(Code.CONFLICT, "This link has been used. Ask the agent for a new one.") from None


def _registration(backend: Backend, link: Link) -> str:
    """The id of our client at a discovered provider. The first visitor has it registered."""
    snapshot, registrations = backend.snapshots.fresh(), backend.connections.registrations
    [server] = snapshot.config.servers_of(link.connector)
    known = snapshot.catalogs.get(server)
    if known is None or known.provider is None:
        catalog.ask_to_read(backend, [server])
        raise Refusal(
            Code.SERVER_UNREACHABLE, f"{(known and known.error) or 'Not ready yet.'} Try this link again shortly."
        )
    record_id, now = f"registration_{digest(known.provider.model_dump(mode='json'), link.return_url)}", backend.now()
    if registrations.get(record_id) is None:
        client = oauth_discovery.register(known.provider, link.return_url)
        sealed = client.model_copy(
            update={"secret": client.secret and backend.vault.seal(client.secret, Purpose.OAUTH_CLIENT)}
        )
        new = Registration(id=record_id, created_at=now, updated_at=now, client=sealed)
        registrations.change(new, lambda latest: None if latest.version else latest)  # unless another's came first
    return record_id


def _oidc(backend: Backend) -> Oidc:
    oidc = backend.snapshots.current().config.oidc
    if oidc is None or oidc.client_id is None:
        raise Refusal(
            Code.FORBIDDEN, "You must sign in to connect an account, and for that an admin must set oidc.clientId."
        )
    return oidc


def _sign_in_client(backend: Backend, oidc: Oidc) -> Client:
    secret = oidc.client_secret and backend.vault.reveal(oidc.client_secret, Purpose.OAUTH_CLIENT)
    return Client(provider=authentication.provider(oidc.issuer).for_sign_in(), id=oidc.client_id or "", secret=secret)


def _check_same_person(backend: Backend, link: Link, id_token: str, nonce: str) -> None:
    oidc = _oidc(backend)
    claims = authentication.provider(oidc.issuer).verify(id_token, oidc.client_id or "")
    person = identity_from(claims, oidc)
    if claims.get("nonce") != nonce or (person.name, person.tenant) != (link.owner.user, link.owner.tenant):
        raise Refusal(Code.FORBIDDEN, f"This link is for {link.owner.user}, but you signed in as {person.name}.")
