"""The Audit table.

A chain is a partition: its head at `seq` 0, and its records from 1. Each event also has a small marker, which keeps it
from being logged twice and carries the attributes that lists are ordered and filtered by.
"""

import json
from collections.abc import Iterable, Iterator, Sequence

from callgate.aws.dynamo import ConditionFailed, Contended, Item, Table, pause
from callgate.domain.audit import FILTERS, AuditEntry, ChainHead, link
from callgate.domain.jsontext import JsonObject, encode
from callgate.store.paging import merged
from callgate.store.records import FORMAT

_ATTEMPTS = 25


class AuditLog:
    def __init__(self, table: Table) -> None:
        self._table = table

    def append(self, entry: AuditEntry, chain: str) -> None:
        """Log an event, unless it is logged already."""
        for attempt in range(_ATTEMPTS):
            stored = self._table.get({"pk": f"chain/{chain}", "seq": 0})
            head = ChainHead.model_validate(stored) if stored else ChainHead(chain=chain)
            try:
                return self._extend(head, link(entry, head))
            except ConditionFailed as failure:
                if 0 in failure.found:
                    return None
            pause(attempt)
        raise Contended

    def _extend(self, head: ChainHead, record: JsonObject) -> None:
        partition, position = f"chain/{head.chain}", record["position"]
        marker = {
            "pk": f"event/{record['id']}",
            "seq": 0,
            "chain_key": head.chain,
            "position": f"{record['timestamp']}/{record['id']}",
            "record_seq": position,
            **{name: record[name] for name in FILTERS},
        }
        body = {"pk": partition, "seq": position, "body": encode(record).decode()}
        new_head = {"pk": partition, "seq": 0, "chain": head.chain, "position": str(position), "hash": record["hash"]}
        # Only one writer can create the record at this position, and so only one moves the head.
        writes = [self._table.put(item | {"format": FORMAT}, "attribute_not_exists(#pk)") for item in (marker, body)]
        writes.append(self._table.put(new_head | {"format": FORMAT}))
        if position == 1:
            entry = {"pk": "chains", "seq": int(record["hash"][:24], 16), "chain": head.chain, "format": FORMAT}
            writes.append(self._table.put(entry))
        self._table.commit(*writes)

    def chains(self) -> list[str]:
        return sorted(item["chain"] for item in self._table.query("#pk = :pk", pk="chains", page_size=1000))

    def markers(self, chains: Iterable[str], *, after: str | None, descending: bool, page_size: int) -> Iterator[Item]:
        """In the order of time. A marker's `position` is its event's timestamp, then its id."""
        return merged(self._table, "by_chain", chains, after=after, descending=descending, page_size=page_size)

    def marker(self, event_id: str) -> Item | None:
        return self._table.get({"pk": f"event/{event_id}", "seq": 0})

    def records(self, markers: Sequence[Item]) -> list[JsonObject]:
        places = [(f"chain/{marker['chain_key']}", marker["record_seq"]) for marker in markers]
        items = self._table.get_many([{"pk": partition, "seq": seq} for partition, seq in places])
        bodies = {(item["pk"], item["seq"]): item["body"] for item in items}
        return [json.loads(bodies[place]) for place in places]
