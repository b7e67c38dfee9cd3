"""A call, as its caller sees it. All of it comes from the stored call, so every repeat gets the same answer."""

from typing import Literal

from pydantic import BaseModel

from callgate.api.errors import STATUS, Edit, Envelope, Error, Retry, headers_for
from callgate.api.routing import OMITTED, Reply
from callgate.domain.call import Call, Outcome
from callgate.domain.limits import MAX_INLINE_RESULT_BYTES
from callgate.domain.transitions import State
from callgate.services import payloads
from callgate.services.backend import Backend

PendingStatus = Literal["pending_approval", "queued", "running"]

_PENDING: dict[State, tuple[PendingStatus, str]] = {
    State.AWAITING_APPROVAL: (
        "pending_approval",
        "The call is waiting for approval, and runs by itself once approved.",
    ),
    State.QUEUED: ("queued", "The call is queued, and runs by itself."),
    State.RUNNING: ("running", "The call is running."),
}


class Pending(BaseModel):
    """The answer for a call that is not over."""

    ok: Literal[True] = True
    status: PendingStatus
    call_id: str
    approval_id: str | None = OMITTED
    capability_id: str
    message: str
    request_id: str
    trace_id: str


def answer(backend: Backend, call: Call, *, is_repeat: bool = False) -> Reply:
    headers = {"Idempotent-Replayed": "true"} if is_repeat else {}
    if call.outcome is None:
        return Reply(_pending(call), 202, {**headers, "Location": f"/v1/calls/{call.id}"})
    status = STATUS[call.failure.code] if call.failure else 200
    return Reply(_envelope(backend, call, call.outcome), status, headers | headers_for(call.failure, backend.now()))


def _pending(call: Call) -> Pending:
    status, message = _PENDING[call.state]
    return Pending(
        status=status,
        call_id=call.id,
        approval_id=call.approval_id,
        capability_id=call.target.public_id,
        message=f"{message} Do not send it again: GET /v1/calls/{call.id} gives its result.",
        request_id=call.origin.request_id,
        trace_id=call.origin.trace_id,
    )


def error_of(call: Call) -> Error | None:
    if call.failure is None:
        return None
    return Error.of(call.failure, keyed=call.key_lifetime is not None, idempotent_tool=call.idempotent_tool)


def _envelope(backend: Backend, call: Call, outcome: Outcome) -> Envelope:
    edit, room = None, MAX_INLINE_RESULT_BYTES
    if call.approval and call.approval.editor:
        edit = Edit(operator=call.approval.editor, modified_args=payloads.load(backend, call.arguments.payload))
        room -= call.arguments.payload.size
    result = outcome.result
    link = backend.blobs.link(result.blob) if result and result.blob and result.size > room else None
    return Envelope(
        ok=outcome.failure is None,
        call_id=call.id,
        request_id=call.origin.request_id,
        trace_id=call.origin.trace_id,
        context=call.origin.context.model_dump(exclude_none=True),
        state=call.state,
        data=payloads.load(backend, result) if result and not link else None,
        data_url=link,
        error=error_of(call),
        retry=Retry.of(outcome.reach, keyed=call.key_lifetime is not None),
        approval=edit,
    )
