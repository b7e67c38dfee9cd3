"""A call's arguments and result: stored, read back, and made fit for other eyes."""

import json
from functools import cached_property
from typing import Any

from callgate.domain.audit import omitted
from callgate.domain.call import Arguments, Call
from callgate.domain.jsontext import JsonObject, canonical, encode
from callgate.domain.limits import MAX_INLINE_RESULT_BYTES
from callgate.domain.record import Payload
from callgate.domain.redaction import Redactor, scrub
from callgate.services.backend import Backend


def load(backend: Backend, payload: Payload | None) -> JsonObject:
    value: JsonObject = json.loads(backend.blobs.load(payload)) if payload else {}
    return value


def digest_of(backend: Backend, args: JsonObject) -> str:
    return backend.vault.keyed_digest(canonical(args))


def store_arguments(backend: Backend, args: JsonObject) -> Arguments:
    return Arguments(payload=backend.blobs.store(encode(args)), digest=digest_of(backend, args))


class Sanitized:
    """One revision of a call, without its secrets."""

    def __init__(self, backend: Backend, call: Call, revision: int = -1) -> None:
        self._backend = backend
        self._call = call
        self.real_args = load(backend, call.revisions[revision].payload)
        # A key that was secret when the call was made, or is now, is hidden.
        self.redact_keys = [*call.redact_keys, *backend.snapshots.current().config.policy.redact_keys]
        self.redactor = Redactor(self.redact_keys, load(backend, call.secret_values).get("values", ()))

    @property
    def args(self) -> JsonObject:
        # Not scrubbed: an agent could hide a recipient from the approver by also passing it as `token`.
        args: JsonObject = self.redactor.redact(self.real_args)
        return args

    @cached_property
    def _real_result(self) -> JsonObject | None:
        """None also for one that is too large to be looked into."""
        payload = self._call.outcome.result if self._call.outcome else None
        return load(self._backend, payload) if payload and payload.size <= MAX_INLINE_RESULT_BYTES else None

    @cached_property
    def secrets(self) -> set[str]:
        """Those of the result too: a tool often says the same twice, as a field and in a sentence."""
        return self.redactor.secrets_in(
            [self.real_args, load(self._backend, self._call.continuation), self._real_result]
        )

    @property
    def result(self) -> Any:
        if self._real_result is not None:
            return scrub(self.redactor.redact(self._real_result), self.secrets)
        return omitted(self._call.outcome.result.size) if self._call.outcome and self._call.outcome.result else None

    def text(self, text: str | None) -> str | None:
        cleaned: str | None = text and scrub(self.redactor.redact(text), self.secrets)
        return cleaned
