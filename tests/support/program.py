"""An MCP server on standard input and output, of the older generation. It notes what it is sent in a file."""

import json
import os
import sys
from pathlib import Path

if "--fail" in sys.argv:
    sys.exit(f"Error: the token {os.environ['API_TOKEN']} was refused")

for line in sys.stdin:
    request = json.loads(line)
    with Path(sys.argv[1]).open("a") as notes:
        print(request["method"], file=notes)
    args = request.get("params", {}).get("arguments", {})
    if args.get("crash"):
        sys.exit(1)
    text = "x" * args.get("size", 0) or f"{os.getpid()} {os.environ.get('API_TOKEN')}"
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "serverInfo": {"name": "p", "version": "1"},
        },
        "ping": {},
        "tools/list": {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": text}]},
    }
    if "id" in request and not args.get("stall"):
        known = request["method"] in results
        outcome = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "What?"}}
        print("a line of its log, where it should not be")
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
