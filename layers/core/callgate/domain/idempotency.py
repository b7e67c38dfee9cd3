"""Which requests are the same call, and when a key may be used again."""

from pydantic import BaseModel

from callgate.domain.batch import Batch
from callgate.domain.call import Call, Origin, Target
from callgate.domain.errors import Code, Refusal
from callgate.domain.jsontext import JsonObject, digest
from callgate.domain.limits import CALL_RETENTION

_ROUNDS_KEPT = 100


class Key(BaseModel, frozen=True):
    """An idempotency key, and what was asked for under it."""

    id: str
    described_as: str
    owner: str
    fingerprint: str  # of the tool and the arguments
    round: str = ""  # of the input that answers a tool's question


class HeldKey(Key, frozen=True):
    holder: str  # the id of the call or batch
    taken_at: int
    earlier_rounds: str = ""  # with spaces between

    def rounds_before(self, following: Key) -> str:
        """What `following` must remember when it takes this key over."""
        if not following.round or following.fingerprint != self.fingerprint:
            return ""
        rounds = [each for each in (*self.earlier_rounds.split(), self.round) if each not in ("", following.round)]
        return " ".join(rounds[-_ROUNDS_KEPT:])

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


def is_repeat(key: Key, held: HeldKey, holder: Call | Batch, now: int) -> bool:
    """True if the request must be answered from `holder`, and False if the key is free for a new one."""
    if _has_freed_its_key(holder, now):
        return False
    if key.owner != held.owner:
        raise Refusal(Code.IDEMPOTENCY_CONFLICT, f"{key.described_as} was already used by another caller.")
    if key.fingerprint != held.fingerprint:
        raise Refusal(Code.IDEMPOTENCY_CONFLICT, f"{key.described_as} was used with another tool or other arguments.")
    if key.round == held.round:
        return True
    if key.round in held.earlier_rounds.split():
        raise Refusal(Code.IDEMPOTENCY_CONFLICT, f"{key.described_as} has had this input, and the tool has asked on.")
    if isinstance(holder, Call) and holder.outcome and holder.outcome.asks_for_input and key.round:
        return False
    raise Refusal(
        Code.IDEMPOTENCY_CONFLICT, f"{key.described_as} was used with other input_responses or request_state."
    )


def _has_freed_its_key(holder: Call | Batch, now: int) -> bool:
    return holder.may_try_again or (holder.ended_at is not None and now >= holder.ended_at + (holder.key_lifetime or 0))
