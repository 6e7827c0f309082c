// Controller mode as a session's entries record it. It is read before the rest of that mode is loaded.
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Attachment } from "../contracts.ts";

export const MODE_ENTRY = "split-mode";

export interface SavedMode {
  enabled?: boolean;
  previousTools?: string[];
}

export function savedMode({ sessionManager }: ExtensionContext): SavedMode | undefined {
  const entry = sessionManager.getBranch().findLast((one) => one.type === "custom" && one.customType === MODE_ENTRY);
  return entry?.type === "custom" ? (entry.data as SavedMode) : undefined;
}

/** pi-split-work left its instructions in the conversation, as hidden messages of this type. */
const OLD_INSTRUCTIONS = "split-controller";
const CREATION = "split-agent-creation";
/** A conversation may not start with the model's reply. */
const AFTER_CREATION = "(The user ran /split-agent here.)";

export function hasSpentPrompts(ctx: ExtensionContext): boolean {
  const isSpent = (entry: { type: string; customType?: string }): boolean =>
    entry.type === "custom_message" && [OLD_INSTRUCTIONS, CREATION].includes(entry.customType ?? "");
  return ctx.sessionManager.getEntries().some(isSpent);
}

export function hideSpentPrompts(at: Attachment): void {
  at.pi.on("context", ({ messages }) => {
    const typeOf = (message: (typeof messages)[number]): string =>
      message.role === "custom" ? message.customType : "";
    const current = at.isCreatingAgent ? messages.findLast((message) => typeOf(message) === CREATION) : undefined;
    return {
      messages: messages
        .filter((message) => typeOf(message) !== OLD_INSTRUCTIONS)
        .map((message) =>
          typeOf(message) === CREATION && message.role === "custom" && message !== current
            ? { ...message, content: AFTER_CREATION }
            : message,
        ),
    };
  });
}
