"""CEL expressions over a call: `args`, `tool` and `caller`."""

from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings

from callgate.domain.identity import Caller
from callgate.domain.jsontext import JsonObject

_INTEGERS = range(-(2**63), 2**63)
_NUMBERS = (cel.Type.INT, cel.Type.UINT, cel.Type.DOUBLE)


class ExpressionFailed(Exception):
    pass


@cache
def _environment() -> cel.Env:
    mapping = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    variables = {"args": mapping, "tool": cel.Type.STRING, "caller": mapping}
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()])


@lru_cache(maxsize=4096)
def _compiled(source: str) -> cel.Expression:
    return _environment().compile(source)


def _checked(source: str, types: tuple[cel.Type, ...], expected: str) -> str:
    try:
        result_type = _compiled(source).return_type()
    except RuntimeError as error:
        reason = str(error).splitlines()[0].removeprefix("INVALID_ARGUMENT: ").removeprefix("ERROR: <input>:")
        raise ValueError(f"is not valid CEL: {reason}") from None
    if result_type not in (*types, cel.Type.DYN):
        raise ValueError(f"must give {expected}")
    return source


def condition(source: str) -> str:
    return _checked(source, (cel.Type.BOOL,), "true or false")


def amount(source: str) -> str:
    return _checked(source, _NUMBERS, "a number")


class Facts:
    """What expressions may look at. Without `args`, only those that do not depend on them have a value."""

    def __init__(self, caller: Caller, args: JsonObject | None) -> None:
        self._caller = caller
        self._args = args
        self._variables: JsonObject | None = None

    def holds(self, source: str, tool: str) -> bool:
        result: bool = self._evaluate(source, tool, (cel.Type.BOOL,), "true or false")
        return result

    def number(self, source: str, tool: str) -> int | float:
        result: int | float = self._evaluate(source, tool, _NUMBERS, "a number")
        return result

    def _evaluate(self, source: str, tool: str, types: tuple[cel.Type, ...], expected: str) -> Any:
        if self._variables is None:
            caller = self._caller
            who = {"principal": caller.principal, "user": caller.user, "tenant": caller.tenant}
            self._variables = {"caller": who | {"roles": list(caller.identity.roles)}}
            if self._args is not None:
                self._variables["args"] = _representable(self._args)
        try:
            result = _compiled(source).eval(data=self._variables | {"tool": tool})
        except RuntimeError as error:
            raise ExpressionFailed(_whole_or_nothing(str(error))) from None
        if result.type() == cel.Type.ERROR:  # errors come back as values
            raise ExpressionFailed(_whole_or_nothing(str(result.value()).partition(": ")[2]))
        if result.type() not in types:
            raise ExpressionFailed(f"it did not give {expected}")
        return result.value()


def _whole_or_nothing(reason: str) -> str:
    """It may quote a secret, and half of one would not be recognised when it is scrubbed."""
    return reason if len(reason) <= 200 else "its error is too long to show"


def _representable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_representable(key): _representable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_representable(each) for each in value]
    if isinstance(value, str):
        # The binding ends a string at its first NUL, so a rule would judge less than the upstream gets.
        return value.replace("\0", "\N{SYMBOL FOR NULL}")
    if type(value) is int and value not in _INTEGERS:
        with suppress(OverflowError):
            return float(value)
    return value
