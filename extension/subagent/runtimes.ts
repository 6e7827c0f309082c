// A child's model runtime: its providers and their sign-ins. What its extensions register must not reach another session.
import { type ModelRegistry, ModelRuntime, parseArgs } from "@earendil-works/pi-coding-agent";
import type { Guest } from "./guest.ts";

/** The names of methods that only read. Any other name counts as a change. */
const READING = /^(get|has|is|check|list|resolve|stream|complete|classify|generate)|^(then|constructor)$/;

type Spare = Promise<ModelRuntime | undefined>;

const createUnchecked = (): Promise<ModelRuntime> => ModelRuntime.create({ refreshOnCreate: false });

export class Runtimes {
  /** The provider that pi started on, which `--api-key` is for. */
  private readonly firstProvider?: string;
  /** For the next child, of the kind that the last one needed. Only a checked runtime knows who is signed in. */
  private spares: { checked?: Spare; unchecked?: Spare } = {};
  private needsOwn = false;

  constructor(firstProvider?: string) {
    this.firstProvider = firstProvider;
  }

  /**
   * A runtime of its own checks every provider's sign-in, which takes most of a child's memory. So a child uses its
   * parent's, unless its provider comes from an extension or its extensions register models.
   */
  async forChild(models: ModelRegistry, provider: string, guests: Guest[]): Promise<ModelRuntime> {
    // pi does not make it public, so it may be absent or something else.
    const { runtime: parents } = models as unknown as { runtime?: unknown };
    // An extension's provider goes stale with the parent's session.
    const isFromExtension = models.getRegisteredProviderIds().includes(provider);
    this.needsOwn = isFromExtension || guests.some(({ addsModels }) => addsModels);
    if (this.needsOwn || !(parents instanceof ModelRuntime)) return this.ownRuntime(models, provider);
    if (!guests.length) return parents;
    const own = (await this.takeSpare("unchecked")) ?? (await createUnchecked());
    return untilChanged(parents, () => {
      // Until its own check ends, it goes by the sign-ins that the parent knows.
      Reflect.set(own, "snapshot", Reflect.get(parents, "snapshot"));
      this.furnish(own, models)
        .then(() => own.refresh({ allowNetwork: false }))
        .catch(() => {});
      return own;
    });
  }

  prepare(): void {
    if (this.needsOwn) this.spares.checked ??= ModelRuntime.create().catch(() => undefined);
    else this.spares.unchecked ??= createUnchecked().catch(() => undefined);
  }

  private takeSpare(kind: "checked" | "unchecked"): Spare | undefined {
    const spare = this.spares[kind];
    this.spares = {};
    return spare;
  }

  private async ownRuntime(models: ModelRegistry, provider: string): Promise<ModelRuntime> {
    const spare = await this.takeSpare("checked");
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

/** Forwards to `shared` until the first change, and from then on to what `takeOwn` returns. */
function untilChanged(shared: ModelRuntime, takeOwn: () => ModelRuntime): ModelRuntime {
  let own: ModelRuntime | undefined;
  return new Proxy(shared, {
    get(_shared, name) {
      if (!READING.test(String(name))) own ??= takeOwn();
      const member = Reflect.get(own ?? shared, name);
      return typeof member === "function" ? member.bind(own ?? shared) : member;
    },
  });
}
