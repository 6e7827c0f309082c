// What a session takes up as it opens: earlier runs, and controller mode. A new session seldom has to load this.
import type { Attachment } from "./contracts.ts";
import { hasSpentPrompts, savedMode } from "./controller/saved-mode.ts";
import { guarded, tellUser } from "./deputy.ts";

export { hideSpentPrompts } from "./controller/saved-mode.ts";

interface Findings {
  needsRecovery: boolean;
  hasHistory: boolean;
  wantsController: boolean;
}

export async function resume(at: Attachment, { needsRecovery, hasHistory, wantsController }: Findings): Promise<void> {
  const { ctx, deputy } = at;
  const recovered = needsRecovery ? await deputy.engine.recover(at.caller()) : [];
  for (const news of recovered) tellUser(ctx, deputy.cleanText(news), "warning");
  if (needsRecovery || hasHistory) at.mailbox();
  if (needsRecovery && (await deputy.engine.runs(at.sessionId)).length) guarded(deputy, () => at.screen.showRuns());
  if (hasSpentPrompts(ctx)) at.hideSpentPrompts();
  const saved = savedMode(ctx);
  if (wantsController || saved) await (await at.controller())?.restore(saved);
}
