// Our tools' calls: each gathers what only pi knows, and hands the call to the engine.
import type { AgentToolResult } from "@earendil-works/pi-coding-agent";
import type { DelegateRequest, Report, SubagentRequest, ToolDefinition } from "../npm/addon.cjs";
import type { Attachment } from "./attachment.ts";
import { agentStarter } from "./controller/program.ts";
import { CLOCK_MS, guarded } from "./deputy.ts";
import { starter } from "./starter.ts";

type Update = (partial: AgentToolResult<unknown>) => void;
type Params = DelegateRequest & SubagentRequest & { id: string; message: string; fork?: boolean };

type Tool = Pick<ToolDefinition, "name" | "parameters">;

export function runTool(
  at: Attachment,
  tool: Tool,
  params: Params,
  signal?: AbortSignal,
  update?: Update,
): Promise<AgentToolResult<unknown>> {
  return answerCall(at, tool, params, () => callTool(at, tool.name, params, signal, update));
}

/** The way of every call of ours: pi passes on parameters that a tool does not have, and the engine judges those first. */
export async function answerCall(
  at: Attachment,
  { name, parameters }: Tool,
  params: object,
  call: () => Promise<Report>,
): Promise<AgentToolResult<unknown>> {
  const known = Object.keys((parameters as { properties: object }).properties);
  const { refusal, note } = at.deputy.engine.checkParameters(name, known, params);
  const report = refusal ?? (await call());
  return asResult(note ? { ...report, text: `${report.text}\n${note}` } : report);
}

async function callTool(
  at: Attachment,
  name: string,
  params: Params,
  signal?: AbortSignal,
  update?: Update,
): Promise<Report> {
  const { engine } = at.deputy;
  switch (name) {
    case "subagent":
      return engine.subagent(starter(at, Boolean(params.model)), {
        ...params,
        forkAt: params.fork ? forkPoint(at) : undefined,
      });
    case "subagent_message":
      return engine.message(agentStarter(at), params.id, params.message);
    case "subagent_stop":
      return engine.stop(at.sessionId, params.id, false);
    case "subagent_list":
      return engine.list(at.sessionId);
    case "delegate_modes":
      return engine.modes(at.caller(), params.harness);
    default:
      return delegate(at, name === "claude_delegate" ? { ...params, harness: "claude" } : params, signal, update);
  }
}

function asResult({ text, details, isError }: Report): AgentToolResult<unknown> {
  const { deputy: _mark, ...facts } = details;
  return {
    content: [{ type: "text", text }],
    details,
    isError,
    structuredContent: { ...facts, text, isError } as never,
  };
}

/** The entry before the message that makes this call, whose calls have no results yet. */
function forkPoint({ ctx }: Attachment): string | undefined {
  const branch = ctx.sessionManager.getBranch();
  return (
    branch.findLast((entry) => entry.type === "message" && entry.message.role === "assistant")?.parentId ?? undefined
  );
}

async function delegate(
  at: Attachment,
  request: DelegateRequest,
  signal?: AbortSignal,
  update?: Update,
): Promise<Report> {
  const { engine } = at.deputy;
  const caller = starter(at);
  const show = (): void => {
    const call = engine.board(at.sessionId).calls.find(({ id }) => id === caller.id);
    const [first, second] = call?.runs ?? [];
    const lines = second
      ? call?.runs.map((run) => `${run.label}: ${run.activity}`)
      : first?.feed.map((line) => `${line.mark} ${line.text}`);
    const text = lines?.join("\n") || first?.activity;
    if (text) update?.({ content: [{ type: "text", text }], details: { call } });
  };
  const clock = at.ctx.mode === "tui" ? setInterval(() => guarded(at.deputy, show), CLOCK_MS) : undefined;
  const cancel = (): void => engine.cancel(caller.id);
  at.watchers.add(show);
  signal?.addEventListener("abort", cancel);
  try {
    const report = engine.delegate(caller, request);
    if (signal?.aborted) cancel();
    return await report;
  } finally {
    clearInterval(clock);
    at.watchers.delete(show);
    signal?.removeEventListener("abort", cancel);
    if (at.isOpen) at.mailbox().check();
  }
}
