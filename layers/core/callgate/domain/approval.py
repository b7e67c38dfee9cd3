"""Who must agree to a call, and who has."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from pydantic import BaseModel

from callgate.domain.identity import Identity, Role

MAX_EDITS = 10
MAX_REASON_LENGTH = 2000


class Requirement(BaseModel, frozen=True):
    """`quorum` approvers, each with one of the roles in `approvers` if any are listed."""

    rule: str
    approvers: tuple[str, ...] = ()
    quorum: int = 1

    def counts(self, voter: Identity) -> bool:
        return Role.APPROVER in voter.roles and (not self.approvers or any(r in voter.roles for r in self.approvers))

    def implies(self, other: "Requirement") -> bool:
        as_narrow = not other.approvers or (bool(self.approvers) and set(self.approvers) <= set(other.approvers))
        return as_narrow and self.quorum >= other.quorum


def all_met(requirements: Iterable[Requirement], voters: Sequence[Identity]) -> bool:
    return all(sum(map(each.counts, voters)) >= each.quorum for each in requirements)


class ApprovalStatus(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class SlackMessage(BaseModel, frozen=True):
    channel: str
    ts: str


class Approval(BaseModel, frozen=True):
    requirements: tuple[Requirement, ...]
    expires_at: int
    status: ApprovalStatus = ApprovalStatus.PENDING
    voters: tuple[Identity, ...] = ()  # for the current arguments only
    editor: str | None = None
    operator: str | None = None  # whose vote or rejection decided it
    reason: str | None = None
    task_token: str | None = None
    channel: str | None = None  # in Slack, if a rule names one
    slack_messages: dict[str, SlackMessage] = {}  # by the channel as it is configured
    heard: tuple[str, ...] = ()  # the signed messages that have counted

    def accepts(self, voter: Identity) -> bool:
        return any(each.counts(voter) for each in self.requirements)

    def has_vote_of(self, voter: Identity) -> bool:
        return any(each.name.casefold() == voter.name.casefold() for each in self.voters)
