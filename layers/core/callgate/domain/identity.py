"""Who is asking, and for whom."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

from callgate.domain.errors import Code, Refusal
from callgate.domain.jsontext import digest


class Role(StrEnum):
    AGENT = "agent"
    APPROVER = "approver"
    AUDITOR = "auditor"
    ADMIN = "admin"


class Identity(BaseModel, frozen=True):
    """Someone who has proved who they are."""

    name: str
    tenant: str
    roles: tuple[str, ...]
    source: Literal["config", "oidc"] = "config"
    acts_for_users: bool = False

    def require(self, *roles: Role) -> None:
        if not any(role in self.roles for role in roles):
            raise Refusal(Code.FORBIDDEN, f"This needs the role {' or '.join(roles)}, which {self.name} does not have.")

    def acting_for(self, actor_id: str | None) -> "Caller":
        if not self.acts_for_users:
            return Caller(identity=self, user=self.name)
        if not actor_id:
            raise Refusal(
                Code.INVALID_REQUEST,
                f"{self.name} acts for users, so name one in context.actor_id or in the X-Actor-Id header.",
            )
        return Caller(identity=self, user=actor_id)


class Caller(BaseModel, frozen=True):
    """The owner of calls, keys and sessions."""

    identity: Identity
    user: str

    @property
    def tenant(self) -> str:
        return self.identity.tenant

    @property
    def principal(self) -> str:
        return self.identity.name

    @property
    def key(self) -> str:
        # With the source in it, a token's subject cannot pose as the configured principal of the same name.
        return digest(self.tenant, self.identity.source, self.principal, self.user)

    def is_same_person(self, name: str) -> bool:
        return name.casefold() in (self.principal.casefold(), self.user.casefold())
