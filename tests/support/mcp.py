"""An MCP client that shows the wire, of either generation."""

MODERN, OLDER = "2026-07-28", "2025-11-25"
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


class Mcp:
    def __init__(self, person, version=OLDER, capabilities=None, *, headers=None, **query):
        self.person, self.version, self.capabilities = person, version, capabilities or {}
        self.headers, self.query = headers or {}, query

    def send(self, method, params=None, *, headers=None, rpc_id=1):
        params, own = dict(params or {}), {"MCP-Protocol-Version": self.version}
        if self.version == MODERN:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
                **params.get("_meta", {}),
            }
            name = params.get("name") or params.get("taskId")
            own |= {"Mcp-Method": method, **({"Mcp-Name": name} if name else {})}
        body = {"jsonrpc": "2.0", "method": method, "params": params, **({"id": rpc_id} if rpc_id else {})}
        return self.person.post("/mcp", json=body, params=self.query, headers=own | self.headers | (headers or {}))

    def ask(self, method, **params):
        answer = self.send(method, params).json()
        assert "result" in answer, answer
        return answer["result"]

    def error(self, method, **params):
        return self.send(method, params).json()["error"]

    def call(self, name, arguments=None, **params):
        return self.ask("tools/call", name=name, arguments=arguments or {}, **params)

    def tools(self):
        pages = [self.ask("tools/list")]
        while "nextCursor" in pages[-1]:
            pages.append(self.ask("tools/list", cursor=pages[-1]["nextCursor"]))
        listed = [tool for page in pages for tool in page["tools"]]
        assert len({tool["name"] for tool in listed}) == len(listed)
        return {tool["name"]: tool for tool in listed}

    def task(self, created):
        return self.ask("tasks/get", taskId=created["taskId"])


def text_of(result):
    return "\n".join(block["text"] for block in result["content"])


def ids_of(pending):
    """What the REST helpers take."""
    return {name.removeprefix("callgate/"): value for name, value in pending["_meta"].items()}
