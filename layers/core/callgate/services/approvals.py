"""Deciding approvals. A decision is a transition first, and a message to the workflow second."""

from functools import partial

from callgate.domain import steps, voting
from callgate.domain.approval import Requirement
from callgate.domain.call import Call, call_id_of
from callgate.domain.errors import Code, Refusal
from callgate.domain.identity import Identity, Role
from callgate.domain.jsontext import JsonObject, canonical, encode
from callgate.domain.limits import MAX_REQUEST_BYTES
from callgate.domain.recheck import caller_now
from callgate.domain.transitions import State
from callgate.services import admission, lifecycle, payloads
from callgate.services.backend import Backend
from callgate.services.messages import Expire, StoreToken
from callgate.services.payloads import Sanitized


def find(backend: Backend, reader: Identity, approval_id: str) -> Call:
    call = backend.calls.get(call_id) if (call_id := call_id_of(approval_id)) else None
    if call is None or call.approval is None or (call.tenant != reader.tenant and Role.ADMIN not in reader.roles):
        raise Refusal(Code.NOT_FOUND, "There is no such approval.")
    return call


def approve(
    backend: Backend,
    voter: Identity,
    approval_id: str,
    *,
    modified_args: JsonObject | None = None,
    args_digest: str | None = None,
) -> Call:
    call = find(backend, voter, approval_id)
    voting.check_may_approve(call, voter, args_digest, backend.now())
    if modified_args is not None:
        current = Sanitized(backend, call)
        args = current.redactor.restore(modified_args, current.real_args)
        if canonical(args) != canonical(current.real_args):
            return _edit(backend, call, voter, current.real_args, args)
    # The vote is for the arguments just read, even if an edit gets in before it is written.
    seen = call.arguments.digest
    return lifecycle.commit(backend, call, lambda latest: voting.vote(latest, voter, seen, backend.now())) or call


def _edit(backend: Backend, call: Call, editor: Identity, before: JsonObject, args: JsonObject) -> Call:
    snapshot = backend.snapshots.current()
    target = snapshot.config.target_of_tool(call.target.id)
    if len(encode(args)) > MAX_REQUEST_BYTES:
        raise Refusal(Code.PAYLOAD_TOO_LARGE, "With the hidden values put back, the arguments are over 1 MiB.")
    origin = call.origin.model_copy(update={"caller": caller_now(call, snapshot.config)})
    verdict = admission.judge(backend, snapshot, origin, target, args)
    if verdict.denial:
        raise Refusal(Code.POLICY_DENIED, verdict.denial)
    for name in snapshot.config.dedupe_arguments(target):
        if canonical(args.get(name)) != canonical(before.get(name)):
            raise Refusal(
                Code.INVALID_ARGS, f"args.{name} cannot be edited: it is what keeps this call from running twice."
            )
    arguments, seen = payloads.store_arguments(backend, args), call.arguments.digest
    requirements = verdict.requirements or (Requirement(rule="edit"),)

    def step(latest: Call) -> Call:
        judged = latest.replace(rules=verdict.rules or latest.rules, config_version=snapshot.version)
        return voting.edit(judged, editor, seen, arguments, requirements, backend.now())

    return lifecycle.commit(backend, call, step) or call


def reject(backend: Backend, voter: Identity, approval_id: str, reason: str | None) -> Call:
    call = find(backend, voter, approval_id)
    return lifecycle.commit(backend, call, lambda latest: voting.reject(latest, voter, reason, backend.now())) or call


def hear_workflow(backend: Backend, message: StoreToken | Expire) -> None:
    call, now = backend.calls.get(message.call_id), backend.now()
    if call is None:
        return
    if isinstance(message, Expire):
        lifecycle.commit(backend, call, partial(steps.expire, now=now))
    elif not lifecycle.commit(backend, call, partial(steps.store_token, token=message.task_token, now=now)):
        # Whoever decided the call did so without the token.
        latest = backend.calls.get(call.id)
        if latest and latest.state is not State.AWAITING_APPROVAL:
            lifecycle.hand_over(backend, latest, message.task_token)
