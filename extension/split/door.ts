// All of controller mode that a session pays for until it is used: two commands, and a look at whether to restore it.
import type { SplitOffer } from "../../npm/addon.cjs";
import type { Attachment } from "../attachment.ts";
import { guarded, lazy } from "../deputy.ts";
import type { Controller } from "./controller.ts";

export const SPLIT_COMMANDS = ["split", "split-agent"] as const;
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

export function registerSplit(at: Attachment, offer: SplitOffer): void {
  const { pi, deputy } = at;
  let loaded: Promise<Controller> | undefined;
  const controller = (): Promise<Controller> => {
    loaded ??= controllerModule().then(({ Controller }) => new Controller(at, offer));
    return loaded;
  };
  const [split, splitAgent] = SPLIT_COMMANDS;
  pi.registerCommand(split, {
    description: "Controller mode: on, off, status, reset, summary",
    handler: async (text) => (await controller()).command(text),
    getArgumentCompletions: (text) =>
      offer.completions
        .filter((value) => value.startsWith(text) && value !== text)
        .map((value) => ({ value, label: value })),
  });
  pi.registerCommand(splitAgent, {
    description: "Create an agent for controller mode: <purpose> [--instructions <file.md>]",
    handler: async (text, ctx) => (await controller()).createAgent(text, ctx),
  });
  // A message from another front door can start a task's run.
  at.watchers.add(function onRuns(runs) {
    if (runs.some(({ isAssigned }) => isAssigned) && at.watchers.delete(onRuns)) guarded(deputy, controller);
  });
  if (offer.isWanted || savedMode(at)) at.restoreMode = () => controller().then((one) => one.restore());
}
