import type { Caller } from "../npm/addon.cjs";
import type { Attachment } from "./attachment.ts";

const CORE_TOOLS = ["read", "bash", "powershell", "edit", "write"];

/** For a call that may start a run on one of pi's models. Listing those is slow, so it is done only if one is named. */
export function starter(at: Attachment, namesModel = true): Caller {
  at.mailbox();
  const { pi, ctx, deputy } = at;
  const active = at.toolsSetAside ?? pi.getActiveTools();
  const withheldTools = [...deputy.catalog.toolNames, ...CORE_TOOLS.filter((name) => !active.includes(name))];
  deputy.parents.set(at.sessionId, {
    models: ctx.modelRegistry,
    conversation: ctx.sessionManager,
    withheldTools,
    scopedModels: ctx.scopedModels,
    hasUi: ctx.hasUI,
    firstProvider: deputy.firstProvider,
    kept: at.keptForChildren,
  });
  const available = namesModel
    ? ctx.modelRegistry.getAvailable().map(({ provider, id, name }) => ({ provider, id, name }))
    : [];
  const current = ctx.model && `${ctx.model.provider}/${ctx.model.id}`;
  return { ...at.caller(), models: { current, thinking: pi.getThinkingLevel(), available } };
}
