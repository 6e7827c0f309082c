// How an agent's pi is started: from this pi's own executable, with the one extension that provides its model.
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { DefaultResourceLoader, getAgentDir, parseArgs, SettingsManager } from "@earendil-works/pi-coding-agent";
import type { Caller, PiProgram } from "../../npm/addon.cjs";
import type { Attachment } from "../attachment.ts";
import { starter } from "../starter.ts";

/** For a call that may start a controller's agent. */
export const agentStarter = (at: Attachment): Caller => ({ ...starter(at), pi: piProgram(at) });

function piProgram({ ctx, providerFiles }: Attachment): PiProgram {
  const script = process.argv[1];
  // A compiled pi names a script that exists only inside it.
  const hasScript = script && !/^(\/\$bunfs|[A-Za-z]:[\\/]~BUN)[\\/]/.test(script) && existsSync(script);
  const argsFor = (provider: string): string[] => {
    const file = providerFiles?.get(provider);
    if (file) return ["--no-extensions", "--extension", file];
    // Its owner is not known, so the agent loads all that this pi did.
    const { extensions = [], noExtensions } = parseArgs(process.argv.slice(2));
    return [
      ...(noExtensions ? ["--no-extensions"] : []),
      ...extensions.flatMap((path) => ["--extension", existsSync(path) ? resolve(path) : path]),
    ];
  };
  return {
    command: hasScript ? [process.execPath, script] : [process.execPath],
    agentExtension: fileURLToPath(new URL("./agent.ts", import.meta.url)),
    providerArgs: Object.fromEntries(ctx.modelRegistry.getRegisteredProviderIds().map((id) => [id, argsFor(id)])),
  };
}

/** pi's registry does not record it, so the extensions' factories are run once more, as they would be for a child. */
export async function findProviderFiles(at: Attachment, needed: string[], isTrusted: boolean): Promise<void> {
  const { cwd, modelRegistry } = at.ctx;
  if (at.providerFiles || !modelRegistry.getRegisteredProviderIds().some((id) => needed.includes(id))) return;
  const { ChildExtensions } = require("../subagent/extensions.ts") as typeof import("../subagent/extensions.ts");
  const settingsManager = SettingsManager.create(cwd, getAgentDir(), { projectTrusted: isTrusted });
  const extensions = await ChildExtensions.find(cwd, settingsManager, []);
  const { options, guests } = await extensions.forLoader({ cwd, project: cwd, onBlocked() {} }, [], () => true);
  const nothingElse = { noSkills: true, noContextFiles: true, noPromptTemplates: true, noThemes: true };
  const place = { cwd, agentDir: getAgentDir(), settingsManager, packageCommandOutput: "capture" as const };
  await new DefaultResourceLoader({ ...options, ...place, ...nothingElse }).reload();
  at.providerFiles = new Map(guests.flatMap(({ providers, path }) => [...providers].map((id) => [id, path])));
}
