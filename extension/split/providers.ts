// Finds which extension registers a provider, so that an agent on its models loads that one and no other.
import { existsSync } from "node:fs";
import { DefaultResourceLoader, getAgentDir, parseArgs, SettingsManager } from "@earendil-works/pi-coding-agent";
import type { Attachment } from "../attachment.ts";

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
