from collections.abc import Callable
from functools import wraps
from typing import Any


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method with `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @wraps(original)
    def replacement(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, replacement)
