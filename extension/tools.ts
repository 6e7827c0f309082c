// A model's call of any of our tools: adds what only pi knows, and hands it to the engine.
import type { AgentToolResult } from "@earendil-works/pi-coding-agent";
import type { Board, Reply, RunView, ToolDefinition } from "../npm/addon.cjs";
import type { Attachment } from "./contracts.ts";
import { guarded } from "./deputy.ts";
import { CLOCK_MS, FEW_CALLS, storedDetails } from "./display.ts";
import { starter } from "./starter.ts";

/** Each call is sent the tasks of its neighbours, which must not grow with their square. */
const COMPARED_CALLS = 16;

type Update = (partial: AgentToolResult<unknown>) => void;

export async function runTool(
  at: Attachment,
  { name, parameters, needsModels }: ToolDefinition,
  params: { model?: unknown; agent?: unknown; fork?: unknown },
  signal?: AbortSignal,
  update?: Update,
): Promise<AgentToolResult<unknown>> {
  const { engine } = at.deputy;
  if (at.ctx.mode === "tui") await at.screen.prepare();
  const caller = starter(at, { listsModels: needsModels || Boolean(params.model || params.agent) });
  if (params.fork) caller.lastEntry = entryBeforeCall(at);
  caller.siblingTasks = tasksInLastMessage(at);
  const known = Object.keys((parameters as { properties: object }).properties);
  let hasRuns = false;
  const show = (): unknown => hasRuns && showProgress(at, caller.id, update);
  const hear = (changed: RunView[]): void => {
    if (!changed.some(({ call, isSidekick }) => call === caller.id && !isSidekick)) return;
    hasRuns = true;
    // Beside many other calls the clock has to do, since pi draws them all anew for each update.
    if (!clock || at.watchers.size <= FEW_CALLS) show();
  };
  const clock = at.ctx.mode === "tui" ? setInterval(() => guarded(at.deputy, show), CLOCK_MS) : undefined;
  const cancel = (): void => engine.cancel(caller.id);
  at.watchers.add(hear);
  signal?.addEventListener("abort", cancel);
  try {
    const reply = engine.callTool(caller, { name, known, params });
    if (signal?.aborted) cancel();
    return asResult(await reply);
  } finally {
    clearInterval(clock);
    at.watchers.delete(hear);
    signal?.removeEventListener("abort", cancel);
    if (at.isOpen) at.screen.checkMail();
  }
}

/** A board has every run on it, so calls that are updated in one go share it. */
const recentBoards = new Map<string, Board>();

function recentBoard({ deputy, sessionId }: Attachment): Board {
  const recent = recentBoards.get(sessionId);
  if (recent) return recent;
  const board = deputy.engine.board(sessionId);
  recentBoards.set(sessionId, board);
  setImmediate(() => recentBoards.delete(sessionId));
  return board;
}

function showProgress(at: Attachment, callId: string, update?: Update): void {
  const call = recentBoard(at).calls.find(({ id }) => id === callId);
  const [first, second] = call?.runs ?? [];
  const lines = second
    ? call?.runs.map((run) => `${run.label}: ${run.activity}`)
    : first?.feed.map((line) => `${line.mark} ${line.text}`);
  const text = lines?.join("\n") || first?.activity;
  if (text) update?.({ content: [{ type: "text", text }], details: { call } });
}

function asResult(reply: Reply): AgentToolResult<unknown> {
  const { text, isError } = reply;
  const { deputy: _mark, ...facts } = reply.details;
  return {
    content: [{ type: "text", text }],
    details: storedDetails(reply),
    isError,
    ...(reply.kind.type === "endOfTurn" && { terminate: true }),
    structuredContent: { ...facts, text, isError } as never,
  };
}

function tasksInLastMessage({ ctx }: Attachment): string[] {
  const entry = ctx.sessionManager
    .getEntries()
    .findLast((one) => one.type === "message" && one.message.role === "assistant");
  const parts = entry?.type === "message" && entry.message.role === "assistant" ? entry.message.content : [];
  return parts.slice(0, COMPARED_CALLS).flatMap((part) => {
    const task = part.type === "toolCall" && (part.arguments?.task ?? part.arguments?.prompt);
    return typeof task === "string" ? task : [];
  });
}

/** The message that makes this call is left out, since its calls have no results yet. */
function entryBeforeCall({ ctx }: Attachment): string | undefined {
  const branch = ctx.sessionManager.getBranch();
  return (
    branch.findLast((entry) => entry.type === "message" && entry.message.role === "assistant")?.parentId ?? undefined
  );
}
