"""The commands. Each imports what it needs when it runs, so that --help stays quick."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from callgate.domain.config import Config

app = typer.Typer(
    help="A gateway between AI agents and their tools.", no_args_is_help=True, pretty_exceptions_enable=False
)
config_app = typer.Typer(help="Work with configuration files.", no_args_is_help=True)
app.add_typer(config_app, name="config")


@app.command()
def dev(
    config: Annotated[
        Path | None, typer.Option(help="A YAML or JSON file. Without it, an example shop is served.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 takes a free one.")] = 9090,
    secret: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="The value of ${secret:NAME}.")] = None,
    function: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE[:HANDLER]", help="Python code that stands in for a function of lambdaServers."),
    ] = None,
) -> None:
    """Run Callgate on this machine, on an emulator of AWS, until interrupted."""
    if not all(map(importlib.util.find_spec, ("moto", "flask"))):
        _fail('The local stack is not installed. Install Callgate with its extra, as "callgate[local]".')
    if not all("=" in each for each in secret or []):
        _fail("--secret takes NAME=VALUE.")
    from callgate_cli.dev import StartFailed, serve

    try:
        serve(
            _load(config) if config else None,
            port,
            dict(each.split("=", 1) for each in secret or []),
            dict(map(_function, function or [])),
        )
    except StartFailed as error:
        _fail(str(error))


def _function(option: str) -> tuple[str, tuple[Path, str]]:
    name, _, place = option.partition("=")
    file, _, handler = place.partition(":")
    if not (file.endswith(".py") and Path(file).is_file()):
        _fail(f"--function takes NAME=FILE[:HANDLER], and {file or option} is no Python file.")
    return name, (Path(file).resolve(), handler or "handler")


@config_app.command()
def validate(file: Path) -> None:
    """Check a configuration file. The exit code is 1 if it has errors."""
    config = _load(file)
    print(f"{file} is valid: {len(config.servers)} servers, {len(config.principals)} principals.")


def _load(file: Path) -> "Config":
    from callgate_cli.config_file import ConfigError, load

    try:
        config, warnings = load(file, os.environ)
    except ConfigError as error:
        _fail(str(error))
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return config


def _fail(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(1)
