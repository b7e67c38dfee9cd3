"""The log lines for a call's start and end."""

from callgate.domain.audit import omitted
from callgate.domain.call import Call
from callgate.services.backend import Backend
from callgate.services.payloads import Sanitized


def log_call(backend: Backend, message: str, call: Call) -> None:
    payload, origin = call.arguments.payload, call.origin
    backend.log.info(
        message,
        call_id=call.id,
        request_id=origin.request_id,
        trace_id=origin.trace_id,
        session_id=origin.session_id,
        context=origin.context.model_dump(exclude_none=True),
        tenant=call.tenant,
        principal=origin.caller.principal,
        capability_id=call.target.public_id,
        state=call.state,
        arguments=omitted(payload.size) if payload.blob else Sanitized(backend, call).args,
        error_code=call.failure and call.failure.code,
        duration_ms=call.ended_at and call.ended_at - call.created_at,
    )
