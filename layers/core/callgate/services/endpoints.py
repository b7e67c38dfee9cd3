"""Getting a session with an upstream, with its configured credentials or a user's own. Only the executor may."""

import re
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

from callgate.aws.vault import SecretUnavailable
from callgate.domain.accounts import connection_required
from callgate.domain.breaker import Health
from callgate.domain.config import Config
from callgate.domain.config_types import Purpose, header_value, http_url
from callgate.domain.errors import Code, Refusal
from callgate.domain.identity import Caller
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
            headers["Authorization"] = f"Bearer {access.token}"
        parts = urlsplit(url)
        named = [*headers.items(), *parse_qsl(parts.query), ("password", parts.password or ""), ("", parts.path)]
        for name, value in named:
            words = {
                word for word in re.split(r"[ /]" if not name else " ", value) if len(word) >= _SHORTEST_CREDENTIAL
            }
            self.credentials |= words
            self.keys |= words if _SOUNDS_SECRET.search(name) else set()
        return Endpoint(self._name, url, headers, account=access.account.id if access else None)

    def connect(self, user: Caller | None) -> McpSession:
        """`user` matters only for a server with a connector."""
        connector = self._config.mcp_servers[self._name].connector
        if connector is None or user is None:
            return self._pool.connect(self.endpoint())
        refused = None
        for _ in range(2):  # a token that is turned down may only have expired early
            self._access = access_tokens.access_of(self._backend, user, connector, refused=refused)
            try:
                return self._pool.connect(self.endpoint())
            except UpstreamFailure as error:
                if not error.is_unauthorized:
                    raise
                refused = self._access.grant
        if self._access:
            access_tokens.give_up(self._backend, self._access.account, self._access.grant)
        raise connection_required(connector)

    def grant_is_gone(self) -> bool:
        """After a 401 to the call itself. If the grant still holds, this leaves a fresh token for the next call."""
        if access := self._access:
            with suppress(UpstreamFailure):
                try:
                    access_tokens.access_of(
                        self._backend, access.account.owner, access.account.connector, refused=access.grant
                    )
                except Refusal as refusal:
                    return refusal.failure.code is Code.CONNECTION_REQUIRED
        return False
