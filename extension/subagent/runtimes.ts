// A child's model runtime: its providers and their sign-ins. What its extensions register must not reach another session.
import { isAsyncFunction } from "node:util/types";
import { type ModelRegistry, ModelRuntime, parseArgs } from "@earendil-works/pi-coding-agent";
import type { Guest } from "./guest.ts";

/** The methods that change nothing in a runtime. One that a later pi adds counts as a change. */
const READING = /^(get|has|is|check|list|resolve|stream|complete|classify|generate)|^(then|constructor)$/;

export class Runtimes {
  /** The provider that pi started on, which `--api-key` is for. */
  private readonly firstProvider?: string;
  private spare?: Promise<ModelRuntime | undefined>;
  private needsSpare = false;

  constructor(firstProvider?: string) {
    this.firstProvider = firstProvider;
  }

  /** Filling a runtime checks every provider's sign-in, which is most of a child's memory. So few children get that. */
  async forChild(models: ModelRegistry, provider: string, guests: Guest[]): Promise<ModelRuntime> {
    // pi does not make it public, so it may be absent or something else.
    const { runtime: parents } = models as unknown as { runtime?: unknown };
    // An extension's provider goes stale with the parent's session.
    const isFromExtension = models.getRegisteredProviderIds().includes(provider);
    this.needsSpare = isFromExtension || guests.some(({ addsModels }) => addsModels);
    if (this.needsSpare || !(parents instanceof ModelRuntime)) return this.filled(models, provider);
    if (!guests.length) return parents;
    const own = await ModelRuntime.create({ refreshOnCreate: false });
    return untilChanged(parents, own, () => this.furnish(own, models).then(() => own.refresh({ allowNetwork: false })));
  }

  prepare(): void {
    if (this.needsSpare) this.spare ??= ModelRuntime.create().catch(() => undefined);
  }

  private async filled(models: ModelRegistry, provider: string): Promise<ModelRuntime> {
    const prepared = this.spare;
    this.spare = undefined;
    const spare = await prepared;
    // The user may have signed in since it was made.
    const isUsable = spare?.hasConfiguredAuth(provider) || models.getRegisteredProviderIds().includes(provider);
    const own = (isUsable && spare) || (await ModelRuntime.create());
    await this.furnish(own, models);
    return own;
  }

  /** Adds what the parent has from its extensions and its command line. */
  private async furnish(own: ModelRuntime, models: ModelRegistry): Promise<void> {
    for (const id of models.getRegisteredProviderIds()) {
      const [native, config] = [models.getRegisteredNativeProvider(id), models.getRegisteredProviderConfig(id)];
      if (native) own.registerNativeProvider(native);
      else if (config) own.registerProvider(id, config);
    }
    const { apiKey } = parseArgs(process.argv.slice(2));
    if (apiKey && this.firstProvider) await own.setRuntimeApiKey(this.firstProvider, apiKey);
  }
}

/** Stands for `shared` until the first change, and from then on for `own`. The calls that can wait do so until it is filled. */
function untilChanged(shared: ModelRuntime, own: ModelRuntime, fill: () => Promise<unknown>): ModelRuntime {
  let filled: Promise<unknown> | undefined;
  return new Proxy(shared, {
    get(_shared, name) {
      if (!READING.test(String(name))) filled ??= fill().catch(() => {});
      const runtime = filled ? own : shared;
      const member = Reflect.get(runtime, name);
      if (!filled || !isAsyncFunction(member)) return typeof member === "function" ? member.bind(runtime) : member;
      return (...args: unknown[]) => filled?.then(() => member.apply(own, args));
    },
  });
}
