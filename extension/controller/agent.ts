// The extension of a controller's agent, in that agent's own pi process: its two tools, and the guards on all others.
import { homedir } from "node:os";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { AgentSetup, ToolDefinition } from "../../npm/addon.cjs";
import { loadDeputy } from "../deputy.ts";

// Unlike the main entry this may throw: an agent must not start without its guards.
export default function agent(pi: ExtensionAPI): void {
  const setup: AgentSetup = JSON.parse(process.env.PI_DEPUTY_AGENT ?? "");
  const { engine } = loadDeputy();
  const tools = engine.asAgent(setup, { type: "tools" }).details.tools as ToolDefinition[];
  let hasAsked = false;

  for (const { name, description, parameters } of tools) {
    pi.registerTool({
      name,
      label: name,
      description,
      parameters,
      async execute(_id, input) {
        const { text, details, isError } = engine.asAgent(setup, { type: "run", name, input });
        hasAsked ||= details.endsTurn === true;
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
  pi.on("message_start", ({ message }) => {
    if (message.role === "user") hasAsked = false;
  });
  pi.on("tool_call", ({ toolName: name, input }, { cwd }) => {
    if (hasAsked) return { block: true, reason: "You have asked a question. Wait for its answer.", terminate: true };
    const { isError, text } = engine.asAgent(setup, { type: "guard", cwd, home: homedir(), name, input });
    return isError ? { block: true, reason: text } : undefined;
  });
}
