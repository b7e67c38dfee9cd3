"""An approval as people see it: in the API, in webhooks and in Slack."""

from typing import Any

from pydantic import BaseModel

from callgate.domain.approval import ApprovalStatus, Requirement
from callgate.domain.call import Call
from callgate.domain.record import timestamp
from callgate.services import payloads
from callgate.services.backend import Backend


class ApprovalView(BaseModel):
    id: str
    call_id: str
    capability_id: str
    server_id: str | None
    sanitized_args: dict[str, Any]
    sanitized_input: dict[str, Any] | None  # input_responses and request_state, which go upstream too
    args_digest: str
    request_id: str
    context: dict[str, str]
    tenant: str
    principal: str
    user: str
    status: ApprovalStatus
    requirements: list[Requirement]
    voters: list[str]
    edited_by: str | None
    operator: str | None
    reason: str | None
    created_at: str
    expires_at: str


def view_of(backend: Backend, call: Call) -> ApprovalView:
    if call.approval is None or call.approval_id is None:
        raise ValueError(f"{call.id} needed no approval")
    approval, sanitized = call.approval, payloads.Sanitized(backend, call)
    return ApprovalView(
        id=call.approval_id,
        call_id=call.id,
        capability_id=call.target.public_id,
        server_id=call.target.server,
        sanitized_args=sanitized.args,
        sanitized_input=sanitized.redactor.redact(payloads.load(backend, call.continuation)) or None,
        args_digest=call.arguments.digest,
        request_id=call.origin.request_id,
        context=call.origin.context.model_dump(exclude_none=True),
        tenant=call.tenant,
        principal=call.origin.caller.principal,
        user=call.origin.caller.user,
        status=approval.status,
        requirements=list(approval.requirements),
        voters=[voter.name for voter in approval.voters],
        edited_by=approval.editor,
        operator=approval.operator,
        reason=sanitized.text(approval.reason),
        created_at=timestamp(call.created_at),
        expires_at=timestamp(approval.expires_at),
    )
