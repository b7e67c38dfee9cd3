"""What policy says of a call: run it, ask someone, or refuse."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from callgate.domain.approval import Requirement
from callgate.domain.call import Target
from callgate.domain.config_types import Count, Glob, Name, Section
from callgate.domain.globs import first_match, matches_any
from callgate.domain.identity import Caller
from callgate.domain.jsontext import JsonObject
from callgate.domain.limits import MAX_APPROVAL_WAIT, SECOND

ApprovalTimeout = Annotated[Count, Field(le=MAX_APPROVAL_WAIT // SECOND)]


@dataclass(frozen=True)
class Verdict:
    denial: str | None = None
    rules: tuple[str, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    timeout_secs: int = 0


class Policy(Section, frozen=True):
    allow: tuple[Glob, ...] = ()
    deny: tuple[Glob, ...] = ()
    require_approval: tuple[Glob, ...] = ()
    approval_timeout_secs: ApprovalTimeout = 300
    redact_keys: tuple[Name, ...] = ()

    def denial_by_name(self, target: Target) -> Verdict | None:
        """A tool must pass under both its names, so that an alias opens no way round."""
        if pattern := first_match(self.deny, target.names):
            return Verdict(f"Policy denies {target.public_id} (deny: {pattern}).", (f"deny:{pattern}",))
        for name in target.names:
            if self.allow and not matches_any(self.allow, [name]):
                return Verdict(f"Policy does not allow {name}.", ("allow",))
        return None

    def judge(self, caller: Caller, target: Target, args: JsonObject) -> Verdict:
        if denial := self.denial_by_name(target):
            return denial
        if pattern := first_match(self.require_approval, target.names):
            rule = f"requireApproval:{pattern}"
            return Verdict(None, (rule,), (Requirement(rule=rule),), self.approval_timeout_secs)
        return Verdict()
