"""The last look at a call before it is sent. Days may have passed since its admission."""

from collections.abc import Iterable

from callgate.domain.approval import all_met
from callgate.domain.call import Call
from callgate.domain.config import Config
from callgate.domain.errors import Code, Refusal
from callgate.domain.identity import Caller, Role
from callgate.domain.jsontext import JsonObject
from callgate.domain.suspension import Suspension, check_not_suspended


def caller_now(caller: Caller, config: Config) -> Caller:
    """Someone who made a call earlier, with the roles that they have today."""
    identity = config.as_of_now(caller.identity)
    if identity is None or Role.AGENT not in identity.roles:
        raise Refusal(Code.POLICY_DENIED, f"{caller.principal} may no longer call tools.")
    return Caller(identity=identity, user=caller.user)


def recheck(call: Call, args: JsonObject, config: Config, suspensions: Iterable[Suspension]) -> None:
    """Raise unless today's policy, with the votes that were cast, lets the call run."""
    target = config.target_of_tool(call.target.id)
    check_not_suspended(suspensions, call.origin.caller, target)
    verdict = config.policy.judge(caller_now(call.origin.caller, config), target, args)
    if verdict.denial:
        raise Refusal(Code.POLICY_DENIED, verdict.denial)
    voters = [voter for each in (call.approval.voters if call.approval else ()) if (voter := config.as_of_now(each))]
    if not all_met(verdict.requirements, voters):
        rules = ", ".join(verdict.rules)
        raise Refusal(Code.POLICY_DENIED, f"Policy now asks for an approval that this call does not have ({rules}).")
