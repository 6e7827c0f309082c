// What lives as long as the process: the addon and its engine.
import { createRequire } from "node:module";
import { type ExtensionContext, getAgentDir } from "@earendil-works/pi-coding-agent";
import type * as Addon from "../npm/addon.cjs";
import type { Deputy } from "./contracts.ts";

/** An entry that the user sees and the model does not. */
export const SHOWN_TYPE = "deputy-shown";

/** `/reload` evaluates this module anew, and runs have to outlive that. Another copy of the package has another key. */
const KEY: unique symbol = Symbol.for(`pi-deputy ${import.meta.url}`);

type Router = (deputy: Deputy, signal: Addon.Signal) => unknown;

export const loadAddon = (): typeof Addon => createRequire(import.meta.url)("../npm/addon.cjs");

export function loadDeputy(route: Router): Deputy {
  const holder = globalThis as { [KEY]?: Deputy };
  holder[KEY] ??= start(loadAddon(), route);
  return holder[KEY];
}

function start(addon: typeof Addon, route: Router): Deputy {
  const listener = (signal: Addon.Signal): void => guarded(deputy, () => route(deputy, signal));
  const deputy: Deputy = {
    engine: new addon.PiEngine(getAgentDir(), listener, process.env.PI_DEPUTY_LOG || undefined),
    catalog: addon.catalog(),
    cleanText: addon.cleanText,
    protectedAtStart: new Map(),
    parents: new Map(),
  };
  return deputy;
}

/** For callbacks and timers, where an exception or a rejection would end pi. */
export function guarded(deputy: Deputy, action: () => unknown): void {
  const report = (error: unknown): void => {
    try {
      if (deputy.attachment) tellUser(deputy.attachment.ctx, `pi-deputy: ${error}`, "error");
    } catch {
      // The session is gone, so there is nobody to tell.
    }
  };
  try {
    const result = action();
    if (result instanceof Promise) result.catch(report);
  } catch (error) {
    report(error);
  }
}

/**
 * Loads a module on first use. `load` must use `require`, which pi's loader supplies: while an `import` is under way,
 * that loader hands a half-evaluated module to anyone else who asks for it.
 */
export function lazy<T>(load: () => T): () => Promise<T> {
  let module: Promise<T> | undefined;
  return () => {
    module ??= Promise.resolve().then(load);
    return module;
  };
}

export function tellUser(ctx: ExtensionContext, message: string, level: "info" | "warning" | "error"): void {
  if (ctx.hasUI) ctx.ui.notify(message, level);
  else process.stderr.write(`${message}\n`);
}
