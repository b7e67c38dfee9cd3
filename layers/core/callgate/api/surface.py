"""Which function serves which routes. A test holds template.yaml to this."""

from importlib import import_module

from callgate.api.routing import Route

# Approvals and the admin's routes have functions of their own, so that agents waiting in intake cannot starve them.
MODULES = {
    "intake": ("about", "calls", "batches", "sessions", "capabilities", "policy"),
    "approval_callback": ("approvals", "callbacks"),
    "console": ("admin_calls", "suspensions", "servers", "audit"),
}


def routes_of(function: str) -> list[Route]:
    """Imported only now, so that a function's cold start loads only its own."""
    return [route for name in MODULES[function] for route in import_module(f"callgate.api.routes.{name}").routes]


def all_routes() -> list[Route]:
    return [route for function in MODULES for route in routes_of(function)]
