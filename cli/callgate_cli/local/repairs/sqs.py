"""SQS: no message lost to a race, and a long poll that waits without spinning."""

import threading
import time
from typing import Any

from moto.sqs.models import SQSBackend
from moto.sqs.responses import SQSResponse

from callgate_cli.local.repairs.patching import around

# Nothing announces that a delay or a visibility time-out has run out.
_RECHECK_SECS = 0.2

changed = threading.Condition()


def apply() -> None:
    around(SQSResponse, "call_action", _one_at_a_time)
    around(SQSBackend, "receive_message", _waiting_unlocked)
    for name in ("send_message", "delete_message", "change_message_visibility"):
        around(SQSBackend, name, _waking_receivers)


def _one_at_a_time(call_action: Any, handler: Any) -> Any:
    # moto deletes by building a new list, which drops whatever is sent meanwhile.
    with changed:
        return call_action(handler)


def _waking_receivers(change: Any, *arguments: Any, **options: Any) -> Any:
    with changed:
        changed.notify_all()
        return change(*arguments, **options)


def _waiting_unlocked(receive: Any, backend: Any, queue: str, count: int, wait_secs: int, *rest: Any) -> Any:
    give_up_at = time.monotonic() + wait_secs
    with changed:
        while not (messages := receive(backend, queue, count, 0, *rest)) and time.monotonic() < give_up_at:
            changed.wait(_RECHECK_SECS)
    return messages
