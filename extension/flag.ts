import { type ExtensionAPI, parseArgs } from "@earendil-works/pi-coding-agent";
import { DANGER_FLAG } from "./attachment.ts";
import { tellUser } from "./deputy.ts";

const OWNER: unique symbol = Symbol.for("pi-deputy flag owner");

/** Two flags of one name stop pi, so of several copies of pi-deputy only the first registers it. */
export function registerDangerFlag(pi: ExtensionAPI): void {
  const holder = globalThis as { [OWNER]?: string };
  holder[OWNER] ??= import.meta.url;
  if (holder[OWNER] !== import.meta.url) return;
  // pi's help puts no space after a name this long.
  pi.registerFlag(DANGER_FLAG, {
    type: "boolean",
    description: " Without a UI, consent to unrestricted delegated runs",
  });
  const swallowed = parseArgs(process.argv.slice(2)).unknownFlags.get(DANGER_FLAG);
  if (typeof swallowed !== "string") return;
  const advice = `pi took ${JSON.stringify(swallowed)} for the value of --${DANGER_FLAG}. Put that flag last, or before -p.`;
  pi.on("session_start", (_event, ctx) => tellUser(ctx, advice, "warning"));
}
