"""A call's arguments and result: stored, read back, and made fit for other eyes."""

import json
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

    @property
    def result(self) -> Any:
        payload = self._call.outcome.result if self._call.outcome else None
        if payload is None:
            return None
        if payload.size > MAX_INLINE_RESULT_BYTES:
            return omitted(payload.size)
        result = load(self._backend, payload)
        # A tool often says the same twice, as a field and in a sentence.
        return scrub(self.redactor.redact(result), self.redactor.secrets_in([self.real_args, result]))

    def text(self, text: str | None) -> str | None:
        cleaned: str | None = scrub(self.redactor.redact(text), self.redactor.secrets_in(self.real_args))
        return cleaned
