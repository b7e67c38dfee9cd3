"""A caller's own calls: reading one, and waiting for it to end."""

import time
from contextlib import suppress

from callgate.aws.clients import AWS_ERRORS
from callgate.domain.call import Call
from callgate.domain.errors import Code, Refusal
from callgate.domain.identity import Caller
from callgate.domain.limits import SECOND
from callgate.services.backend import Backend

_SHORTEST_PAUSE = 20
_LONGEST_PAUSE = SECOND // 2


def own_call(backend: Backend, caller: Caller, call_id: str) -> Call:
    call = backend.calls.get(call_id)
    # Another's call is answered like none at all. One that is past its time may linger in the table for days.
    if call is None or call.origin.caller.key != caller.key or backend.now() >= (call.kept_until or float("inf")):
        raise Refusal(Code.NOT_FOUND, "There is no such call.")
    return call


def wait_for_end(backend: Backend, call: Call, until: int) -> Call:
    """The call as it is when it ends, or at `until`."""
    started = backend.now()
    while not call.state.is_over and (now := backend.now()) < until:
        # Each pause is a share of the time waited, which bounds both the added delay and the number of reads.
        time.sleep(min(max((now - started) // 4, _SHORTEST_PAUSE), _LONGEST_PAUSE, until - now) / SECOND)
        with suppress(*AWS_ERRORS):  # the call goes on whether or not we can see it
            call = backend.calls.get(call.id) or call
    return call
