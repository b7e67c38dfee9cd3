"""Creating a call or a batch at most once for each idempotency key."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar, cast

from callgate.aws.dynamo import Contended, pause
from callgate.domain.batch import Batch
from callgate.domain.call import Call
from callgate.domain.errors import Refusal
from callgate.domain.idempotency import HeldKey, Key, is_repeat
from callgate.services.backend import Backend
from callgate.store.records import Outdated

H = TypeVar("H", Call, Batch)

_ATTEMPTS = 12


class Admitted(NamedTuple, Generic[H]):
    record: H
    is_repeat: bool


def create_once(backend: Backend, key: Key | None, create: Callable[[HeldKey | None], H]) -> Admitted[H]:
    """`create` is given the key as it was found free, and must take it in the transaction that stores its record."""
    for attempt in range(_ATTEMPTS):
        held = backend.keys.get(key) if key else None
        try:
            if key and held and (earlier := repeated(backend, key, held)):
                return Admitted(cast(H, earlier), is_repeat=True)  # the same fingerprint means the same kind
            return Admitted(create(held), is_repeat=False)
        except Outdated:
            pause(attempt)
        except Refusal:
            # This request's own twin may have just used up the budget or taken the staged row. Then it is to be joined.
            if not key or backend.keys.get(key) == held:
                raise
    raise Contended


def repeated(backend: Backend, key: Key, held: HeldKey) -> Call | Batch | None:
    holder: Call | Batch | None = backend.records_of(held.holder).get(held.holder)
    if holder is not None:
        return holder if is_repeat(key, held, holder, backend.now()) else None
    if not held.has_outlived_its_call(backend.now()):
        raise Outdated(None)
    return None
