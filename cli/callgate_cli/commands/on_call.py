"""What an admin does in an incident."""

from typing import Annotated

import typer

from callgate_cli import output
from callgate_cli.commands.declaring import group, remote
from callgate_cli.gateway import Gateway
from callgate_cli.output import Exit, Row

app = group()


@remote(app)
def suspend(
    gateway: Gateway,
    principal: str | None = None,
    user: str | None = None,
    tool: Annotated[str | None, typer.Option(help="A capability id, or a glob.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every call.")] = False,
    cancel_pending: Annotated[bool, typer.Option("--cancel-pending", help="Also cancel what waits.")] = False,
    reason: str | None = None,
) -> None:
    """Stop the calls of a principal, a user or a tool, within 5 s (admin)."""
    named = {"principal": principal, "user": user, "tool": tool, "all": everything}
    if sum(map(bool, named.values())) != 1:
        output.fail("Give exactly one of --principal, --user, --tool and --all.", Exit.USAGE)
    answer = gateway.ask("POST", "/v1/suspensions", body=named | {"cancel_pending": cancel_pending, "reason": reason})
    gateway.show(answer["suspension"], f"Suspended. To lift it: callgate resume {answer['id']}")


def _covers(row: Row) -> str:
    return next((f"{scope} {row[scope]}" for scope in ("principal", "user", "tool") if scope in row), "all calls")


@remote(app)
def resume(gateway: Gateway, suspension_id: Annotated[str | None, typer.Argument()] = None) -> None:
    """Lift a suspension (admin). Without an id, list those in force."""
    if suspension_id:
        lifted = gateway.ask("DELETE", "/v1/suspensions/{}", suspension_id)["suspension"]
        gateway.show(lifted, f"Lifted the suspension of {_covers(lifted)}.")
        return
    gateway.table(
        gateway.ask("GET", "/v1/suspensions")["suspensions"],
        {"id": "id", "covers": _covers, "by": "operator", "since": "created_at", "reason": "reason"},
        if_empty="Nothing is suspended.",
    )


@remote(app)
def offboard(gateway: Gateway, user: str) -> None:
    """Suspend a user, cancel their waiting calls, and disconnect their accounts (admin)."""
    answer = gateway.ask("POST", "/v1/offboard", body={"user": user})
    gateway.show(
        answer, f"Suspended {user} ({answer['suspension_id']}). Accounts disconnected: {len(answer['disconnected'])}."
    )
