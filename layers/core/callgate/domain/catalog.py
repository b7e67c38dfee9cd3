"""The tools of an upstream, and the check of arguments against their schemas."""

from functools import cached_property

import jsonschema_rs

from callgate.domain.errors import Code, Refusal
from callgate.domain.jsontext import JsonObject
from callgate.domain.limits import MINUTE, SECOND
from callgate.domain.oauth import Provider
from callgate.domain.record import Record

_REFRESH_EVERY = 5 * MINUTE
_PATIENCE = 3 * SECOND
_MAX_PROBLEMS_SHOWN = 5


class Tool:
    """A tool's definition, as its upstream gave it."""

    def __init__(self, definition: JsonObject) -> None:
        self.definition = definition
        self.name: str = definition["name"]

    @property
    def input_schema(self) -> JsonObject:
        schema: JsonObject = self.definition["inputSchema"]
        return schema

    @property
    def summary(self) -> str:
        text = self.definition.get("description") or self.definition.get("title") or ""
        return str(text).strip().partition("\n")[0][:300]

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator:
        try:
            # Offline: a schema must not make us fetch anything. Masked: a message must not quote a secret.
            return jsonschema_rs.validator_for(self.input_schema, offline=True, mask="the value")
        except (ValueError, KeyError, jsonschema_rs.ReferencingError) as error:
            reason = str(error).partition("\n")[0][:200]
            raise Refusal(Code.TOOL_CHANGED, f"{self.name} is held, because its schema is unusable: {reason}") from None

    def check(self, args: JsonObject) -> None:
        if self._validator.is_valid(args):
            return
        problems = [
            f"{'.'.join(['args', *map(str, error.instance_path)])[:200]}: {error.message[:300]}"
            for error, _ in zip(self._validator.iter_errors(args), range(_MAX_PROBLEMS_SHOWN), strict=False)
        ]
        raise Refusal(Code.INVALID_ARGS, "; ".join(problems))


class Catalog(Record, frozen=True):
    """The last attempt to list one server's tools, and the last list that was had."""

    server: str
    config_version: int = 0  # under which the last attempt was made
    document: str | None = None
    tool_count: int = 0
    error: str | None = None
    provider: Provider | None = None  # if its connector is discovered
    reading_since: int | None = None  # while the first attempt under a new configuration is under way

    def was_asked(self, config_version: int, now: int) -> bool:
        """Whether start-up is done with this server. One that hangs is not waited for."""
        is_slow = self.reading_since is not None and now >= self.reading_since + _PATIENCE
        return self.config_version >= config_version or is_slow

    def is_stale(self, config_version: int, now: int) -> bool:
        return self.error is not None or self.config_version < config_version or now >= self.updated_at + _REFRESH_EVERY
