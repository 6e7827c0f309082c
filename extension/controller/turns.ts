// Tells the engine how the controller's own turns go: what they cost, and when one that a result started has failed.
import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import type { Reaction, TeamNews } from "../../npm/addon.cjs";
import type { Attachment } from "../contracts.ts";
import { tellUser } from "../deputy.ts";
import { RUN_USAGE_KIND } from "../display.ts";
import { MODE_ENTRY, type SavedMode } from "./saved-mode.ts";

export async function tellEngine({ deputy }: Attachment, cwd: string, news: TeamNews): Promise<Reaction> {
  const reaction = await deputy.engine.teamNews(cwd, news);
  if (reaction.warning && deputy.attachment) tellUser(deputy.attachment.ctx, reaction.warning, "warning");
  return reaction;
}

/** The same entries count in pi's footer. The engine knows those of its own runs. */
function costOf(entry: SessionEntry): number {
  if (entry.type === "usage" && entry.kind === RUN_USAGE_KIND) return 0;
  const holder = entry.type === "message" ? entry.message : entry;
  return (holder as { usage?: { cost: { total: number } } }).usage?.cost.total ?? 0;
}

export function tellSpend(at: Attachment): Promise<Reaction> {
  const news = { type: "spent" as const, session: at.sessionId, asControllerUsd: 0, otherwiseUsd: 0 };
  let isOn = false;
  for (const entry of at.ctx.sessionManager.getEntries()) {
    if (entry.type === "custom" && entry.customType === MODE_ENTRY) isOn = (entry.data as SavedMode).enabled === true;
    news[isOn ? "asControllerUsd" : "otherwiseUsd"] += costOf(entry);
  }
  return tellEngine(at, at.ctx.cwd, news);
}

/** The error in which the last request ended, if one of our messages is still waiting for the controller's answer. */
export function failedWakeUp({ ctx, deputy }: Attachment): string | undefined {
  let error: string | undefined;
  for (const entry of ctx.sessionManager.getBranch().toReversed()) {
    if (error && entry.type === "custom_message" && deputy.catalog.messageTypes.includes(entry.customType))
      return error;
    if (entry.type !== "message") continue;
    const { message } = entry;
    if (message.role === "user") return undefined;
    if (message.role !== "assistant") continue;
    if (message.stopReason === "error") error ??= message.errorMessage || "error";
    else if (!error || message.stopReason !== "toolUse") return undefined;
  }
  return undefined;
}
