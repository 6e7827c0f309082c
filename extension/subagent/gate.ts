// The one gate on a child's tool calls. pi sends each call through `tool_call` handlers, also one that a script makes,
// and blocks it if a handler throws. Ours is the last, so it sees the arguments as the other extensions have left them.
import { isAbsolute, resolve } from "node:path";
import type { ExtensionAPI, ToolCallEvent } from "@earendil-works/pi-coding-agent";
import type { SubagentStart } from "../../npm/addon.cjs";
import type { Subagent } from "../contracts.ts";

const FILE_TOOLS = ["read", "write", "edit", "grep", "find", "ls"];

export function gateTools(
  pi: ExtensionAPI,
  subagent: Subagent,
  { cwd, project }: SubagentStart,
  isSupervised: (tool: string) => boolean,
): void {
  pi.on("tool_call", async (call) => {
    const source = cwd !== project && pi.getAllTools().find(({ name }) => name === call.toolName)?.sourceInfo.source;
    const isReplaced = source && source !== "builtin" && source !== "inline";
    const reason = await subagent.ask(call.toolName, call.input, isSupervised(call.toolName));
    if (reason) return { block: true, reason };
    if (isReplaced) pinTo(cwd, call);
    return undefined;
  });
}

/** An extension's replacement for one of pi's tools often works in `process.cwd()`, which is the user's own folder. */
function pinTo(cwd: string, { toolName, input }: ToolCallEvent): void {
  const args = input as { path?: unknown; command?: unknown };
  if (toolName === "bash" && typeof args.command === "string")
    args.command = `cd '${cwd.replaceAll("'", "'\\''")}' || exit\n${args.command}`;
  const path = FILE_TOOLS.includes(toolName) && (args.path ?? ("file_path" in args ? undefined : "."));
  if (typeof path === "string" && !isAbsolute(path) && !/^@?(~|file:)/.test(path))
    args.path = resolve(cwd, path.replace(/^@/, ""));
}
