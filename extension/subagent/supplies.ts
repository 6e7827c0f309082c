// What the children of one parent session draw on: its extensions, and a model runtime. The slow parts are made ahead.
import { type ModelRegistry, ModelRuntime, parseArgs, type SettingsManager } from "@earendil-works/pi-coding-agent";
import type { SubagentStart } from "../../npm/addon.cjs";
import { ChildExtensions } from "./extensions.ts";

/** By then the child that was just started has sent its first request. */
const PREPARE_AFTER_MS = 100;

export class Supplies {
  /** The provider that pi started on, which `--api-key` is for. */
  private readonly provider?: string;
  private readonly found = new Map<string, Promise<ChildExtensions>>();
  private spareRuntime?: Promise<ModelRuntime | undefined>;
  private timer?: NodeJS.Timeout;

  constructor(provider?: string) {
    this.provider = provider;
  }

  /** They are looked for once, as the parent's own are. */
  extensions(start: SubagentStart, settings: SettingsManager): Promise<ChildExtensions> {
    if (!start.loadsExtensions) return Promise.resolve(new ChildExtensions());
    const key = JSON.stringify([start.project, start.isTrusted, start.excludedExtensions]);
    const found = this.found.get(key) ?? ChildExtensions.find(start.project, settings, start.excludedExtensions);
    this.found.set(key, found);
    found.catch(() => this.found.delete(key));
    return found;
  }

  /** The parent's own, which is quick and small. pi does not make it public, so it may be absent or something else. */
  sharedRuntime(models: ModelRegistry, provider: string): ModelRuntime | undefined {
    // An extension's provider goes stale with the parent's session.
    const isFromExtension = models.getRegisteredProviderIds().includes(provider);
    const { runtime } = models as unknown as { runtime?: unknown };
    return !isFromExtension && runtime instanceof ModelRuntime ? runtime : undefined;
  }

  /** In this one, the child's extensions can register providers without replacing the parent's. */
  async ownRuntime(models: ModelRegistry, provider: string): Promise<ModelRuntime> {
    const prepared = this.spareRuntime;
    this.spareRuntime = undefined;
    const spare = await prepared;
    // The user may have signed in since it was made.
    const isUsable = spare?.hasConfiguredAuth(provider) || models.getRegisteredProviderIds().includes(provider);
    const own = (isUsable && spare) || (await ModelRuntime.create());
    for (const id of models.getRegisteredProviderIds()) {
      const [native, config] = [models.getRegisteredNativeProvider(id), models.getRegisteredProviderConfig(id)];
      if (native) own.registerNativeProvider(native);
      else if (config) own.registerProvider(id, config);
    }
    const { apiKey } = parseArgs(process.argv.slice(2));
    if (apiKey && this.provider) await own.setRuntimeApiKey(this.provider, apiKey);
    return own;
  }

  prepareNext(extensions: ChildExtensions): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      extensions.prepare();
      this.spareRuntime ??= ModelRuntime.create().catch(() => undefined);
    }, PREPARE_AFTER_MS).unref();
  }
}
