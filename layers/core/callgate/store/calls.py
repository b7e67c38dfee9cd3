"""The ToolRequests table."""

from collections.abc import Iterable, Iterator

from callgate.aws.dynamo import Item
from callgate.domain.approval import ApprovalStatus
from callgate.domain.call import Call
from callgate.domain.identity import Caller
from callgate.domain.jsontext import digest
from callgate.domain.transitions import State
from callgate.store.paging import chunks, merged
from callgate.store.records import Records, shard_of, ttl

_STATE_SHARDS = 8


def _state_group(state: State) -> str:
    # One group for both, which saves two index writes on every call.
    return "active" if state in (State.QUEUED, State.RUNNING) else state


class Calls(Records[Call]):
    model = Call
    due_shards = 64

    def _attributes(self, call: Call) -> Item:
        return {
            "position": call.id,  # ids sort by time
            "session_key": call.origin.session_key,
            "state_key": f"{_state_group(call.state)}/{shard_of(call.id, _STATE_SHARDS)}",
            "approval_key": f"{call.approval.status}/{call.tenant}" if call.approval else None,
            "request_key": None if call.state.is_over else digest(call.origin.caller.key, call.origin.request_id),
            "ttl": ttl(call.kept_until),
        }

    def in_states(self, states: Iterable[State], after: str | None = None, page_size: int = 100) -> Iterator[Call]:
        """Newest first. Like every list here it comes from an index that may lag, so check the state of each call."""
        groups = {f"{_state_group(state)}/{shard}" for state in states for shard in range(_STATE_SHARDS)}
        return self._listed("by_state", sorted(groups), after, page_size, descending=True)

    def with_approval(
        self, tenant: str, statuses: Iterable[ApprovalStatus], after: str | None, page_size: int
    ) -> Iterator[Call]:
        """Newest first."""
        partitions = [f"{status}/{tenant}" for status in statuses]
        return self._listed("by_approval", partitions, after, page_size, descending=True)

    def unfinished(self, caller: Caller, request_id: str) -> Iterator[Call]:
        return self._listed("by_request", [digest(caller.key, request_id)], None, 100, descending=False)

    def _listed(
        self, index: str, partitions: list[str], after: str | None, page_size: int, *, descending: bool
    ) -> Iterator[Call]:
        entries = merged(self._table, index, partitions, after=after, descending=descending, page_size=page_size)
        previous = None
        for record_ids in chunks((entry["id"] for entry in entries), page_size):
            found = self.get_many(record_ids)
            for record_id in record_ids:
                # A call that is moving between two partitions can show in both.
                if record_id in found and record_id != previous:
                    yield found[record_id]
                previous = record_id
