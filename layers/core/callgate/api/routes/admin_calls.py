"""The admin's view of calls."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from callgate.api.answers import error_of
from callgate.api.errors import Error
from callgate.api.paging import PageQuery, page
from callgate.api.request import Request
from callgate.api.routing import OMITTED, Input, Reply, Routes
from callgate.domain.approval import MAX_REASON_LENGTH
from callgate.domain.call import Call, Label
from callgate.domain.errors import Reach
from callgate.domain.identity import Role
from callgate.domain.record import timestamp
from callgate.domain.transitions import State
from callgate.services import on_call
from callgate.services.payloads import Sanitized

routes = Routes()


class CallsQuery(PageQuery):
    state: State | None = None
    principal: Label | None = None
    user: Label | None = None
    tenant: Label | None = None

    def matches(self, call: Call) -> bool:
        caller = call.origin.caller
        pairs = [(self.state, call.state), (self.principal, caller.principal), (self.user, caller.user)]
        return all(wanted in (None, actual) for wanted, actual in [*pairs, (self.tenant, caller.tenant)])


class Finding(Input):
    outcome: Literal["succeeded", "failed", "not_started"]
    note: Annotated[str, Field(min_length=1, max_length=MAX_REASON_LENGTH)]


class CallSummary(BaseModel):
    call_id: str
    state: State
    capability_id: str
    server_id: str | None
    tenant: str
    principal: str
    user: str
    request_id: str
    trace_id: str
    session_id: str
    approval_id: str | None
    sanitized_args: dict[str, Any]
    error: Error | None
    upstream_execution_state: Reach | None
    created_at: str
    updated_at: str


class Calls(BaseModel):
    ok: Literal[True] = True
    calls: list[CallSummary]
    next_cursor: str | None = OMITTED


class OneCall(BaseModel):
    ok: Literal[True] = True
    call: CallSummary


def _summary(request: Request, call: Call) -> CallSummary:
    sanitized, error = Sanitized(request.backend, call), error_of(call)
    return CallSummary(
        call_id=call.id,
        state=call.state,
        capability_id=call.target.public_id,
        server_id=call.target.server,
        tenant=call.tenant,
        principal=call.origin.caller.principal,
        user=call.origin.caller.user,
        request_id=call.origin.request_id,
        trace_id=call.origin.trace_id,
        session_id=call.origin.session_id,
        approval_id=call.approval_id,
        sanitized_args=sanitized.args,
        error=error.model_copy(update={"message": sanitized.text(error.message)}) if error else None,
        upstream_execution_state=call.outcome.reach if call.outcome else None,
        created_at=timestamp(call.created_at),
        updated_at=timestamp(call.updated_at),
    )


@routes.get("/v1/calls", Role.ADMIN, {200: Calls})
def list_calls(request: Request, query: CallsQuery) -> Reply:
    """Calls of all tenants, newest first."""
    states = [query.state] if query.state else [state for state in State if state is not State.NEW]
    calls = request.backend.calls.in_states(states, query.after, query.fetch_size)
    entries = ((call.id, _summary(request, call) if query.matches(call) else None) for call in calls)
    items, cursor = page(request, entries, query.limit)
    return Reply(Calls(calls=items, next_cursor=cursor))


@routes.post("/v1/calls/{call_id}/resolve", Role.ADMIN, {200: OneCall})
def resolve(request: Request, call_id: str, body: Finding) -> Reply:
    """Settle an `unknown` call with what was found at its upstream. Only `not_started` frees its key."""
    call = on_call.resolve(request.backend, request.identity, call_id, body.outcome, body.note)
    return Reply(OneCall(call=_summary(request, call)))
