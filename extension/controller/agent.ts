// The extension of a controller's agent, in that agent's own pi process: its two tools, and the guards on all others.
import { homedir } from "node:os";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { loadAddon } from "../deputy.ts";
import { reportLimits } from "../subagent/limits.ts";

// Unlike the main entry this may throw: an agent must not start without its guards.
export default async function teamAgent(pi: ExtensionAPI): Promise<void> {
  const agent = new (loadAddon().TeamAgent)(JSON.parse(process.env.PI_DEPUTY_AGENT ?? ""));
  const tools = agent.tools();
  let hasAsked = false;

  for (const { name, description, parameters } of tools) {
    pi.registerTool({
      name,
      label: name,
      description,
      parameters,
      async execute(_id, input) {
        const { text, details, isError, kind } = agent.callTool(name, input);
        hasAsked ||= kind.type === "question";
        return { content: [{ type: "text", text }], details, isError, terminate: hasAsked };
      },
    });
  }
  // A resumed session comes with the tools that it last had, and the user's defaults may lack some.
  pi.on("session_start", () => {
    pi.setActiveTools([
      ...new Set([...pi.getActiveTools(), "read", "bash", "edit", "write", ...tools.map(({ name }) => name)]),
    ]);
  });
  reportLimits(pi, (json) => process.stderr.write(`${json}\n`));
  pi.on("message_start", ({ message }) => {
    if (message.role === "user") hasAsked = false;
  });
  pi.on("tool_call", ({ toolName: name, input }, { cwd }) => {
    if (hasAsked) return { block: true, reason: "You have asked a question. Wait for its answer.", terminate: true };
    const reason = agent.guard(name, input, cwd, homedir());
    return reason ? { block: true, reason } : undefined;
  });
  const sandbox = process.env.PI_DEPUTY_SANDBOX;
  if (sandbox) (await import("./sandboxed-agent.ts")).confine(pi, sandbox);
}
