"""Calling a tool of the catalog: admit it, hold the request, and answer with a result, a task or "pending"."""

from callgate.api.mcp import results, tasks
from callgate.api.mcp.asking import Asking
from callgate.api.routes.calls import needs_its_link_shown
from callgate.domain import distilling, input_rounds
from callgate.domain.call import Call, McpClient
from callgate.domain.globs import matches_any
from callgate.domain.jsontext import JsonObject
from callgate.domain.suspension import check_not_suspended
from callgate.services import admission, waiting
from callgate.services.tasks import leave_to_its_client
from callgate.services.unanswered import Question

_TASK_AFTER_SECS = 5  # a task costs its client a poll or two, so a quick call is answered as it is


def call(asking: Asking, capability_id: str, given: JsonObject) -> JsonObject:
    message, backend, origin = asking.message, asking.backend, asking.origin
    args, view = distilling.split(given)
    snapshot = backend.snapshots.current()
    target, settings = snapshot.config.target(capability_id), snapshot.config.mcp
    if matches_any(settings.require_tasks, target.names):
        message.require_tasks(target.public_id)
    request = admission.CallRequest(
        origin=origin,
        capability_id=capability_id,
        args=args,
        idempotency_key=asking.key,
        tool_call_ref=asking.meta.tool_call_ref,
        continuation=input_rounds.continuation(asking.params.input_responses, asking.params.request_state),
        is_unnamed=asking.request.is_unnamed,
        wait_for_connection=asking.meta.wait_for_connection,
        client=McpClient(
            input_kinds=input_rounds.input_kinds(message.capabilities),
            takes_tasks=message.takes_tasks,
            idempotency_key=asking.key if message.takes_tasks else None,
            view=view.parameters,
        ),
    )

    def admit() -> Call:
        admitted = admission.admit(backend, request).record
        asking.request.call_id = admitted.id
        return admitted

    if message.takes_tasks:
        at_once = matches_any([*settings.task_tools, *settings.require_tasks], target.names)
        until = 0 if at_once else asking.request.wait_until(message.wait_secs, default=_TASK_AFTER_SECS)
        held = waiting.wait_for_end(backend, admit(), until, or_else=lambda latest: latest.has_waited)
        if not held.is_over:
            return tasks.created(message, held)
        leave_to_its_client(backend, held)
        return results.of_call(message, held, view)
    until = asking.request.wait_until(message.wait_secs)
    if asking.key or request.tool_call_ref:
        return results.of_call(message, waiting.wait_for_end(backend, admit(), until, needs_its_link_shown), view)
    check_not_suspended(snapshot.suspensions, origin.caller, target)
    question = Question(backend, origin, backend.calls, target.id, args, request.continuation)
    return question.answer(admit, until, lambda ended: results.of_call(message, ended, view), needs_its_link_shown)
