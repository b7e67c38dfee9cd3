"""The tools that a caller can use."""

import hashlib
from typing import Any, Literal

from pydantic import BaseModel

from callgate.api.request import Request
from callgate.api.routing import Reply, Routes
from callgate.domain.call import Target
from callgate.domain.catalog import Tool
from callgate.domain.identity import Caller, Role
from callgate.domain.views import OMITTED
from callgate.services import catalog

routes = Routes()


class Capability(BaseModel):
    id: str
    summary: str
    server: str | None
    tool: str


class Capabilities(BaseModel):
    ok: Literal[True] = True
    capabilities: list[Capability]


class Description(Capability):
    description: str | None
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None = OMITTED
    annotations: dict[str, Any] | None = OMITTED


class OneCapability(BaseModel):
    ok: Literal[True] = True
    capability: Description


def _asker(request: Request) -> Caller:
    """A host may list the tools before it has a user to name."""
    return request.identity.acting_for(request.label("X-Actor-Id") or request.identity.name)


def _brief(target: Target, tool: Tool) -> Capability:
    return Capability(id=target.public_id, summary=tool.summary, server=target.server, tool=tool.name)


@routes.get("/v1/capabilities", Role.AGENT, {200: Capabilities, 304: None})
def list_capabilities(request: Request) -> Reply:
    """The tools that policy does not always deny to this caller."""
    offered = catalog.offered_to(request.backend, request.backend.snapshots.current(), _asker(request))
    body = Capabilities(capabilities=sorted((_brief(*each) for each in offered), key=lambda each: each.id))
    etag = f'"{hashlib.sha256(body.model_dump_json().encode()).hexdigest()[:32]}"'
    headers = {"ETag": etag, "Cache-Control": "private, no-cache"}
    if etag in request.event.headers.get("if-none-match", ""):
        return Reply(None, 304, headers)
    return Reply(body, 200, headers)


@routes.get("/v1/capabilities/{capability_id}", Role.AGENT, {200: OneCapability})
def describe_capability(request: Request, capability_id: str) -> Reply:
    """One tool, with its schemas."""
    snapshot = request.backend.snapshots.current()
    target = snapshot.config.target(capability_id)
    if snapshot.config.policy.standing_denial(_asker(request), target):
        raise catalog.no_such_tool(target)
    tool = catalog.find_tool(request.backend, snapshot, request.identity.tenant, target)
    description = Description(
        **dict(_brief(target, tool)),
        description=tool.definition.get("description"),
        input_schema=tool.input_schema,
        output_schema=tool.definition.get("outputSchema"),
        annotations=tool.definition.get("annotations"),
    )
    return Reply(OneCapability(capability=description))
