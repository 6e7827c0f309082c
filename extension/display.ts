// What the parts that show runs and results have in common. A start needs none of it.
import type * as Addon from "../npm/addon.cjs";

/** The kind of the usage entries through which our runs count in pi's footer. */
export const RUN_USAGE_KIND = "pi-deputy";

/** How often a view with a live clock is drawn anew. */
export const CLOCK_MS = 1000;

/** Up to this many calls at once, each change is drawn as it comes. */
export const FEW_CALLS = 16;

/** A reply's details as the conversation keeps them: with the parts from which a result is drawn. */
export function storedDetails({ details, kind }: Addon.Reply): Addon.Reply["details"] & { view?: Addon.RunResult } {
  return kind.type === "result" ? { ...details, view: kind.view } : details;
}
