"""One operation of an HTTP API, and the request that arguments make of it."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, quote

from pydantic import BaseModel

from callgate.domain.errors import Code, Refusal
from callgate.domain.jsontext import JsonObject, encode

FORM = "application/x-www-form-urlencoded"
BODY = "body"

_MAX_URL_LENGTH = 32_768
_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
# A proxy may decode a segment before it resolves dots, and some servers drop what follows a semicolon.
_CLIMBS = re.compile(r"(^|[/\\])\.\.?($|[/\\;])")


class Parameter(BaseModel, frozen=True):
    name: str
    place: Literal["path", "query", "header"]
    style: str  # OpenAPI's, or "json"
    explode: bool = False


class Body(BaseModel, frozen=True):
    media_type: str
    is_flat: bool = False  # its fields are arguments; else the whole is the argument `body`
    is_required: bool = False
    fields: dict[str, Parameter] = {}  # of a form, where they have a style of their own


class HttpRequest(NamedTuple):
    method: str
    path: str  # percent-encoded, like the query
    query: str
    headers: dict[str, str]
    content: bytes | None


class Operation(BaseModel, frozen=True):
    method: str
    path: str
    parameters: dict[str, Parameter] = {}  # by the argument's name
    body: Body | None = None

    def request(self, args: JsonObject) -> HttpRequest:
        """Raises if an argument could be read as more than its own value."""
        given = {name: each for name, each in self.parameters.items() if args.get(name) is not None}
        path, _, fixed_query = self.path.partition("?")
        query = [fixed_query] if fixed_query else []
        others = {each.name for each in self.parameters.values() if each.place == "query"}
        others |= {name for name, _ in parse_qsl(fixed_query, keep_blank_values=True)}
        headers: dict[str, str] = {}
        for name, parameter in given.items():
            if parameter.place == "query":
                query += _pairs(name, parameter, args[name], others)
            elif parameter.place == "header":
                headers[parameter.name] = _header(name, parameter, args[name])
        content = self._content(args)
        if self.body and content is not None:
            headers["Content-Type"] = self.body.media_type
        path = "/".join(self._segment(each, args) for each in path.split("/"))
        if len(path) + sum(len(each) + 1 for each in query) > _MAX_URL_LENGTH:
            raise Refusal(Code.INVALID_ARGS, f"The arguments make a URL of over {_MAX_URL_LENGTH} characters.")
        return HttpRequest(self.method, path, "&".join(query), headers, content)

    def _segment(self, template: str, args: JsonObject) -> str:
        names = {each.name: name for name, each in self.parameters.items() if each.place == "path"}
        parts = re.split(r"\{([^}]*)\}", template)
        for place in range(1, len(parts), 2):
            name = names[parts[place]]
            words = _words(value := args.get(name))
            if value is None or not words or not all(words) or any(map(_CLIMBS.search, words)):
                raise _invalid(name, "is part of a path, so it cannot be empty or have . or .. as a step")
            parts[place] = _in_path(self.parameters[name], value)
        parts[::2] = [quote(each, safe="%:@!$&'()*+,;=") for each in parts[::2]]
        if (segment := "".join(parts)) != template and segment in (".", ".."):
            raise _invalid(name, "is part of a path, so it cannot make . or .. of its step")
        return segment

    def _content(self, args: JsonObject) -> bytes | None:
        if (body := self.body) is None:
            return None
        rest = {name: value for name, value in args.items() if name not in self.parameters}
        if not rest and not body.is_required:
            return None
        value = rest if body.is_flat else rest.get(BODY)
        if body.media_type != FORM:
            return value.encode() if isinstance(value, str) and "json" not in body.media_type else encode(value)
        if not isinstance(value, dict):
            raise _invalid(BODY, "is sent as a form, so it must be an object")
        pairs = [
            pair
            for name, each in value.items()
            if each is not None
            for pair in _pairs(name, body.fields.get(name) or _form_field(name, each), each, set(value))
        ]
        return "&".join(pairs).encode()


def _form_field(name: str, value: Any) -> Parameter:
    if "[" in name:  # a[b] would be a second way to write what policy has checked as a.b
        raise _invalid(name, "cannot have a bracket in its name")
    return Parameter(name=name, place="query", style="json" if isinstance(value, dict) else "form", explode=True)


def _invalid(name: str, problem: str) -> Refusal:
    return Refusal(Code.INVALID_ARGS, f"args.{name[:200]} {problem}.")


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # a schema takes 1.0 for an integer, and a server would not
    return value if isinstance(value, str) else encode(value).decode()


def _escaped(value: Any) -> str:
    return quote(_text(value), safe="")


def _words(value: Any) -> list[str]:
    """A list's items, an object's names and values in turn, or the one value."""
    if isinstance(value, dict):
        return [_text(each) for pair in value.items() for each in pair]
    return [_text(each) for each in (value if isinstance(value, list) else [value])]


def _exploded(value: Any, escape: Any = _escaped) -> list[str]:
    if isinstance(value, dict):
        return [f"{escape(name)}={escape(each)}" for name, each in value.items()]
    return [escape(each) for each in _words(value)]


def _in_path(parameter: Parameter, value: Any) -> str:
    if parameter.style == "json":
        return _escaped(encode(value).decode())
    parts = _exploded(value) if parameter.explode else [",".join(map(_escaped, _words(value)))]
    if parameter.style == "label":
        return "." + ".".join(parts)
    if parameter.style == "matrix":
        name = "" if parameter.explode and isinstance(value, dict) else f"{_escaped(parameter.name)}="
        return "".join(f";{name}{each}" for each in parts)
    return ",".join(parts)


def _pairs(argument: str, parameter: Parameter, value: Any, others: set[str]) -> list[str]:
    name = _escaped(parameter.name)
    if parameter.style == "json":
        return [f"{name}={_escaped(encode(value).decode())}"]
    if parameter.style == "deepObject":
        return list(_nested(argument, name, value))
    if not parameter.explode:
        return [f"{name}={_DELIMITERS.get(parameter.style, ',').join(map(_escaped, _words(value)))}"]
    if not isinstance(value, dict):
        return [f"{name}={each}" for each in _exploded(value)]
    if taken := sorted({key.partition("[")[0] for key in value} & (others - {parameter.name})):
        raise _invalid(argument, f"cannot hold {taken[0]}, which is a parameter of its own")
    return _exploded(value)


def _nested(argument: str, name: str, value: Any) -> Iterator[str]:
    if not isinstance(value, dict | list):
        yield f"{name}={'' if value is None else _escaped(value)}"
        return
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        if re.search(r"[\[\]]", str(key)):
            raise _invalid(argument, "cannot have a bracket in a field's name")
        yield from _nested(argument, f"{name}%5B{_escaped(key)}%5D", each)


def _header(argument: str, parameter: Parameter, value: Any) -> str:
    words = _exploded(value, _text) if parameter.explode else _words(value)
    text = encode(value).decode() if parameter.style == "json" else ",".join(words)
    if not re.fullmatch(r"[ -~]*", text):
        raise _invalid(argument, "is sent as a header, so it must be printable ASCII on one line")
    return text.strip()
