"""Getting a session with an upstream, with its configured credentials or a user's own. Only the executor may."""

import re
from urllib.parse import parse_qsl, urlsplit

from callgate.aws.vault import SecretUnavailable
from callgate.domain.accounts import connection_required
from callgate.domain.breaker import Health
from callgate.domain.config import Config
from callgate.domain.config_types import Purpose, header_value, http_url
from callgate.domain.identity import Caller
from callgate.domain.oauth import covers
from callgate.services import access_tokens
from callgate.services.access_tokens import Access
from callgate.services.backend import Backend
from callgate.upstreams.mcp_pool import McpPool
from callgate.upstreams.mcp_session import Endpoint, McpSession
from callgate.upstreams.outcomes import UpstreamFailure, unreachable

_SHORTEST_CREDENTIAL = 8
_SOUNDS_SECRET = re.compile("auth|cookie|credential|key|password|secret|signature|token", re.IGNORECASE)


class Dialer:
    def __init__(self, backend: Backend, pool: McpPool, config: Config, server: str) -> None:
        self._backend = backend
        self._pool = pool
        self._name = server
        self._config = config
        self._access: Access | None = None
        # What an upstream might quote back at us. Errors are cleared of all of it, and results only of what is surely
        # secret, since a header may also hold, say, the name of a workspace.
        self.credentials: set[str] = set()
        self.keys: set[str] = set()

    def endpoint(self) -> Endpoint:
        server, reveal, access = self._config.mcp_servers[self._name], self._backend.vault.reveal, self._access
        try:
            url = http_url(reveal(server.url, Purpose.UPSTREAM))
            headers = {name: header_value(reveal(sealed, Purpose.UPSTREAM)) for name, sealed in server.headers.items()}
        except SecretUnavailable as error:
            raise unreachable(self._name, str(error), Health.UNTOLD) from None
        except ValueError as error:
            raise unreachable(self._name, f"a secret in its url or headers {error}", Health.UNTOLD) from None
        if access:
            self._check_is_for(access, url)
            headers["Authorization"] = f"Bearer {access.token}"
        self._note_credentials(url, headers)
        return Endpoint(self._name, url, headers, account=access.account.id if access else None)

    def _check_is_for(self, access: Access, url: str) -> None:
        if "@" in urlsplit(url).netloc:  # the HTTP client would send that in place of the user's token
            raise unreachable(self._name, "a server with a connector cannot have a user name in its url", Health.UNTOLD)
        if (resource := access.account.issuer.resource) and not covers(resource, url):
            access_tokens.give_up(self._backend, access.account, access.grant)
            raise connection_required(access.account.connector)

    def _note_credentials(self, url: str, headers: dict[str, str]) -> None:
        parts = urlsplit(url)
        named = [*headers.items(), *parse_qsl(parts.query), ("password", parts.password or "")]
        for name, value in [*named, ("path", parts.path.replace("/", " "))]:
            words = {word for word in value.split() if len(word) >= _SHORTEST_CREDENTIAL}
            self.credentials |= words
            self.keys |= words if _SOUNDS_SECRET.search(name) else set()

    def connect(self, user: Caller | None, *, is_for_a_call: bool = True) -> McpSession:
        """`user` matters only for a server with a connector."""
        connector = self._config.mcp_servers[self._name].connector
        if connector is None or user is None:
            return self._pool.connect(self.endpoint())
        self._access = access_tokens.access_of(self._backend, user, connector)
        try:
            return self._pool.connect(self.endpoint())
        except UpstreamFailure as error:
            # In the background, a server that turns everyone down would use up one user's account after another.
            if not (error.is_unauthorized and is_for_a_call):
                raise
        # The token may only have expired early. If a new one is turned down too, the fault is the server's.
        self._access = access_tokens.access_of(self._backend, user, connector, refused=self._access.grant)
        return self._pool.connect(self.endpoint())

    def grant_is_gone(self) -> bool:
        return self._access is not None and access_tokens.provider_says_gone(self._backend, self._access)
