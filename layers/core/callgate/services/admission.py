"""The one way in: every call is checked and stored here, or not at all."""

from dataclasses import dataclass, field
from typing import NamedTuple

from callgate.aws.clients import AWS_ERRORS
from callgate.aws.dynamo import Contended, pause
from callgate.domain import steps
from callgate.domain.approval import Approval
from callgate.domain.call import Call, Origin, Target
from callgate.domain.errors import Code, Refusal
from callgate.domain.idempotency import HeldKey, Key, is_repeat, key_for
from callgate.domain.identity import Caller
from callgate.domain.jsontext import JsonObject, encode
from callgate.domain.limits import SECOND
from callgate.domain.policy import Verdict
from callgate.domain.suspension import check_not_suspended
from callgate.services import catalog, lifecycle, payloads
from callgate.services.backend import Backend
from callgate.services.snapshot import Snapshot
from callgate.store.records import Outdated

_ATTEMPTS = 12


@dataclass(frozen=True)
class CallRequest:
    origin: Origin
    capability_id: str
    args: JsonObject
    idempotency_key: str | None = None
    tool_call_ref: str | None = None
    continuation: JsonObject = field(default_factory=dict)


class Admitted(NamedTuple):
    call: Call
    is_repeat: bool


def admit(backend: Backend, request: CallRequest) -> Admitted:
    """Store a new call, or find the one that this request repeats. A `Refusal` stores nothing."""
    snapshot = backend.snapshots.current()
    target = snapshot.config.target(request.capability_id)
    check_not_suspended(snapshot.suspensions, request.origin.caller, target)
    key = key_for(
        request.origin,
        target,
        request.args,
        dedupe_on=snapshot.config.dedupe_arguments(target),
        idempotency_key=request.idempotency_key,
        tool_call_ref=request.tool_call_ref,
        continuation=request.continuation,
    )
    prepared = None
    for attempt in range(_ATTEMPTS):
        held = backend.keys.get(key) if key else None
        try:
            if key and held and (earlier := _repeated_call(backend, key, held)):
                return Admitted(earlier, is_repeat=True)
            prepared = prepared or _prepare(backend, snapshot, request, target, key)
            return Admitted(_store(backend, *prepared, key, held), is_repeat=False)
        except Outdated:
            pause(attempt)
        except Refusal as refusal:
            # What used up the budget may have been this very request's twin, and then it is to be joined.
            if refusal.failure.code is not Code.RATE_LIMITED or not key or backend.keys.get(key) == held:
                raise
    raise Contended


def _repeated_call(backend: Backend, key: Key, held: HeldKey) -> Call | None:
    if (holder := backend.calls.get(held.holder)) is not None:
        return holder if is_repeat(key, held, holder, backend.now()) else None
    if not held.has_outlived_its_call(backend.now()):
        raise Outdated(None)
    return None


def judge(backend: Backend, snapshot: Snapshot, caller: Caller, target: Target, args: JsonObject) -> Verdict:
    """What policy says of these arguments. Raises if the tool does not exist or they do not fit it."""
    # Before the catalog, so that a caller cannot learn which forbidden tools exist.
    if denial := snapshot.config.policy.standing_denial(caller, target):
        return denial
    catalog.find_tool(backend, snapshot, caller.tenant, target).check(args)
    for name in snapshot.config.dedupe_arguments(target):
        if args.get(name) is None:
            raise Refusal(Code.INVALID_ARGS, f"args.{name} is required, because it tells one such call from another.")
    return snapshot.config.policy.judge(caller, target, args)


def _prepare(
    backend: Backend, snapshot: Snapshot, request: CallRequest, target: Target, key: Key | None
) -> tuple[Call, Verdict]:
    try:
        verdict = judge(backend, snapshot, request.origin.caller, target, request.args)
        call = _new_call(backend, snapshot, request, target, key)
        return _admitted_as(verdict, call), verdict
    except AWS_ERRORS:
        # Later faults leave it open whether the call was stored. This one does not, and the caller should know.
        backend.log.exception("could not prepare a call", trace_id=request.origin.trace_id)
        raise Refusal(Code.INTERNAL_ERROR, "Callgate failed before it accepted the call. It did not run.") from None


def _new_call(backend: Backend, snapshot: Snapshot, request: CallRequest, target: Target, key: Key | None) -> Call:
    config = snapshot.config
    now = backend.now()
    return Call(
        id=backend.new_id("call"),
        created_at=now,
        updated_at=now,
        origin=request.origin,
        target=target,
        revisions=(payloads.store_arguments(backend, request.args),),
        continuation=backend.blobs.store(encode(request.continuation)) if request.continuation else None,
        tool_call_ref=request.tool_call_ref,
        key_lifetime=config.idempotency_ttl_secs * SECOND if key else None,
        idempotent_tool=config.is_idempotent(target),
        redact_keys=config.policy.redact_keys,
        config_version=snapshot.version,
    )


def _admitted_as(verdict: Verdict, call: Call) -> Call:
    now = call.created_at
    call = call.replace(rules=verdict.rules)
    if verdict.denial:
        return steps.deny(call, verdict.denial, now)
    if not verdict.requirements:
        return steps.allow(call, now)
    expires_at = now + verdict.timeout_secs * SECOND
    approval = Approval(requirements=verdict.requirements, expires_at=expires_at, channel=verdict.channel)
    return steps.hold(call.replace(charged={each.counter_id: each.cost for each in verdict.charges}), approval, now)


def _store(backend: Backend, call: Call, verdict: Verdict, key: Key | None, held: HeldKey | None) -> Call:
    """The call, its key and its charges are written together or not at all."""
    companions = backend.counters.spend(verdict.charges, backend.now())
    if key and not call.state.is_over:
        companions.append(backend.keys.take(key, call.id, held, now=call.created_at, lifetime=call.key_lifetime or 0))
    try:
        stored = backend.calls.save(call, *companions)
    except Contended:
        message = "Too many calls are being charged to one limit at once."
        raise Refusal(Code.RATE_LIMITED, message, retry_at=backend.now() + SECOND) from None
    lifecycle.follow_up(backend, stored)
    return stored
