"""Warm MCP sessions, kept between invocations on an event loop in a thread of their own."""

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

from callgate.domain.breaker import Health
from callgate.domain.errors import Reach
from callgate.domain.jsontext import JsonObject, digest
from callgate.upstreams.mcp_session import Endpoint, McpSession, ToolCall, describe
from callgate.upstreams.outcomes import UpstreamFailure, unreachable
from callgate.upstreams.wire import Exchange, Wire

T = TypeVar("T")

CONNECT_TIMEOUT_MS = 10_000

_LIST_TIMEOUT_SECS = 60
_CHECK_TIMEOUT_SECS = 2
_CANCEL_POLL_SECS = 0.1
_MAX_SESSIONS = 32
_TRUST_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # for plain http, which need not wait for CA files to be parsed


class Cancelled(Exception):
    def __init__(self, reach: Reach) -> None:
        self.reach = reach


class _Held:
    """A session, held open by a task: the SDK's contexts must be left by the task that entered them."""

    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext) -> None:
        self.wire = Wire(tls)
        self.session: asyncio.Future[McpSession] = asyncio.get_running_loop().create_future()
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._hold(endpoint))

    async def _hold(self, endpoint: Endpoint) -> None:
        try:
            with self._scope:
                async with McpSession.open(endpoint, self.wire) as session:
                    self.session.set_result(session)
                    await anyio.sleep_forever()
        except Exception as error:  # noqa: BLE001  (handed to whoever waits; later, `check` or a call will fail)
            if not self.session.done():
                self.session.set_exception(error)

    @property
    def is_open(self) -> bool:
        return not self._task.done()

    def close(self) -> None:
        self._scope.cancel()


class McpPool:
    """A session is shared only by calls with the very same account, URL and headers."""

    def __init__(self) -> None:
        self._held: dict[str, _Held] = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="mcp", daemon=True).start()
        # These libraries log URLs and the messages that they cannot parse, unredacted.
        for name in ("mcp", "client", "httpx2", "httpcore2"):
            logging.getLogger(name).setLevel(logging.CRITICAL)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx2.create_ssl_context()

    def connect(self, endpoint: Endpoint) -> McpSession:
        """A session that is ready for a call. No call has been sent if this fails."""
        return self._start(self._connect(endpoint)).result()

    def list_tools(self, session: McpSession) -> list[JsonObject]:
        return self._start(self._list_tools(session)).result()

    def call(self, session: McpSession, call: ToolCall, is_cancelled: Callable[[], bool]) -> JsonObject:
        """Send a call, once. `is_cancelled` is asked for as long as the upstream is at work."""
        exchange, scope = Exchange(), self._start(_new_scope()).result()
        answer = self._start(session.call(call, exchange, scope))
        while not concurrent.futures.wait([answer], timeout=_CANCEL_POLL_SECS).done:
            if is_cancelled():
                self._loop.call_soon_threadsafe(scope.cancel)
                break
        if (result := answer.result()) is None:
            raise Cancelled(Reach.UNKNOWN if exchange.sent else Reach.NOT_STARTED)
        return result

    def _start(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _connect(self, endpoint: Endpoint) -> McpSession:
        key = digest(endpoint.server, endpoint.account, endpoint.url, endpoint.headers)
        held = self._held.pop(key, None)
        if held is not None and not await _still_works(held):
            held.close()
            held = None
        held = held or _Held(endpoint, self._tls if endpoint.url.lower().startswith("https") else _TRUST_NOBODY)
        try:
            with anyio.fail_after(CONNECT_TIMEOUT_MS / 1000):
                session = await held.session
        except Exception as error:  # noqa: BLE001  (the SDK raises many kinds, and groups of them)
            held.close()
            refused_us = held.wire.last_status in (401, 403)
            reason = describe(error, held.wire.last_status)
            failure = unreachable(endpoint.server, reason, Health.UNTOLD if refused_us else Health.BAD)
            failure.is_unauthorized = held.wire.last_status == 401
            raise failure from None
        self._held[key] = held
        if len(self._held) > _MAX_SESSIONS:
            self._held.pop(next(iter(self._held))).close()
        return session

    async def _list_tools(self, session: McpSession) -> list[JsonObject]:
        try:
            with anyio.fail_after(_LIST_TIMEOUT_SECS):
                return await session.list_tools()
        except UpstreamFailure:
            raise
        except Exception as error:  # noqa: BLE001  (as above)
            raise unreachable(session.server, describe(error, session.last_status)) from None


async def _new_scope() -> anyio.CancelScope:
    return anyio.CancelScope()


async def _still_works(held: _Held) -> bool:
    if not held.is_open or held.session.result().has_failed:
        return False
    try:
        with anyio.fail_after(_CHECK_TIMEOUT_SECS):
            await held.session.result().check()
    except Exception:  # noqa: BLE001  (whatever the cause, a new session is the cure)
        return False
    return True
