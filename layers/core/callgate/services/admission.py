"""The one way in: every call is checked and stored here, or not at all."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from callgate.aws.clients import AWS_ERRORS
from callgate.aws.dynamo import Contended, Write
from callgate.domain import steps
from callgate.domain.accounts import connection_required
from callgate.domain.approval import Approval
from callgate.domain.batch import Batch
from callgate.domain.call import Call, McpClient, Origin, Target
from callgate.domain.errors import Code, Refusal
from callgate.domain.idempotency import HeldKey, Key, key_for
from callgate.domain.identity import Caller
from callgate.domain.jsontext import JsonObject, encode
from callgate.domain.limits import SECOND
from callgate.domain.policy import Verdict
from callgate.domain.staging import Staged, staged_id
from callgate.domain.suspension import check_not_suspended
from callgate.services import catalog, lifecycle, payloads, sessions
from callgate.services.backend import Backend
from callgate.services.keyed import Admitted, create_once
from callgate.services.snapshot import Snapshot

# Gives the staged row, the batch or the earlier round that a call comes from, as it is now. It raises if that may no
# longer be taken.
FindProposal = Callable[[], Staged | Batch | Call | None]


@dataclass(frozen=True)
class CallRequest:
    origin: Origin
    capability_id: str
    args: JsonObject
    idempotency_key: str | None = None
    tool_call_ref: str | None = None
    continuation: JsonObject = field(default_factory=dict)
    wait_for_connection: bool = False
    is_unnamed: bool = False  # its trace id and request id are ours, and nobody has seen them yet
    client: McpClient = field(default_factory=McpClient)
    secret_values: frozenset[str] = frozenset()  # among the arguments, to be hidden under whatever name
    known_to_its_key_as: tuple[JsonObject, JsonObject] | None = None  # arguments and continuation, if not those above


def admit(backend: Backend, request: CallRequest, find_proposal: FindProposal | None = None) -> Admitted[Call]:
    """Store a new call, or find the one that this request repeats. A `Refusal` stores nothing."""
    snapshot = backend.snapshots.current()
    target = snapshot.config.target(request.capability_id)
    check_not_suspended(snapshot.suspensions, request.origin.caller, target)
    if find_proposal is None:
        sessions.enter(backend, request.origin)
    args, continuation = request.known_to_its_key_as or (request.args, request.continuation)
    key = key_for(
        request.origin,
        target,
        args,
        dedupe_on=snapshot.config.dedupe_arguments(target),
        idempotency_key=request.idempotency_key,
        tool_call_ref=request.tool_call_ref,
        continuation=continuation,
    )
    prepared = cache(lambda: _prepare(backend, snapshot, request, target, key))

    def create(held: HeldKey | None) -> Call:
        call, verdict = prepared()
        companions = backend.counters.spend(verdict.charges, backend.now())
        missing = None if verdict.denial else missing_connector(backend, snapshot, request.origin.caller, target)
        if missing and not request.wait_for_connection:
            raise connection_required(missing)
        call = _admitted_as(verdict, call, is_connected=missing is None)
        if key and not call.is_over:
            companions.append(
                backend.keys.take(key, call.id, held, now=call.created_at, lifetime=call.key_lifetime or 0)
            )
        if proposal := find_proposal() if find_proposal else _staged_twin(backend, request, target):
            companions.append(backend.records_of(proposal.id).write(proposal.promoted(call.id, backend.now())))
            call = _coming_from(proposal, call)
        return _store(backend, call, companions)

    return create_once(backend, key, create)


def judge(backend: Backend, snapshot: Snapshot, caller: Caller, target: Target, args: JsonObject) -> Verdict:
    """What policy says of these arguments. Raises if the tool does not exist or they do not fit it."""
    # Before the catalog, so that a caller cannot learn which forbidden tools exist.
    if denial := snapshot.config.policy.standing_denial(caller, target):
        return denial
    # A server's tools are unknown until someone has connected. The executor checks the call then.
    is_unlisted = catalog.is_unlisted(snapshot, caller.tenant, target)
    if not (is_unlisted and missing_connector(backend, snapshot, caller, target)):
        catalog.find_tool(backend, snapshot, caller.tenant, target).check(args)
    for name in snapshot.config.dedupe_arguments(target):
        if args.get(name) is None:
            raise Refusal(Code.INVALID_ARGS, f"args.{name} is required, because it tells one such call from another.")
    return snapshot.config.policy.judge(caller, target, args)


def missing_connector(backend: Backend, snapshot: Snapshot, caller: Caller, target: Target) -> str | None:
    connector = snapshot.config.connector_of(target)
    return (
        connector if connector and not backend.connections.accounts.usable(caller, connector, snapshot.config) else None
    )


def _prepare(
    backend: Backend, snapshot: Snapshot, request: CallRequest, target: Target, key: Key | None
) -> tuple[Call, Verdict]:
    try:
        verdict = judge(backend, snapshot, request.origin.caller, target, request.args)
        return _new_call(backend, snapshot, request, target, key), verdict
    except AWS_ERRORS:
        # Later faults leave it open whether the call was stored. This one does not, and the caller should know.
        backend.log.exception("could not prepare a call", trace_id=request.origin.trace_id)
        raise Refusal(Code.INTERNAL_ERROR, "Callgate failed before it accepted the call. It did not run.") from None


def _new_call(backend: Backend, snapshot: Snapshot, request: CallRequest, target: Target, key: Key | None) -> Call:
    config, now, store = snapshot.config, backend.now(), backend.blobs.store
    call_id, origin = backend.new_id("call"), request.origin
    if request.is_unnamed:  # then a cancel by request id finds the call without an index, which saves two writes
        origin = origin.model_copy(update=dict.fromkeys(["request_id", "trace_id"], call_id.removeprefix("call_")))
    return Call(
        id=call_id,
        created_at=now,
        updated_at=now,
        origin=origin,
        target=target,
        revisions=(payloads.store_arguments(backend, request.args),),
        continuation=store(encode(request.continuation)) if request.continuation else None,
        secret_values=store(encode({"values": sorted(request.secret_values)})) if request.secret_values else None,
        client=request.client,
        tool_call_ref=request.tool_call_ref,
        key_lifetime=config.idempotency_ttl_secs * SECOND if key else None,
        idempotent_tool=config.is_idempotent(target),
        redact_keys=config.policy.redact_keys,
        parked_on=config.connector_of(target) if request.wait_for_connection else None,
        config_version=snapshot.version,
    )


def _admitted_as(verdict: Verdict, call: Call, *, is_connected: bool) -> Call:
    now = call.created_at
    call = call.replace(rules=verdict.rules)
    if verdict.denial:
        return steps.deny(call, verdict.denial, now)
    if not verdict.requirements:
        return steps.allow(call, now) if is_connected else steps.park(call, now)
    expires_at = now + verdict.timeout_secs * SECOND
    approval = Approval(requirements=verdict.requirements, expires_at=expires_at, channel=verdict.channel)
    return steps.hold(call.replace(charged={each.counter_id: each.cost for each in verdict.charges}), approval, now)


def _staged_twin(backend: Backend, request: CallRequest, target: Target) -> Staged | None:
    """A direct call takes the place of the row that was staged under its tool_call_ref."""
    if request.tool_call_ref is None:
        return None
    row = backend.staging.calls.get(staged_id(request.origin, request.tool_call_ref))
    if row is None or not row.exists(backend.now()) or row.call_id:
        return None
    row.check_same(target, request.args)
    return row


def _coming_from(proposal: Staged | Batch | Call, call: Call) -> Call:
    """Keeping its place in the session is what lets a cursor neither skip nor repeat it."""
    if isinstance(proposal, Call):
        return call
    call = call.replace(
        proposed_at=proposal.next_position, redact_keys=tuple(sorted({*proposal.redact_keys, *call.redact_keys}))
    )
    if isinstance(proposal, Staged):
        return call
    return call.replace(batch_id=proposal.id, min_retention=proposal.retention_of_steps)


def _store(backend: Backend, call: Call, companions: list[Write]) -> Call:
    """The call, its key, its charges and the mark on its proposal are written together or not at all."""
    try:
        stored = backend.calls.save(call, *companions)
    except Contended:
        message = "Too many calls are using one limit or one key at once."
        raise Refusal(Code.RATE_LIMITED, message, retry_at=backend.now() + SECOND) from None
    lifecycle.follow_up(backend, stored)
    return stored
