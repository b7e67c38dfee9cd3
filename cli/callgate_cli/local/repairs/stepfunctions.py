"""Step Functions: a task token takes one answer, and none once its task is over."""

import threading
from functools import cache
from typing import Any

from moto.stepfunctions import exceptions
from moto.stepfunctions.parser.asl.component.state.exec.state_task.service import state_task_service_sqs
from moto.stepfunctions.parser.asl.eval.callback import callback
from moto.stepfunctions.parser.asl.eval.environment import Environment
from moto.stepfunctions.parser.models import StepFunctionsParserBackend

from callgate_cli.local.repairs.patching import around

_lock = threading.Lock()
_open: dict[str, Any] = {}
_closed: set[str] = set()


class TaskTimedOut(exceptions.StepFunctionsException):  # type: ignore[misc]
    __module__ = exceptions.__name__  # from which moto tells the service
    code = "TaskTimedOut"


def apply() -> None:
    around(callback.CallbackPoolManager, "add", _opening_token)
    around(Environment, "close_frame", _closing_token)
    StepFunctionsParserBackend.send_task_success = _send_task_success
    around(state_task_service_sqs, "boto_client_for", _reusing_client)


def _opening_token(add: Any, pool: Any, token: str) -> Any:
    with _lock:
        _open[token] = add(pool, token)
        return _open[token]


def _closing_token(close_frame: Any, environment: Any, frame: Any) -> None:
    if token := (frame.states.context_object.context_object_data.get("Task") or {}).get("Token"):
        with _lock:
            _open.pop(token, None)
            _closed.add(token)
    close_frame(environment, frame)


def _send_task_success(_: Any, token: str, output: str) -> None:
    with _lock:
        if token in _closed:
            raise TaskTimedOut("Provided task does not exist anymore")
        if token not in _open:
            raise exceptions.InvalidToken("Invalid token")
        _closed.add(token)
        _open.pop(token).notify(callback.CallbackOutcomeSuccess(token, output))


def _reusing_client(make: Any, *, service: str, region: str, **_: Any) -> Any:
    # Making a client is slow, and not safe on several threads at once.
    with _lock:
        return _client(make, service, region)


@cache
def _client(make: Any, service: str, region: str) -> Any:
    return make(service=service, region=region)
