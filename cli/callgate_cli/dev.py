"""`callgate dev`: the local stack in the foreground."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from callgate.domain.config import Config
from callgate.domain.config_types import SECRET_REFERENCE
from callgate_cli import bundle, config_file
from callgate_cli.local import instances

_SHOP_START_SECS = 30


class StartFailed(Exception):
    pass


def serve(config: Config | None, port: int, secrets: dict[str, str], functions: dict[str, tuple[Path, str]]) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, _interrupt_once)
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        listener = cleanup.enter_context(_listen(port))
        shop_port = cleanup.enter_context(_example_shop()) if config is None else None
        cleanup.enter_context(instances.preloaded_parent())
        from callgate_cli.local.stack import LocalStack  # moto loads here while the parent loads on another core

        if config is None:
            _await_port(shop_port or 0)
            config, _ = config_file.load(bundle.SHOP / "callgate.yaml", {"SHOP_PORT": str(shop_port)})
        for name in sorted(_secrets_named_by(config) - secrets.keys()):
            print(f"warning: ${{secret:{name}}} has no value; pass --secret {name}=VALUE", file=sys.stderr)
        stack = cleanup.enter_context(LocalStack(listener, config, secrets, functions))
        lines = [
            f"Callgate is ready at {stack.url}",
            f"AWS is emulated at {stack.aws_url}. All data is in memory, and is lost when this stops.",
        ]
        if shop_port:
            lines.append("It serves the example shop. Send one of these keys as `Authorization: Bearer <key>`:")
            lines += [
                f"  {name:<12} {each.key:<18} {', '.join(each.roles)}" for name, each in config.principals.items()
            ]
        print("\n".join(lines), flush=True)
        while True:
            time.sleep(3600)


def _interrupt_once(*_: object) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)  # a second signal must not cut the clean-up short
    raise KeyboardInterrupt


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port), backlog=512)
    except OSError as error:
        raise StartFailed(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Pass another --port."
        ) from None


def _secrets_named_by(config: Config) -> set[str]:
    names: set[str] = set()
    config.model_dump(context=lambda credential, _: names.update(SECRET_REFERENCE.findall(credential)))
    return names


@contextmanager
def _example_shop() -> Iterator[int]:
    with _listen(0) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, bundle.SHOP / "server.py", "--port", str(port)]) as shop:
        try:
            yield port
        finally:
            shop.kill()


def _await_port(port: int) -> None:
    give_up_at = time.monotonic() + _SHOP_START_SECS
    while time.monotonic() < give_up_at:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise StartFailed("The example shop did not start.")
