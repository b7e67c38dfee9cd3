"""Reading the audit log."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from callgate.domain.audit import tenant_of
from callgate.domain.errors import Code, Refusal
from callgate.domain.identity import Identity, Role
from callgate.domain.jsontext import JsonObject
from callgate.services.backend import Backend
from callgate.store.paging import chunks


@dataclass(frozen=True)
class Search:
    filters: dict[str, str]
    start_time: str | None
    end_time: str | None
    descending: bool


def _may_read(reader: Identity, chain: str) -> bool:
    return Role.ADMIN in reader.roles or tenant_of(chain) == reader.tenant


def events(
    backend: Backend, reader: Identity, search: Search, after: str | None, page_size: int
) -> Iterator[tuple[str, JsonObject | None]]:
    """The position of each event in the span of time, with the event if it passes the filters."""
    # A position is a timestamp and then an id, so these enclose every event of both ends' milliseconds.
    earliest, latest = search.start_time or "0", (search.end_time or "9") + "~"
    start = min(after or latest, latest) if search.descending else max(after or earliest, earliest)
    chains = [chain for chain in backend.audit.chains() if _may_read(reader, chain)]
    markers = backend.audit.markers(chains, after=start, descending=search.descending, page_size=page_size)
    for chunk in chunks(takewhile(lambda marker: earliest <= marker["position"] <= latest, markers), page_size):
        wanted = [marker for marker in chunk if search.filters.items() <= marker.items()]
        found = dict(zip([marker["position"] for marker in wanted], backend.audit.records(wanted), strict=True))
        yield from ((marker["position"], found.get(marker["position"])) for marker in chunk)


def event(backend: Backend, reader: Identity, event_id: str) -> JsonObject:
    marker = backend.audit.marker(event_id)
    if marker is None or not _may_read(reader, marker["chain_key"]):
        raise Refusal(Code.NOT_FOUND, "There is no such event.")
    return backend.audit.records([marker])[0]
