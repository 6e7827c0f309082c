// In the process of an agent that runs sandboxed: its commands go into the sandbox, and each call is put to the gate
// in the controller's process, as a dialog.
import { type ExtensionAPI, getAgentDir, SettingsManager } from "@earendil-works/pi-coding-agent";
import { loadAddon } from "../deputy.ts";
import { supervisedShell } from "../subagent/shell.ts";

export function confine(pi: ExtensionAPI, sandbox: string): void {
  const isSupervised = supervisedShell(pi, new (loadAddon().SandboxedShell)(sandbox), (ctx) =>
    SettingsManager.create(ctx.cwd, getAgentDir(), { projectTrusted: ctx.isProjectTrusted() }),
  );
  pi.on("tool_call", async ({ toolName: name, input }, { ui, signal }) => {
    const question = JSON.stringify({ name, input, isSupervised: isSupervised(name) });
    const answer = await ui.input(`pi-deputy asks: ${question}`, undefined, { signal });
    return answer === "Approve" ? undefined : { block: true, reason: answer ?? "The run was stopped." };
  });
}
