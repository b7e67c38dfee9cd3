"""Short cuts that change no answer."""

from functools import cache
from typing import Any

from moto.core import responses
from moto.core.serialize import BaseJSONSerializer

from callgate_cli.local.repairs.patching import around


def apply() -> None:
    responses.method_names_from_class = cache(responses.method_names_from_class)
    around(BaseJSONSerializer, "_serialize_type_structure", _plain_attribute_as_it_is)


def _plain_attribute_as_it_is(serialize: Any, serializer: Any, out: Any, value: Any, shape: Any, key: str) -> None:
    """moto would try a dozen spellings of each of the ten types that a DynamoDB attribute can have."""
    if shape.name == "AttributeValue" and isinstance(value, dict) and isinstance(value.get("S", value.get("N")), str):
        out[key] = value
    else:
        serialize(serializer, out, value, shape, key)
