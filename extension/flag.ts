import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { DANGER_FLAG } from "./attachment.ts";

const OWNER: unique symbol = Symbol.for("pi-deputy flag owner");

/** Two flags of one name stop pi, so of several copies of pi-deputy only the first registers it. */
export function registerDangerFlag(pi: ExtensionAPI): void {
  const holder = globalThis as { [OWNER]?: string };
  holder[OWNER] ??= import.meta.url;
  if (holder[OWNER] !== import.meta.url) return;
  pi.registerFlag(DANGER_FLAG, {
    type: "boolean",
    description: "Without a UI, consent to unrestricted delegated runs",
  });
}
