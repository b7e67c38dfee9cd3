"""Accepting a batch. services/batch_runner.py takes its steps."""

from collections.abc import Sequence

from callgate.domain import distilling, references
from callgate.domain.batch import Batch, Step
from callgate.domain.call import Origin, Target
from callgate.domain.idempotency import HeldKey, key_for
from callgate.domain.jsontext import JsonObject, encode
from callgate.domain.limits import SECOND
from callgate.domain.suspension import check_not_suspended
from callgate.services import lifecycle, sessions
from callgate.services.backend import Backend
from callgate.services.keyed import Admitted, create_once

_NO_TOOL = Target(id="")  # no capability id is empty, so a batch never has the fingerprint of a call


def submit(
    backend: Backend,
    origin: Origin,
    steps: Sequence[tuple[Step, JsonObject]],
    idempotency_key: str | None,
    tool_call_ref: str | None = None,
) -> Admitted[Batch]:
    """What can be seen to be wrong with any step is refused here, before the first one runs."""
    snapshot = backend.snapshots.current()
    for step, _ in steps:
        check_not_suspended(snapshot.suspensions, origin.caller, snapshot.config.target(step.capability_id))
    tool_arguments = [(step.id, distilling.split(args)[0]) for step, args in steps]
    referred_to = references.check_order(tool_arguments)
    sessions.enter(backend, origin)
    # A step's view matters only if others refer to the data that it leaves.
    plain = dict(tool_arguments)
    content = {
        "steps": [[step.model_dump(), args if step.id in referred_to else plain[step.id]] for step, args in steps]
    }
    key = key_for(origin, _NO_TOOL, content, idempotency_key=idempotency_key, tool_call_ref=tool_call_ref)
    lifetime = snapshot.config.idempotency_ttl_secs * SECOND

    def create(held: HeldKey | None) -> Batch:
        now = backend.now()
        batch = Batch(
            id=backend.new_id("batch"),
            created_at=now,
            updated_at=now,
            origin=origin,
            steps=tuple(step for step, _ in steps),
            arguments=backend.blobs.store(encode({step.id: args for step, args in steps})),
            redact_keys=snapshot.config.policy.redact_keys,
            key_lifetime=lifetime if key else None,
        )
        companions = [backend.keys.take(key, batch.id, held, now=now, lifetime=lifetime)] if key else []
        batch = backend.staging.batches.save(batch, *companions)
        lifecycle.wake_batch(backend, batch.id, origin.caller.tenant)
        return batch

    return create_once(backend, key, create)
