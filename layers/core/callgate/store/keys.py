"""The Idempotency table. A key is only ever written in the transaction that creates its call or batch."""

from callgate.aws.dynamo import Table, Write
from callgate.domain.idempotency import HeldKey, Key
from callgate.domain.limits import MAX_BATCH_AGE
from callgate.store.records import FORMAT, ttl


class Keys:
    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, key: Key) -> HeldKey | None:
        item = self._table.get({"id": key.id})
        return HeldKey.model_validate(item) if item else None

    def take(self, key: Key, holder: str, previous: HeldKey | None, *, now: int, lifetime: int) -> Write:
        # Whether a key still binds is read off its call. This expiry is housekeeping, and never comes earlier.
        expiry = ttl(now + MAX_BATCH_AGE + lifetime)
        item = {**key.model_dump(), "holder": holder, "taken_at": now, "format": FORMAT, "ttl": expiry}
        if previous is None:
            return self._table.put(item, "attribute_not_exists(#id)")
        if rounds := previous.rounds_before(key):
            item["earlier_rounds"] = rounds
        return self._table.put(item, "#holder = :holder", holder=previous.holder)
