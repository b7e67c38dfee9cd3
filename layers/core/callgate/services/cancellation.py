"""Cancelling calls and batches."""

from callgate.domain import steps
from callgate.domain.batch import Batch
from callgate.domain.call import Call
from callgate.domain.identity import Caller
from callgate.services import lifecycle
from callgate.services.backend import Backend
from callgate.services.waiting import find_own


def cancel(backend: Backend, call: Call, by: str) -> bool:
    """False if the call was over already. To cancel a running call a second time changes nothing, and is True."""
    is_over = call.is_over

    def step(latest: Call) -> Call | None:
        nonlocal is_over
        is_over = latest.is_over
        return steps.cancel(latest, by, backend.now())

    lifecycle.commit(backend, call, step)
    return not is_over


def _cancel_batch(backend: Backend, batch: Batch, by: str) -> bool:
    """No step starts after this write. The batch stays `cancelling` until its live step is settled."""
    batches = backend.staging.batches
    batch = batches.change(batch, lambda latest: latest.cancel(by, backend.now())) or batches.get(batch.id) or batch
    if batch.is_over:
        return False
    # Here and not by the message, so that a step cannot be approved once the caller has been told that it is cancelled.
    if batch.call_ids and (live := backend.calls.get(batch.call_ids[-1])) and live.batch_id == batch.id:
        cancel(backend, live, by)
    lifecycle.wake_batch(backend, batch.id, batch.origin.caller.tenant)
    return True


def cancel_own(backend: Backend, caller: Caller, operation_id: str) -> list[Call | Batch]:
    """Cancel the caller's call or batch with this id, or else all their unfinished ones with this request id."""
    batches, calls = backend.staging.batches, backend.calls
    named: Call | Batch | None = find_own(backend, calls, caller, operation_id) or find_own(
        backend, batches, caller, operation_id
    )
    # Batches first, or one might take its next step in answer to the cancel of its last.
    found: list[Call | Batch] = (
        [named] if named else [*batches.unfinished(caller, operation_id), *calls.unfinished(caller, operation_id)]
    )
    by = caller.principal
    return [it for it in found if (cancel(backend, it, by) if isinstance(it, Call) else _cancel_batch(backend, it, by))]
