"""One open session with an MCP server over Streamable HTTP."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx2
from mcp import Client, ClientSession
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.inbound import find_invalid_x_mcp_header, mcp_param_headers, x_mcp_header_map
from mcp_types import Implementation, PingRequest, Request
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter, ValidationError

from callgate.domain.breaker import Health
from callgate.domain.catalog import Tool
from callgate.domain.errors import Code, Reach
from callgate.domain.jsontext import JsonObject
from callgate.domain.limits import MAX_RESULT_BYTES, MIB
from callgate.upstreams.outcomes import UpstreamFailure, unreachable
from callgate.upstreams.wire import Exchange, Wire

# Plain objects both ways: the SDK's models would drop the fields that they do not know.
_RAW: TypeAdapter[Any] = TypeAdapter(dict[str, Any])
_RawRequest = Request[dict[str, Any], str]

_MAX_TOOL_PAGES = 5000
_CANCEL_GRACE_SECS = 0.2


@dataclass(frozen=True)
class Endpoint:
    server: str
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    account: str | None = None  # whose token is in the headers


@dataclass(frozen=True)
class ToolCall:
    call_id: str
    tool: Tool
    args: JsonObject = field(repr=False)
    continuation: JsonObject = field(repr=False)
    traceparent: str
    timeout_ms: int


def too_large() -> UpstreamFailure:
    message = f"The tool ran, but its result is over the limit of {MAX_RESULT_BYTES // MIB} MiB."
    return UpstreamFailure(Code.RESULT_TOO_LARGE, message, Reach.COMPLETED, Health.GOOD)


class McpSession:
    def __init__(self, endpoint: Endpoint, session: ClientSession, wire: Wire) -> None:
        self.server = endpoint.server
        self._has_user_token = endpoint.account is not None
        self._session = session
        self._wire = wire
        self.has_failed = False  # then it is not used again: the server may have been replaced

    @classmethod
    @asynccontextmanager
    async def open(cls, endpoint: Endpoint, wire: Wire) -> AsyncIterator["McpSession"]:
        # No compression, so that the cap on the wire is a cap on memory.
        headers = {"Accept-Encoding": "identity", **endpoint.headers}
        async with httpx2.AsyncClient(transport=wire, headers=headers, timeout=None, max_redirects=3) as http:
            transport = streamable_http_client(
                endpoint.url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
            )
            about_us = Implementation(name="callgate", version="1")
            async with Client(transport, client_info=about_us, cache=None, validate_tool_results=False) as client:
                # The session and not the client, whose call_tool sends a call again after some errors.
                yield cls(endpoint, client.session, wire)

    @property
    def last_status(self) -> int | None:
        return self._wire.last_status

    @property
    def _is_sessionless(self) -> bool:
        return self._session.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def check(self) -> None:
        """Make sure that the server still takes this session and token. A call that found out would be unknown."""
        if not self._is_sessionless:
            await self._session.send_request(PingRequest(), _RAW)
        elif self._has_user_token:
            await self._session.send_discover(self._session.protocol_version or "")

    async def list_tools(self) -> list[JsonObject]:
        tools: dict[str, JsonObject] = {}
        params: JsonObject = {}
        for _ in range(_MAX_TOOL_PAGES):
            page = await self._session.send_request(_RawRequest(method="tools/list", params=params), _RAW)
            tools |= {tool["name"]: tool for tool in page["tools"]}
            if page.get("nextCursor") in (None, "", params.get("cursor")):
                return list(tools.values())
            params = {"cursor": page["nextCursor"]}
        raise unreachable(self.server, "its list of tools does not end")

    async def call(self, call: ToolCall, exchange: Exchange, scope: anyio.CancelScope) -> JsonObject | None:
        """Send the call once. None if `scope` was cancelled, in which case the server has been told."""
        exchange.headers = {"Idempotency-Key": call.call_id, "traceparent": call.traceparent}
        if self._is_sessionless and find_invalid_x_mcp_header(call.tool.input_schema) is None:
            exchange.headers |= mcp_param_headers(x_mcp_header_map(call.tool.input_schema), call.args)
        params = {"name": call.tool.name, "arguments": call.args, "_meta": {"traceparent": call.traceparent}}
        request = _RawRequest(method="tools/call", params=params | call.continuation)
        self._wire.exchange = exchange
        try:
            with scope, anyio.move_on_after(call.timeout_ms / 1000):
                result: JsonObject = await self._session.send_request(request, _RAW)
                return result
        except (MCPError, ValidationError) as error:
            self.has_failed = True
            raise self._failure(error, exchange) from None
        finally:
            self._wire.exchange = None
        self.has_failed = True
        # The SDK tells the server from a task of its own, which must run before the function is frozen.
        await anyio.sleep(_CANCEL_GRACE_SECS)
        if scope.cancel_called:
            return None
        if not exchange.sent:
            raise unreachable(self.server, f"no connection within {call.timeout_ms} ms")
        message = f"{self.server} did not answer within {call.timeout_ms} ms. The call may have taken effect."
        raise UpstreamFailure(Code.UPSTREAM_TIMEOUT, message, Reach.UNKNOWN, Health.BAD)

    def _failure(self, error: Exception, exchange: Exchange) -> UpstreamFailure:
        if not exchange.sent:
            return unreachable(self.server, describe(error, None))
        if exchange.too_large:
            return too_large()
        is_down = isinstance(error, ConnectionClosedError) or (exchange.status or 0) >= 500
        message = f"{self.server} gave no result: {describe(error, exchange.status)}. The call may have taken effect."
        failure = UpstreamFailure(Code.UPSTREAM_ERROR, message, Reach.UNKNOWN, Health.BAD if is_down else Health.UNTOLD)
        failure.is_unauthorized = exchange.status == 401
        return failure


def describe(error: BaseException, status: int | None) -> str:
    """An error in words that quote no URL and no header, since either may hold a credential."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, ConnectionClosedError):
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if cause is not None:
            return f"TLS failed ({cause.reason})"
        return (
            "the connection failed" if isinstance(error.__cause__, httpx2.ConnectError) else "the connection was lost"
        )
    if status is not None and 300 <= status < 400:
        return f"it redirects elsewhere (HTTP {status})"
    if isinstance(error, MCPError) and not error.message.startswith("Failed to parse"):
        return error.message + (f" (HTTP {status})" if status and status >= 400 else "")
    if isinstance(error, MCPError | ValidationError):
        return "its answer is not valid MCP"
    return type(error).__name__
