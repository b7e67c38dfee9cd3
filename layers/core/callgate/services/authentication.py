"""Turning a bearer credential into an identity."""

from functools import lru_cache
from typing import TYPE_CHECKING

from callgate.domain.errors import Code, Refusal
from callgate.domain.identity import Identity
from callgate.domain.token_claims import identity_from
from callgate.services.backend import Backend

if TYPE_CHECKING:
    from callgate.upstreams.oidc import Provider


def identify(backend: Backend, credential: str) -> Identity:
    config = backend.snapshots.current().config
    if credential.isascii():
        if identity := config.identity_with_key(credential, backend.now()):
            return identity
        if config.oidc and credential.count(".") == 2:
            claims = provider(config.oidc.issuer).verify(credential, config.oidc.audience)
            return identity_from(claims, config.oidc)
    raise Refusal(Code.UNAUTHORIZED, "The key is not known, or has expired.")


@lru_cache(maxsize=1)
def provider(issuer: str) -> "Provider":
    from callgate.upstreams.oidc import Provider  # a tenth of a second, which those who use keys need not pay

    return Provider(issuer)
