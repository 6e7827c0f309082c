// Gives a session pi's own shell tool, with its commands run by the supervisor.
import {
  type BashOperations,
  createBashToolDefinition,
  type ExtensionAPI,
  type ExtensionContext,
  getShellConfig,
  type SettingsManager,
  SHELL_COMMAND_ENV_VAR,
  type ToolInfo,
} from "@earendil-works/pi-coding-agent";
import type { ShellCommand, ShellExit } from "../../npm/addon.cjs";

export interface Supervisor {
  run(command: ShellCommand, onOutput: (output: Buffer) => void): Promise<ShellExit>;
  cancel(id: string): void;
}

/** Returns a test of whether a tool is that shell. */
export function supervisedShell(
  pi: ExtensionAPI,
  supervisor: Supervisor,
  settingsOf: (ctx: ExtensionContext) => SettingsManager,
): (tool: string) => boolean {
  let ours: string | undefined;
  const sourceOf = (tool: string): ToolInfo["sourceInfo"] | undefined =>
    pi.getAllTools().find(({ name }) => name === tool)?.sourceInfo;
  pi.on("session_start", (_event, ctx) => {
    // Another extension's replacement wins.
    if (sourceOf("bash")?.source !== "builtin") return;
    const active = pi.getActiveTools();
    const settings = settingsOf(ctx);
    const operations = { exec: execFor(supervisor, settings) };
    pi.registerTool(createBashToolDefinition(ctx.cwd, { commandPrefix: settings.getShellCommandPrefix(), operations }));
    if (!active.includes("bash")) pi.setActiveTools(active);
    ours = sourceOf("bash")?.path;
  });
  return (tool) => tool === "bash" && ours !== undefined && sourceOf(tool)?.path === ours;
}

function execFor(supervisor: Supervisor, settings: SettingsManager): BashOperations["exec"] {
  // The messages "aborted" and "timeout:<seconds>" are how pi's tool learns what happened.
  return async (command, cwd, { onData, signal, timeout, env = process.env }) => {
    if (signal?.aborted) throw new Error("aborted");
    const { shell, args, commandTransport = "argv" } = getShellConfig(settings.getShellPath());
    const id = crypto.randomUUID();
    const cancel = (): void => supervisor.cancel(id);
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
    const exit = await supervisor.run(request, onData);
    signal?.removeEventListener("abort", cancel);
    if (exit.type === "exited") return { exitCode: exit.code };
    throw new Error(
      exit.type === "failed" ? exit.message : exit.type === "timedOut" ? `timeout:${timeout}` : "aborted",
    );
  };
}
