"""Passing committed events on to the queues."""

from collections.abc import Sequence

from callgate.aws.dynamo import Item, from_wire
from callgate.domain.audit import chain_for
from callgate.domain.record import Event, Record
from callgate.services.backend import Backend
from callgate.services.messages import LogEvents


def relay_change(backend: Backend, new_image: Item) -> None:
    """Pass on the events of one write, as a table's stream reports it."""
    item = from_wire(new_image)
    record = backend.records_of(item["id"]).parse(item)
    publish(backend, record, record.newest_events)


def publish(backend: Backend, record: Record, events: Sequence[Event]) -> None:
    if not events:
        return
    chain = chain_for(record.tenant, record.id, backend.snapshots.current().config.audit.chains)
    backend.audit_queue.send(LogEvents(record_id=record.id, through=events[-1].id, chain=chain), group=chain)
