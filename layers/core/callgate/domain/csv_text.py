"""CSV that a spreadsheet shows and does not run."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from callgate.domain.jsontext import encode

_FORMULA_START = r"[\s\"\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]"
# Where the list separator is a semicolon, a spreadsheet starts a new cell there, and at a line break, despite quotes.
_FORMULA = re.compile(rf"(^|[;\t\r\n])(?={_FORMULA_START})|^(?=[\t\r])")


def rows(table: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in table)
    return text.getvalue().encode()


def _cell(value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else encode(value).decode()
    return _FORMULA.sub(lambda found: f"{found[1] or ''}'", text).replace("\x00", "\ufffd")
