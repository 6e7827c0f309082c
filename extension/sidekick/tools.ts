// The `subagent*` tools: gathers what only pi knows, and hands the call to the engine.
import type { Report } from "../../index.js";
import type { Attachment } from "../attachment.ts";
import { Sidekicks } from "./sidekicks.ts";

interface Params {
  task: string;
  model?: string;
  thinking?: string;
  id: string;
  message: string;
}

export function callSubagentTool(at: Attachment, name: string, params: Params): Report | Promise<Report> {
  const { deputy, ctx, pi } = at;
  if (name === "subagent_stop") return deputy.engine.stop(at.sessionId, params.id, false);
  if (name === "subagent_list") return deputy.engine.subagent(at.caller(), { action: "list" });
  deputy.sidekicks ??= new Sidekicks(deputy);
  deputy.sidekicks.learnParent(at);
  if (name === "subagent_message") return deputy.engine.subagent(at.caller(), { ...params, action: "message" });
  const available = params.model ? ctx.modelRegistry.getAvailable() : [];
  return deputy.engine.subagent(at.caller(), {
    ...params,
    action: "start",
    parentModel: ctx.model && `${ctx.model.provider}/${ctx.model.id}`,
    parentThinking: pi.getThinkingLevel(),
    available: available.map(({ provider, id, name }) => ({ provider, id, name })),
  });
}
