"""Reading an upstream's tools into the catalog, and its OAuth metadata if its connector is to be discovered."""

from callgate.domain.catalog import Catalog
from callgate.domain.config import Config, Server
from callgate.domain.errors import Code, Refusal
from callgate.domain.identity import Caller
from callgate.domain.jsontext import JsonObject, encode
from callgate.domain.redaction import scrub
from callgate.services.backend import Backend
from callgate.services.endpoints import Dialer
from callgate.services.messages import ReadCatalog
from callgate.services.snapshot import Snapshot
from callgate.upstreams.mcp_pool import McpPool
from callgate.upstreams.oauth import ProviderError
from callgate.upstreams.oauth_discovery import discover
from callgate.upstreams.outcomes import UpstreamFailure


def read_catalog(backend: Backend, pool: McpPool, request: ReadCatalog) -> None:
    snapshot, catalogs = backend.snapshots.fresh(), backend.tools.catalogs
    known = catalogs.of(request.server, backend.now())
    is_current = known.config_version >= snapshot.version
    is_answered = is_current and known.error is None and known.updated_at > request.asked_at
    if request.server not in snapshot.config.mcp_servers or is_answered:
        return
    if not is_current:
        known = catalogs.change(known, lambda latest: latest.replace(reading_since=backend.now())) or known
    findings = _ask(backend, pool, snapshot, known)

    def record(catalog: Catalog) -> Catalog | None:
        if catalog.config_version > snapshot.version:
            return None
        return catalog.changed(backend.now(), config_version=snapshot.version, reading_since=None, **findings)

    catalogs.change(known, record)


def _ask(backend: Backend, pool: McpPool, snapshot: Snapshot, known: Catalog) -> JsonObject:
    """What is not found out stays as it was: a server that is down has not lost its tools."""
    config, findings = snapshot.config, JsonObject()
    server, dialer = config.mcp_servers[known.server], Dialer(backend, pool, config, known.server)
    try:
        if server.connector and config.connectors[server.connector].discover:
            findings["provider"] = discover(dialer.endpoint().url)
        tools = pool.list_tools(dialer.connect(_catalog_user(backend, config, server), is_for_a_call=False))
    except ProviderError as error:
        return {"error": f"Could not discover how to connect to {known.server}: {error}."}
    except (UpstreamFailure, Refusal) as error:
        message = scrub(error.failure.message, dialer.credentials)[:1000]
        if isinstance(error, UpstreamFailure):
            backend.log.warning("could not read the catalog", server_id=known.server, error=message)
        return findings | {"error": message}
    document = backend.blobs.store_document("catalog", encode(tools), unless=known.document)
    return findings | {"error": None, "document": document, "tool_count": len(tools)}


def _catalog_user(backend: Backend, config: Config, server: Server) -> Caller | None:
    if server.connector is None:
        return None
    accounts = backend.connections.accounts
    if server.catalog_user:
        # Any host can claim to act for a user of that name, so one who signed in themselves comes first.
        found = iter(sorted(accounts.of_user(server.catalog_user), key=lambda each: each.owner.identity.acts_for_users))
    else:
        found = accounts.of_connectors([server.connector], page_size=10)
    for account in found:
        if account.is_usable(config) and account.connector == server.connector and server.serves(account.tenant):
            return account.owner
    message = (
        f"The tools of this server are not known until {server.catalog_user or 'someone'} connects {server.connector}."
    )
    raise Refusal(Code.SERVER_UNREACHABLE, message)
