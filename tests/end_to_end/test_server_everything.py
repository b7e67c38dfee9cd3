"""Against an MCP server that others wrote, in another language and for the older protocol."""

import os
import socket
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.support.dev import Dev
from tests.support.node import NODE, require_node
from tests.support.people import configuration, error_of
from tests.support.rig import eventually
from tests.support.upstream import closed_port

SERVER = NODE / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"


@pytest.fixture
def everything():
    require_node()
    port = closed_port()

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    command = ["node", "--require", NODE / "loopback-only.cjs", SERVER, "streamableHttp"]
    with subprocess.Popen(
        command, env={"PATH": os.environ["PATH"], "PORT": str(port)}, stdout=subprocess.DEVNULL
    ) as server:
        try:
            eventually(is_listening)
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}/mcp")
        finally:
            server.kill()


def test_its_tools_are_listed_checked_gated_and_run(everything, tmp_path):
    policy = {"deny": ["bank.get-env", "bank.gzip-*"], "requireApproval": ["bank.get-sum"]}
    with Dev(tmp_path, configuration(everything, policy=policy)) as dev:
        agent = dev.agent
        listed = {each["tool"] for each in agent.get("/v1/capabilities").json()["capabilities"]}
        assert {"echo", "get-sum", "get-tiny-image"} <= listed
        assert "get-env" not in listed

        assert agent.call("echo", {"message": "é😀"}).json()["data"] == {
            "content": [{"type": "text", "text": "Echo: é😀"}]
        }
        assert "image" in [block["type"] for block in agent.call("get-tiny-image").json()["data"]["content"]]
        assert (
            "humidity"
            in agent.call("get-structured-content", {"location": "Chicago"}).json()["data"]["structuredContent"]
        )
        assert agent.call("trigger-long-running-operation", {"duration": 1, "steps": 2}).json()["ok"]
        assert error_of(agent.call("get-env"))[1] == "POLICY_DENIED"
        assert error_of(agent.call("get-sum", {"a": 1}))[1] == "INVALID_ARGS"

        pending = agent.start("get-sum", {"a": 2, "b": 40})
        dev.approver.approve(pending)
        assert "42" in agent.fetch(pending, wait=25).json()["data"]["content"][0]["text"]
