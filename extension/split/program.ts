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

function piProgram({ ctx, deputy }: Attachment): PiProgram {
  const script = process.argv[1];
  // A compiled pi names a script that exists only inside it.
  const hasScript = script && !/^(\/\$bunfs|[A-Za-z]:[\\/]~BUN)[\\/]/.test(script) && existsSync(script);
  const argsFor = (provider: string): string[] => {
    const file = deputy.providerFiles?.get(provider);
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

/** pi's registry does not record it, so the extensions' factories are run once more, and only once in a process. */
export async function findProviderFiles({ ctx, deputy }: Attachment, needed: string[]): Promise<void> {
  if (deputy.providerFiles || !ctx.modelRegistry.getRegisteredProviderIds().some((id) => needed.includes(id))) return;
  const { cwd } = ctx;
  const flags = parseArgs(process.argv.slice(2));
  const files = new Map<string, string>();
  const loader = new DefaultResourceLoader({
    cwd,
    agentDir: getAgentDir(),
    settingsManager: SettingsManager.create(cwd, getAgentDir(), { projectTrusted: ctx.isProjectTrusted() }),
    packageCommandOutput: "capture",
    additionalExtensionPaths: flags.extensions,
    noExtensions: flags.noExtensions,
    noSkills: true,
    noContextFiles: true,
    noPromptTemplates: true,
    noThemes: true,
    extensionsOverride(all) {
      const { pendingProviderRegistrations, pendingNativeProviderRegistrations } = all.runtime;
      const native = pendingNativeProviderRegistrations.map(({ provider, extensionPath }) => ({
        name: provider.id,
        extensionPath,
      }));
      for (const { name, extensionPath } of [...pendingProviderRegistrations, ...native]) {
        if (existsSync(extensionPath)) files.set(name, extensionPath);
      }
      return all;
    },
  });
  await loader.reload();
  deputy.providerFiles = files;
}
