"""An event loop in a thread of its own, on which connections stay warm between invocations."""

import asyncio
import concurrent.futures
import logging
import ssl
import threading
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, TypeVar

import anyio
import httpx2

from callgate.domain.errors import Reach
from callgate.domain.jsontext import JsonObject
from callgate.upstreams.line import IsCancelled
from callgate.upstreams.outcomes import Cancelled
from callgate.upstreams.wire import Exchange

T = TypeVar("T")

# Sends a call within the scope, and gives None if the scope was cancelled.
Send = Callable[[Exchange, anyio.CancelScope], Coroutine[Any, Any, JsonObject | None]]

_CANCEL_POLL_SECS = 0.1
_TRUST_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # for plain http, which need not wait for CA files to be parsed


class Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="upstreams", daemon=True).start()
        # These libraries log URLs and the messages that they cannot parse, unredacted.
        for name in ("mcp", "client", "httpx2", "httpcore2"):
            logging.getLogger(name).setLevel(logging.CRITICAL)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx2.create_ssl_context()

    def tls_for(self, url: str) -> ssl.SSLContext:
        return self._tls if url.lower().startswith("https") else _TRUST_NOBODY

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def call(self, send: Send, is_cancelled: IsCancelled) -> JsonObject:
        exchange, scopes = Exchange(), []

        async def in_scope() -> JsonObject | None:
            scopes.append(anyio.CancelScope())
            return await send(exchange, scopes[0])

        answer = asyncio.run_coroutine_threadsafe(in_scope(), self._loop)
        while not concurrent.futures.wait([answer], timeout=_CANCEL_POLL_SECS).done:
            if scopes and is_cancelled():
                self._loop.call_soon_threadsafe(scopes[0].cancel)
                break
        if (result := answer.result()) is None:
            raise Cancelled(Reach.UNKNOWN if exchange.sent else Reach.NOT_STARTED)
        return result
