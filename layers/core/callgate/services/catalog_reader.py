"""Reading an upstream's tools into the catalog."""

from callgate.domain.catalog import Catalog
from callgate.domain.jsontext import encode
from callgate.domain.redaction import scrub
from callgate.services.backend import Backend
from callgate.services.endpoints import credentials_in, endpoint_of
from callgate.services.messages import ReadCatalog
from callgate.upstreams.mcp_pool import McpPool
from callgate.upstreams.outcomes import UpstreamFailure


def read_catalog(backend: Backend, pool: McpPool, request: ReadCatalog) -> None:
    snapshot, server = backend.snapshots.fresh(), request.server
    known = backend.tools.catalogs.of(server, backend.now())
    is_answered = known.config_version >= snapshot.version and known.updated_at > request.asked_at
    if server not in snapshot.config.mcp_servers or is_answered:
        return
    if known.config_version < snapshot.version:
        known = (
            backend.tools.catalogs.change(known, lambda latest: latest.replace(reading_since=backend.now())) or known
        )
    credentials: set[str] = set()
    try:
        endpoint = endpoint_of(backend, snapshot.config, server)
        credentials = credentials_in(endpoint)
        tools = pool.list_tools(endpoint)
    except UpstreamFailure as error:
        # The last list stays: a server that is down has not lost its tools.
        findings = {"error": scrub(error.failure.message, credentials)[:1000]}
        backend.log.warning("could not read the catalog", server_id=server, **findings)
    else:
        document = backend.blobs.store_document("catalog", encode(tools), unless=known.document)
        findings = {"error": None, "document": document, "tool_count": len(tools)}

    def record(catalog: Catalog) -> Catalog | None:
        if catalog.config_version > snapshot.version:
            return None
        return catalog.changed(backend.now(), config_version=snapshot.version, reading_since=None, **findings)

    backend.tools.catalogs.change(known, record)
