"""Turning a bearer credential into an identity."""

from callgate.domain.errors import Code, Refusal
from callgate.domain.identity import Identity
from callgate.services.backend import Backend


def identify(backend: Backend, credential: str) -> Identity:
    config = backend.snapshots.current().config
    if credential.isascii() and (identity := config.identity_with_key(credential, backend.now())):
        return identity
    raise Refusal(Code.UNAUTHORIZED, "The key is not known, or has expired.")
