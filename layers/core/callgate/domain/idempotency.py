"""Which requests are the same call, and when a key may be used again."""

from pydantic import BaseModel

from callgate.domain.call import Call, Origin, Target
from callgate.domain.errors import Code, Reach, Refusal
from callgate.domain.jsontext import JsonObject, digest
from callgate.domain.limits import CALL_RETENTION
from callgate.domain.transitions import State


class Key(BaseModel, frozen=True):
    """An idempotency key, and what was asked for under it."""

    id: str
    described_as: str
    owner: str
    fingerprint: str  # of the tool and the arguments
    round: str = ""  # of the input that answers a tool's question


class HeldKey(Key, frozen=True):
    holder: str  # the call's id
    taken_at: int

    def has_outlived_its_call(self, now: int) -> bool:
        """Why the holder cannot be found. Else its transaction is landing just now, one item after the other."""
        return now >= self.taken_at + CALL_RETENTION


def key_for(
    origin: Origin,
    target: Target,
    args: JsonObject,
    *,
    dedupe_on: tuple[str, ...] = (),
    idempotency_key: str | None = None,
    tool_call_ref: str | None = None,
    continuation: JsonObject | None = None,
) -> Key | None:
    owner = origin.caller.key
    if dedupe_on:
        key_id = digest("arguments", origin.caller.tenant, target.id, {name: args.get(name) for name in dedupe_on})
        described_as = f"This {' and '.join(dedupe_on)}"
    elif idempotency_key is not None:
        key_id, described_as = digest("key", owner, idempotency_key), "This idempotency key"
    elif tool_call_ref is not None:
        key_id, described_as = digest("ref", origin.session_key, tool_call_ref), "This tool_call_ref"
    else:
        return None
    return Key(
        id=key_id,
        described_as=described_as,
        owner=owner,
        fingerprint=digest(target.id, args),
        round=digest(continuation) if continuation else "",
    )


def is_repeat(key: Key, held: HeldKey, call: Call, now: int) -> bool:
    """True if the request must be answered from `call`, and False if the key is free for a new one."""
    if _has_freed_its_key(call, now):
        return False
    if key.owner != held.owner:
        raise Refusal(Code.IDEMPOTENCY_CONFLICT, f"{key.described_as} was already used by another caller.")
    if key.fingerprint != held.fingerprint:
        raise Refusal(Code.IDEMPOTENCY_CONFLICT, f"{key.described_as} was used with another tool or other arguments.")
    if key.round == held.round:
        return True
    if call.outcome and call.outcome.asks_for_input and key.round:
        return False
    raise Refusal(
        Code.IDEMPOTENCY_CONFLICT, f"{key.described_as} was used with other input_responses or request_state."
    )


def _has_freed_its_key(call: Call, now: int) -> bool:
    if call.ended_at is None or call.outcome is None:
        return False
    if now >= call.ended_at + (call.key_lifetime or 0):
        return True
    if call.outcome.reach is Reach.NOT_STARTED:
        return call.state is not State.REJECTED  # or an agent could ask until somebody says yes
    return call.outcome.reach is Reach.UNKNOWN and call.idempotent_tool
