"""For callers that send no idempotency key: asking the same again joins the work, until its result is handed over.

Only work that waits or is slow can be joined. Two equal quick calls, even side by side, are two calls.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from callgate.aws.clients import AWS_ERRORS
from callgate.domain.batch import Batch
from callgate.domain.call import Call, Origin
from callgate.domain.connection_waits import Wait
from callgate.domain.jsontext import digest
from callgate.domain.limits import DAY, SECOND
from callgate.services import waiting
from callgate.services.backend import Backend
from callgate.store.records import Records

H = TypeVar("H", Call, Batch, Wait)
T = TypeVar("T")

_SLOW_AFTER = 2 * SECOND  # no client gives up sooner


class Question(Generic[H]):
    """`is_kept_for` is how long a result that nobody has fetched is still an answer to it."""

    def __init__(
        self, backend: Backend, origin: Origin, records: Records[H], *asked: Any, is_kept_for: int = DAY
    ) -> None:
        self._backend = backend
        self._records: Records[H] = records
        self._caller = origin.caller
        self._id = digest(origin.session_key, records.model.__name__, *asked)
        self._is_kept_for = is_kept_for

    def answer(
        self,
        start: Callable[[], H],
        until: int,
        tell: Callable[[H], T],
        or_else: Callable[[H], bool] = lambda _: False,
    ) -> T:
        backend = self._backend
        if (work := self._under_way()) is None:
            work = start()
            if work.version and not (isinstance(work, Call) and work.has_waited):
                work = waiting.wait_for_end(backend, work, min(until, backend.now() + _SLOW_AFTER))
            if work.is_over or not work.version:
                return tell(work)
            # Without this note the work goes on all the same, and the caller must still hear its id.
            with suppress(*AWS_ERRORS):
                backend.unanswered.note(self._id, work.id, backend.now())
        return hand_over(backend, waiting.wait_for_end(backend, work, until, or_else), tell)

    def _under_way(self) -> H | None:
        backend = self._backend
        work_id = backend.unanswered.work_for(self._id)
        work = waiting.find_own(backend, self._records, self._caller, work_id) if work_id else None
        return None if work is None or (work.is_over and backend.now() > work.updated_at + self._is_kept_for) else work


def hand_over(backend: Backend, work: H, tell: Callable[[H], T]) -> T:
    """Marked only once the answer is made: if that fails, the next try must find the result and not run anew."""
    try:
        told = tell(work)
    except AWS_ERRORS:
        raise
    except Exception:  # an upstream's own error is an answer too
        _mark(backend, work)
        raise
    _mark(backend, work)
    return told


def _mark(backend: Backend, work: Call | Batch | Wait) -> None:
    if work.is_over:
        with suppress(*AWS_ERRORS):
            backend.unanswered.mark_answered(work.id, backend.now())
