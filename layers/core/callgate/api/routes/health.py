"""Whether Callgate is ready."""

from typing import Literal

from pydantic import BaseModel

from callgate.api.request import Request
from callgate.api.routing import ANYONE, Reply, Routes
from callgate.domain.errors import Code, Refusal
from callgate.services import catalog

routes = Routes()


class Health(BaseModel):
    ok: Literal[True] = True


@routes.get("/healthz", ANYONE, {200: Health})
def health(request: Request) -> Reply:
    """200 once a configuration is applied and each upstream has been asked for its tools."""
    snapshots = request.backend.snapshots
    if catalog.unread(snapshots.current()) and catalog.unread(snapshots.fresh()):
        raise Refusal(Code.NOT_READY, "The catalog is still being read.")
    return Reply(Health())
