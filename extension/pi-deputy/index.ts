// pi-deputy's entry. It decides nothing: it registers, drives pi's SDK and draws, and the addon does the rest.
// pi's start screen names an extension after the folder of its entry.
// After an install pi compiles all that a start loads, so what can wait is loaded on first use.
import { type ExtensionAPI, type ExtensionContext, VERSION } from "@earendil-works/pi-coding-agent";
import { DANGER_FLAG, SessionAttachment } from "../attachment.ts";
import { loadDeputy, tellUser } from "../deputy.ts";
import { registerRenderers, registerToolsAndCommands } from "../register.ts";

const OLDEST_PI = "1.8.0";

let signals: typeof import("../signals.ts") | undefined;

// An extension that throws here stops pi from starting, so a fault only becomes a message.
export default function piDeputy(pi: ExtensionAPI): void {
  try {
    if (VERSION.localeCompare(OLDEST_PI, "en", { numeric: true }) < 0) {
      throw new Error(`pi-deputy needs pi ${OLDEST_PI} or newer, and this is ${VERSION}. Update pi to use it.`);
    }
    if (process.argv.some((arg) => [`--${DANGER_FLAG}`, "--help", "-h"].includes(arg))) {
      (require("../flag.ts") as typeof import("../flag.ts")).registerDangerFlag(pi);
    }
    const deputy = loadDeputy((...args) => {
      signals ??= require("../signals.ts") as typeof import("../signals.ts");
      return signals.route(...args);
    });
    if (process.env[deputy.catalog.childMarker]) return;
    registerRenderers(pi, deputy);
    pi.on("session_start", (_event, ctx: ExtensionContext) => {
      const attachment = new SessionAttachment(pi, ctx, deputy);
      return attachment.open(registerToolsAndCommands(attachment));
    });
  } catch (error) {
    pi.on("session_start", (_event, ctx: ExtensionContext) => tellUser(ctx, (error as Error).message, "error"));
  }
}
