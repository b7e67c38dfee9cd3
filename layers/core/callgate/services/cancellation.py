"""Cancelling calls."""

from callgate.domain import steps
from callgate.domain.call import Call
from callgate.domain.identity import Caller
from callgate.services import lifecycle
from callgate.services.backend import Backend


def cancel(backend: Backend, call: Call, by: str) -> bool:
    """False if the call was over already. To cancel a running call a second time changes nothing, and is True."""
    is_over = call.state.is_over

    def step(latest: Call) -> Call | None:
        nonlocal is_over
        is_over = latest.state.is_over
        return steps.cancel(latest, by, backend.now())

    lifecycle.commit(backend, call, step)
    return not is_over


def cancel_own(backend: Backend, caller: Caller, call_or_request_id: str) -> list[Call]:
    """Cancel the caller's call with this id, or else all their unfinished calls with this request id."""
    call = backend.calls.get(call_or_request_id)
    if call and call.origin.caller.key == caller.key:
        candidates = [call]
    else:
        candidates = list(backend.calls.unfinished(caller, call_or_request_id))
    return [each for each in candidates if cancel(backend, each, caller.principal)]
