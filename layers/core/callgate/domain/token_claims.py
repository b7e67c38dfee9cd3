"""From the claims of a verified token to an identity."""

import re
from typing import Any

from callgate.domain.config_channels import Oidc
from callgate.domain.config_types import TENANT_PATTERN
from callgate.domain.errors import Code, Refusal
from callgate.domain.identity import Identity
from callgate.domain.jsontext import JsonObject
from callgate.domain.limits import MAX_ID_LENGTH


def identity_from(claims: JsonObject, oidc: Oidc) -> Identity:
    name = _claim(claims, oidc.user_claim)
    if not isinstance(name, str) or not 0 < len(name) <= MAX_ID_LENGTH or not name.isprintable():
        raise _lacks(oidc.user_claim)
    if oidc.user_claim == "email" and claims.get("email_verified") in (False, "false"):
        raise Refusal(Code.UNAUTHORIZED, "The token's email address is not verified.")
    tenant = _claim(claims, oidc.tenant_claim) if oidc.tenant_claim else "default"
    if not isinstance(tenant, str) or not re.fullmatch(TENANT_PATTERN, tenant):
        raise _lacks(oidc.tenant_claim)
    groups = _claim(claims, oidc.roles_claim)
    listed = groups if isinstance(groups, list) else [groups]
    roles = {role for group in listed if isinstance(group, str) for role in oidc.role_map.get(group, ())}
    return Identity(name=name, tenant=tenant, roles=tuple(sorted(roles)), source="oidc")


def _claim(claims: Any, name: str) -> Any:
    """A name with dots is first tried as it stands, since many are URLs, and then as a path."""
    if not isinstance(claims, dict):
        return None
    first, _, rest = name.partition(".")
    return claims[name] if name in claims else _claim(claims.get(first), rest) if rest else None


def _lacks(claim: str | None) -> Refusal:
    return Refusal(Code.UNAUTHORIZED, f"The token has no usable {claim} claim.")
