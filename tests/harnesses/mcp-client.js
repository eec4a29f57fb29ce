// Usage: node mcp-client.js '[[TOOL, ARGUMENTS], …]' SERVER…
// Prints the server's tools and then each call's result, one JSON value a line.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [calls, command, ...args] = process.argv.slice(2);
const client = new Client({ name: "mflow-tests", version: "1" });
await client.connect(new StdioClientTransport({ command, args }));
console.log(JSON.stringify(await client.listTools()));
for (const [name, input] of JSON.parse(calls)) {
  console.log(JSON.stringify(await client.callTool({ name, arguments: input })));
}
await client.close();
