"""A caller's own calls, batches and waits: reading one, and waiting for it to end."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from callgate.aws.clients import AWS_ERRORS
from callgate.domain.batch import Batch
from callgate.domain.call import Call
from callgate.domain.connection_waits import Wait
from callgate.domain.errors import Code, Refusal
from callgate.domain.identity import Caller
from callgate.domain.limits import SECOND
from callgate.services.backend import Backend
from callgate.store.records import Records

H = TypeVar("H", Call, Batch, Wait)

_SHORTEST_PAUSE = 20
_LONGEST_PAUSE = SECOND // 2


def find_own(backend: Backend, records: Records[H], caller: Caller, record_id: str) -> H | None:
    """Another's is like none at all. So is one that is past its time, which may linger in its table for days."""
    found = records.get(record_id) if record_id.startswith(f"{records.model.__name__.lower()}_") else None
    return found if found and found.origin.caller.key == caller.key and found.exists(backend.now()) else None


def own(backend: Backend, records: Records[H], caller: Caller, record_id: str) -> H:
    if (found := find_own(backend, records, caller, record_id)) is None:
        raise Refusal(Code.NOT_FOUND, f"There is no such {records.model.__name__.lower()}.")
    return found


def wait_for_end(backend: Backend, record: H, until: int, or_else: Callable[[H], bool] = lambda _: False) -> H:
    """The record as it is when it ends, when `or_else` holds, or at `until`."""
    started = backend.now()
    is_new_call = isinstance(record, Call) and record.version == 1 and not record.has_waited
    shortest = backend.paces.usual(record.target.id) if isinstance(record, Call) and is_new_call else 0
    while not record.is_over and not or_else(record) and (now := backend.now()) < until:
        # Each pause is a share of the time waited, which bounds both the added delay and the number of reads.
        time.sleep(min(max((now - started) // 4, _SHORTEST_PAUSE, shortest), _LONGEST_PAUSE, until - now) / SECOND)
        shortest = 0
        with suppress(*AWS_ERRORS):  # the work goes on whether or not we can see it
            record = backend.records_of(record.id).get(record.id) or record
    if is_new_call and isinstance(record, Call) and record.ended_at and record.claims:
        backend.paces.note(record.target.id, record.ended_at - record.created_at)
    return record
