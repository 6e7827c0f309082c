// Finds the extension that registers each provider, so that an agent's pi need load no other.
import { DefaultResourceLoader, getAgentDir, SettingsManager } from "@earendil-works/pi-coding-agent";
import type { Attachment } from "../contracts.ts";

/** pi's registry does not record it, so the extensions' factories are run once more, as they would be for a child. */
export async function findProviderFiles(at: Attachment): Promise<void> {
  const { cwd, modelRegistry } = at.ctx;
  const registered = modelRegistry.getRegisteredProviderIds();
  if (at.providerFiles || !registered.length) return;
  const { names, isTrusted } = await at.deputy.engine.agentProviders(at.caller());
  if (!registered.some((id) => names.includes(id))) return;
  const { ChildExtensions } = require("../subagent/extensions.ts") as typeof import("../subagent/extensions.ts");
  const settingsManager = SettingsManager.create(cwd, getAgentDir(), { projectTrusted: isTrusted });
  const extensions = await ChildExtensions.find(cwd, settingsManager, []);
  const { options, guests } = await extensions.forLoader({ cwd, project: cwd, onBlocked() {} }, [], () => true);
  const nothingElse = { noSkills: true, noContextFiles: true, noPromptTemplates: true, noThemes: true };
  const place = { cwd, agentDir: getAgentDir(), settingsManager, packageCommandOutput: "capture" as const };
  await new DefaultResourceLoader({ ...options, ...place, ...nothingElse }).reload();
  at.providerFiles = new Map(guests.flatMap(({ providers, path }) => [...providers].map((id) => [id, path])));
}
