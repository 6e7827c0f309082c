// What the children of one parent session draw on: its extensions, and a model runtime. The slow parts are made ahead.
import type { SettingsManager } from "@earendil-works/pi-coding-agent";
import type { SubagentStart } from "../../npm/addon.cjs";
import { ChildExtensions } from "./extensions.ts";
import { Runtimes } from "./runtimes.ts";

/** By then the child that was just started has sent its first request. */
const PREPARE_AFTER_MS = 100;

export class Supplies {
  readonly runtimes: Runtimes;
  private readonly found = new Map<string, Promise<ChildExtensions>>();
  private timer?: NodeJS.Timeout;

  constructor(firstProvider?: string) {
    this.runtimes = new Runtimes(firstProvider);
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

  prepareNext(extensions: ChildExtensions): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      extensions.prepare();
      this.runtimes.prepare();
    }, PREPARE_AFTER_MS).unref();
  }
}
