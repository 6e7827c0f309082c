// The way into controller mode, which is loaded only once a session uses it or has to restore it.
import type { Attachment } from "../attachment.ts";
import { lazy } from "../deputy.ts";
import type { Controller } from "./controller.ts";

/** The session entry that records the mode. */
export const MODE_ENTRY = "split-mode";
const controllerModule = lazy(() => import("./controller.ts"));

export interface SavedMode {
  enabled?: boolean;
  previousTools?: string[];
}

export function savedMode({ ctx }: Attachment): SavedMode | undefined {
  const entry = ctx.sessionManager
    .getBranch()
    .findLast((one) => one.type === "custom" && one.customType === MODE_ENTRY);
  return entry?.type === "custom" ? (entry.data as SavedMode) : undefined;
}

/** Absent if this session has no controller mode. */
export function controllerOf(at: Attachment): Promise<Controller> | undefined {
  const { split } = at;
  if (split) at.controller ??= controllerModule().then(({ Controller }) => new Controller(at, split));
  return at.controller;
}

export async function restoreMode(at: Attachment): Promise<void> {
  if (at.split?.isWanted || savedMode(at)) await (await controllerOf(at))?.restore();
}
