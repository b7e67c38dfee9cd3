"""Shrinking a result for a model's context: `_jsonpath`, then `_limit_lines`, then `_truncate_bytes`."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, islice
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from callgate.domain.config_types import Count
from callgate.domain.errors import Code, Refusal
from callgate.domain.jsontext import JsonObject, encode, map_scalars, shallow_json

if TYPE_CHECKING:
    from jsonpath import CompoundJSONPath, JSONPath

_MAX_MATCHES = 100_000
_MAX_STEPS = 5_000_000  # a few seconds

_Amount = Annotated[Count, Field(le=2**31)]


@lru_cache(maxsize=64)
def _compiled(path: str) -> "JSONPath | CompoundJSONPath":
    import jsonpath  # slow to load, and few calls use it

    try:
        return jsonpath.compile(path, strict=True)
    except jsonpath.JSONPathError as error:
        raise ValueError(f"is not an RFC 9535 path: {error.args[0]}") from None
    except (OverflowError, RecursionError):
        raise ValueError("has a number that is too large, or is nested too deeply") from None


def _checked_path(path: str) -> str:
    _compiled(path)
    return path


class Distilled(BaseModel):
    data: Any
    notes: list[str]  # what was left out


class View(BaseModel):
    jsonpath: Annotated[str, Field(max_length=1000), AfterValidator(_checked_path)] | None = Field(
        None, alias="_jsonpath"
    )
    limit_lines: _Amount | None = Field(None, alias="_limit_lines")
    truncate_bytes: _Amount | None = Field(None, alias="_truncate_bytes")

    @property
    def parameters(self) -> JsonObject:
        return self.model_dump(by_alias=True, exclude_none=True, include=set(View.model_fields))

    def apply(self, data: Any) -> Distilled:
        notes: list[str] = []
        if self.jsonpath is not None:
            data = _select(data, self.jsonpath, notes)
        if self.limit_lines is not None and (shorter := _limit_lines(data, self.limit_lines)) != data:
            data = shorter
            notes.append("_limit_lines cut the data")
        if self.truncate_bytes is not None and (shorter := _truncate(data, self.truncate_bytes)) != data:
            data = shorter
            notes.append("_truncate_bytes cut the data")
        return Distilled(data=data, notes=notes)


WHOLE = View()
_PARAMETERS = {field.alias for field in View.model_fields.values()}


def split(args: JsonObject) -> tuple[JsonObject, View]:
    """The arguments that are the tool's, and the view that the others ask for."""
    try:
        view = View.model_validate({name: value for name, value in args.items() if name in _PARAMETERS})
    except ValidationError as error:
        problem = error.errors()[0]
        message = f"args.{problem['loc'][0]}: {problem['msg'].removeprefix('Value error, ')}"
        raise Refusal(Code.INVALID_ARGS, message) from None
    return {name: value for name, value in args.items() if name not in _PARAMETERS}, view


def _select(result: JsonObject, path: str, notes: list[str]) -> Any:
    query = _compiled(path)
    is_singular = getattr(query, "singular_query", bool)()
    try:
        for root in _roots(result):
            if found := _matches(query, root):
                if len(found) > _MAX_MATCHES:
                    notes.append(f"_jsonpath kept the first {_MAX_MATCHES} matches")
                return found[0] if is_singular else found[:_MAX_MATCHES]
    except Exception:  # noqa: BLE001  (the tool has run, so its answer must not become an error of ours)
        notes.append("_jsonpath could not be evaluated on this result, or takes too much work")
    else:
        notes.append("_jsonpath matched nothing")
    return None if is_singular else []


def _matches(query: "JSONPath | CompoundJSONPath", root: Any) -> list[Any]:
    """A short path can ask for endless work, and the library has no limit, so its function calls are counted."""
    steps, profiler = count(), sys.getprofile()

    def count_step(*_: object) -> None:
        if next(steps) > _MAX_STEPS:
            raise OverflowError

    sys.setprofile(count_step)
    try:
        return [match.obj for match in islice(query.finditer(root), _MAX_MATCHES + 1)]
    finally:
        sys.setprofile(profiler)


def _roots(result: JsonObject) -> Iterator[Any]:
    """What a path is tried on, until it matches. Most tools put their answer as JSON into a text block."""
    yield result
    blocks = result.get("content", [])
    inner = [shallow_json(block.get("text")) for block in blocks]
    if any(each is not None for each in inner):
        opened = [block if each is None else block | {"text": each} for block, each in zip(blocks, inner, strict=True)]
        yield result | {"content": opened}
    yield from (each for each in [result.get("structuredContent"), *inner] if isinstance(each, dict | list))


def _limit_lines(data: Any, limit: int) -> Any:
    """Every text is cut to `limit` lines. For a list, such as the matches of a path, an item is a line."""
    if isinstance(data, list) and len(data) > limit:
        return [*_limit_lines(data[:limit], limit), f"[… {len(data) - limit} more items]"]

    def cut(value: Any) -> Any:
        lines = value.removesuffix("\n").split("\n", limit) if isinstance(value, str) else []
        if len(lines) <= limit:
            return value
        more = lines[limit].count("\n") + 1
        return "\n".join([*lines[:limit], f"[… {more} more lines]"])

    return map_scalars(data, cut)


def _truncate(data: Any, limit: int) -> Any:
    if isinstance(data, str):
        return _cut_text(data, limit)
    if len(text := encode(data)) <= limit:
        return data
    blocks = data.get("content") if isinstance(data, dict) else None
    if not isinstance(blocks, list) or not all(isinstance(block, dict) and "type" in block for block in blocks):
        return _cut_text(text.decode(), limit)
    return _truncate_result(data, limit)


def _truncate_result(result: JsonObject, room: int) -> JsonObject:
    """Still a tool result. Its blocks share the room in order, and what cannot be cut is kept whole or left out."""
    blocks: list[JsonObject] = []
    for place, block in enumerate(result["content"]):
        text = block.get("text") if block["type"] == "text" else None
        size = len(text.encode() if isinstance(text, str) else encode(block))
        if size > room:
            kept = [block | {"text": _cut_text(text, room)}] if isinstance(text, str) else []
            left_out = len(result["content"]) - place - len(kept)
            blocks += kept + ([{"type": "text", "text": f"[… {left_out} more blocks]"}] if left_out else [])
            room = 0
            break
        blocks.append(block)
        room -= size
    shorter = result | {"content": blocks}
    if "structuredContent" in result and len(encode(result["structuredContent"])) > room:
        del shorter["structuredContent"]
    return shorter


def _cut_text(text: str, limit: int) -> str:
    if len(raw := text.encode()) <= limit:
        return text
    kept = raw[:limit].decode(errors="ignore")  # drops a character that was cut in two
    return f"{kept}[… {len(raw) - len(kept.encode())} more bytes]"
