// Controller mode as a session's entries record it. It is read before the rest of that mode is loaded.
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";

export const MODE_ENTRY = "split-mode";

export interface SavedMode {
  enabled?: boolean;
  previousTools?: string[];
}

export function savedMode({ sessionManager }: ExtensionContext): SavedMode | undefined {
  const entry = sessionManager.getBranch().findLast((one) => one.type === "custom" && one.customType === MODE_ENTRY);
  return entry?.type === "custom" ? (entry.data as SavedMode) : undefined;
}
