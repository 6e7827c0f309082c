// Gives a subagent pi's own shell tool, with its commands run by the supervisor.
import {
  type BashOperations,
  createBashToolDefinition,
  type ExtensionAPI,
  getShellConfig,
  type SettingsManager,
  SHELL_COMMAND_ENV_VAR,
} from "@earendil-works/pi-coding-agent";
import type { Subagent } from "../contracts.ts";
import { guarded } from "../deputy.ts";

export function supervisedShell(pi: ExtensionAPI, subagent: Subagent, settings: SettingsManager): void {
  pi.on("session_start", (_event, { cwd }) => {
    // Another extension's replacement wins.
    if (pi.getAllTools().find(({ name }) => name === "bash")?.sourceInfo.source !== "builtin") return;
    const active = pi.getActiveTools();
    const operations = { exec: execFor(subagent, settings) };
    pi.registerTool(createBashToolDefinition(cwd, { commandPrefix: settings.getShellCommandPrefix(), operations }));
    if (!active.includes("bash")) pi.setActiveTools(active);
  });
}

function execFor(subagent: Subagent, settings: SettingsManager): BashOperations["exec"] {
  const { deputy } = subagent;
  // The messages "aborted" and "timeout:<seconds>" are how pi's tool learns what happened.
  return async (command, cwd, { onData, signal, timeout, env = process.env }) => {
    if (!subagent.key || signal?.aborted) throw new Error("aborted");
    const { shell, args, commandTransport = "argv" } = getShellConfig(settings.getShellPath());
    const id = crypto.randomUUID();
    const cancel = (): void => deputy.engine.cancel(id);
    signal?.addEventListener("abort", cancel);
    const request = {
      id,
      program: shell,
      args: commandTransport === "argv" ? [...args, command] : args,
      stdin: commandTransport === "stdin" ? command : undefined,
      cwd,
      env: { ...env, ...(commandTransport === "env" && { [SHELL_COMMAND_ENV_VAR]: command }) },
      timeoutSeconds: timeout,
    };
    const exit = await deputy.engine.shell(subagent.key, request, (output) => guarded(deputy, () => onData(output)));
    signal?.removeEventListener("abort", cancel);
    if (exit.type === "exited") return { exitCode: exit.code };
    throw new Error(
      exit.type === "failed" ? exit.message : exit.type === "timedOut" ? `timeout:${timeout}` : "aborted",
    );
  };
}
