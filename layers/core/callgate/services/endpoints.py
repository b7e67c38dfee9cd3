"""Where an upstream is and how to be let in. Only the executor may decrypt this."""

from urllib.parse import parse_qsl, urlsplit

from callgate.aws.vault import SecretUnavailable
from callgate.domain.breaker import Health
from callgate.domain.config import Config
from callgate.domain.config_types import Purpose, header_value, http_url
from callgate.services.backend import Backend
from callgate.upstreams.mcp_session import Endpoint
from callgate.upstreams.outcomes import unreachable

_SHORTEST_CREDENTIAL = 8


def endpoint_of(backend: Backend, config: Config, name: str) -> Endpoint:
    server, reveal = config.mcp_servers[name], backend.vault.reveal
    try:
        headers = {header: header_value(reveal(sealed, Purpose.UPSTREAM)) for header, sealed in server.headers.items()}
        return Endpoint(name, http_url(reveal(server.url, Purpose.UPSTREAM)), headers)
    except SecretUnavailable as error:
        raise unreachable(name, str(error), Health.UNTOLD) from None
    except ValueError as error:
        raise unreachable(name, f"a secret in its url or headers {error}", Health.UNTOLD) from None


def credentials_in(endpoint: Endpoint) -> set[str]:
    """Texts that an upstream's error might quote back at us."""
    url = urlsplit(endpoint.url)
    words = {word for value in endpoint.headers.values() for word in value.split()}
    words |= {url.password or "", *url.path.split("/"), *(value for _, value in parse_qsl(url.query))}
    return {word for word in words if len(word) >= _SHORTEST_CREDENTIAL}
