// The official TypeScript client, as an agent would use it: node call-a-tool.mjs URL KEY TOOL ARGUMENTS
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, key, name, args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${key}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
await client.listTools(); // from which it learns the outputSchema that it checks results against

const results = [];
do results.push(await client.callTool({ name, arguments: JSON.parse(args) }));
while (results.at(-1)._meta?.["callgate/status"] && results.length < 60);
console.log(JSON.stringify(results));
await client.close();
