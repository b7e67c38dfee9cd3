"""The upstream of every gateway that is measured: echo_server.py PORT FURTHER_TOOLS"""

import sys

from mcp.server.mcpserver import MCPServer


def echo(text: str) -> str:
    """Answer with the text."""
    return text


server = MCPServer("echo", log_level="WARNING")
for name in ["echo", *(f"tool_{number}" for number in range(int(sys.argv[2])))]:
    server.add_tool(echo, name)
server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
