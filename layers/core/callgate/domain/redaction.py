"""Hiding secrets from everyone but the upstream and the caller."""

import json
import re
from collections.abc import Iterable
from typing import Any

from callgate.domain.errors import Code, Refusal
from callgate.domain.jsontext import embedded_json, encode, map_scalars, scalars
from callgate.domain.limits import MAX_NESTING

REDACTED = "<redacted>"
ALWAYS_REDACTED = (
    "token", "api_key", "apikey", "password", "secret", "authorization", "auth", "access_token", "private_key", "bearer"
)  # fmt: skip

# JSON in text in JSON can nest without end. What lies deeper than this is hidden unread.
_MAX_DEPTH = 2 * MAX_NESTING
# Anything shorter is scrubbed only where it stands alone, or a secret "1" would eat every number.
_SHORTEST_SUBSTRING = 4
# Bounds on secrets times characters, for a plain search and for a pattern. Past them, all text is hidden instead.
_MAX_SEARCH_WORK = 10**9
_MAX_PATTERN_WORK = 5 * 10**7


class Redactor:
    def __init__(self, extra_keys: Iterable[str] = (), values: Iterable[str] = ()) -> None:
        """`values` are secret under any key."""
        self._values = set(values)
        self._keys = {key.casefold() for key in (*ALWAYS_REDACTED, *extra_keys)}

    def redact(self, value: Any) -> Any:
        """`value` with everything under a secret key replaced: at any depth, in any case, and in text that is JSON."""
        return self._redact(value, [], 0)

    def secrets_in(self, value: Any) -> set[str]:
        """The texts that `redact` would hide."""
        hidden: list[Any] = []
        self._redact(value, hidden, 0)
        found: set[str] = set()
        while texts := {str(each) for each in scalars(hidden) if each not in (None, "") and not isinstance(each, bool)}:
            hidden = [embedded_json(text) for text in texts - found]  # a secret that is JSON has secret parts
            found |= texts
        return found

    def restore(self, edited: Any, original: Any, path: str = "args") -> Any:
        """Put the real values back wherever an editor left `<redacted>` in place."""
        if encode(edited) == encode(self.redact(original)):
            return original
        if isinstance(edited, dict):
            known = original if isinstance(original, dict) else {}
            return {key: self._restore_member(key, each, known, f"{path}.{key}") for key, each in edited.items()}
        if isinstance(edited, list):
            return self._restore_items(edited, original if isinstance(original, list) else [], path)
        if not isinstance(edited, str) or REDACTED not in edited:
            return edited
        if (inner := embedded_json(edited)) is not None:
            return encode(self.restore(inner, embedded_json(original), path)).decode()
        raise Refusal(Code.INVALID_ARGS, f"{path} holds {REDACTED}, but no value was hidden there.")

    def _restore_member(self, key: str, edited: Any, known: dict[str, Any], path: str) -> Any:
        if edited == REDACTED and key in known and key.casefold() in self._keys:
            return known[key]
        return self.restore(edited, known.get(key), path)

    def _restore_items(self, edited: list[Any], known: list[Any], path: str) -> list[Any]:
        """Items may have moved, and must not be handed a neighbour's secret."""
        shown = [encode(self.redact(each)) for each in known]
        places: dict[bytes, list[int]] = {}
        for place, text in enumerate(shown):
            places.setdefault(text, []).append(place)
        texts = [encode(each) for each in edited]
        in_place = len(edited) == len(known) and all(
            text == shown[place] or text not in places for place, text in enumerate(texts)
        )
        restored = []
        for place, (item, text) in enumerate(zip(edited, texts, strict=True)):
            sources = [place] if in_place else places.get(text, [])
            if len(sources) != 1 and REDACTED.encode() in text:
                raise Refusal(
                    Code.INVALID_ARGS,
                    f"{path}[{place}] holds {REDACTED}, but items were moved, added or removed, "
                    "so it is unclear which hidden value is meant.",
                )
            restored.append(self.restore(item, known[sources[0]], f"{path}[{place}]") if len(sources) == 1 else item)
        return restored

    def _redact(self, value: Any, hidden: list[Any], depth: int) -> Any:
        if depth > _MAX_DEPTH:
            hidden.append(value)
            return REDACTED
        if isinstance(value, dict):
            shown = {}
            for key, each in value.items():
                if key.casefold() in self._keys:
                    hidden.append(each)
                    shown[key] = REDACTED
                else:
                    shown[key] = self._redact(each, hidden, depth + 1)
            return shown
        if isinstance(value, list):
            return [self._redact(each, hidden, depth + 1) for each in value]
        if self._values and str(value) in self._values:
            hidden.append(value)
            return REDACTED
        if (inner := embedded_json(value)) is not None:
            before = len(hidden)
            shown = self._redact(inner, hidden, depth + 1)
            if len(hidden) > before:
                return json.dumps(shown, ensure_ascii=False)
        return value


def scrub(value: Any, secrets: set[str]) -> Any:
    """`value` without the given secrets, for text that may quote them: a tool's answer or its error."""
    if not secrets:
        return value
    text = "\n".join(map(str, scalars(value)))
    spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
    if len(spellings) * len(text) <= _MAX_SEARCH_WORK:
        spellings = {each for each in spellings if each in text}
    if not spellings:
        return value
    if len(spellings) * len(text) > _MAX_PATTERN_WORK:
        return map_scalars(value, lambda each: REDACTED if isinstance(each, str) or str(each) in secrets else each)
    pattern = re.compile(
        "|".join(
            re.escape(each) if len(each) >= _SHORTEST_SUBSTRING else rf"(?<!\w){re.escape(each)}(?!\w)"
            for each in sorted(spellings, key=len, reverse=True)
        )
    )

    def clean(each: Any) -> Any:
        if isinstance(each, str):
            return pattern.sub(REDACTED, each)
        return REDACTED if type(each) in (int, float) and str(each) in secrets else each

    return map_scalars(value, clean)


def _spellings(secret: str) -> tuple[str, ...]:
    """As it is, and as it looks between quotes."""
    return secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1]
