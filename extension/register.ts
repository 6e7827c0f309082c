// Registers the tools and commands. pi does not start if two extensions' factories register one name, so this happens
// at session start, after a look for clashes.
import type {
  AgentToolResult,
  ExtensionAPI,
  ToolDefinition as PiTool,
  SourceInfo,
} from "@earendil-works/pi-coding-agent";
import type { DelegateRequest, Report, RunView, ToolDefinition } from "../index.js";
import { type Attachment, DANGER_FLAG } from "./attachment.ts";
import { type Deputy, guarded, lazy, tellUser } from "./deputy.ts";
import { STRAY_TYPE } from "./mailbox.ts";
import { renderReport, toolRenderers } from "./ui/results.ts";

const FLAG_OWNER: unique symbol = Symbol.for("pi-deputy flag owner");
const LIST_COMMAND = "subagents";
const CLOCK_MS = 1000;
const subagentModule = lazy(() => import("./sidekick/tools.ts"));

type Execute = (
  params: never,
  signal?: AbortSignal,
  update?: (partial: AgentToolResult<unknown>) => void,
) => Promise<Report>;

/** A flag can be registered only in the factory, and two of one name stop pi. So it is, only when needed and only once. */
export function registerDangerFlag(pi: ExtensionAPI): void {
  const holder = globalThis as { [FLAG_OWNER]?: string };
  holder[FLAG_OWNER] ??= import.meta.url;
  const isNeeded = process.argv.some((arg) => [`--${DANGER_FLAG}`, "--help", "-h"].includes(arg));
  if (isNeeded && holder[FLAG_OWNER] === import.meta.url) {
    pi.registerFlag(DANGER_FLAG, {
      type: "boolean",
      description: "Without a UI, consent to unrestricted delegated runs",
    });
  }
}

/** In the factory, or calls from before a `/reload` would lose their look. */
export function registerRenderers(pi: ExtensionAPI, deputy: Deputy): void {
  const { delegateTool, subagentTools, messageTypes } = deputy.catalog;
  const names = [delegateTool, ...subagentTools].map((tool) => tool.name);
  pi.registerToolRenderer((name, next) => next() ?? (names.includes(name) ? toolRenderers(deputy, name) : undefined));
  for (const type of messageTypes) {
    pi.registerMessageRenderer<Report["details"]>(type, ({ content, details }, options, theme) =>
      // A person who typed a command is waiting to read all of its answer.
      renderReport(deputy, { text: String(content), details }, { ...options, isWhole: type === "delegate" }, theme),
    );
  }
  pi.registerEntryRenderer<Report & { notice: string }>(STRAY_TYPE, ({ data }, options, theme) =>
    data ? renderReport(deputy, data, { ...options, isWhole: true, outputPad: 1 }, theme) : undefined,
  );
}

/** Tells whether anything was registered. */
export function registerDoors(at: Attachment): boolean {
  const { pi, deputy } = at;
  const { delegateTool, delegateCommands, subagentTools } = deputy.catalog;
  const [tools, commands] = [pi.getAllTools(), pi.getCommands()];
  const clashes = new Map<string, string[]>();
  const isFree = (taken: { name: string; sourceInfo: SourceInfo }[], prefix: string, names: string[]): boolean => {
    const rival = taken.find(({ name }) => names.includes(name))?.sourceInfo;
    if (rival)
      clashes.set(nameOf(rival), [...(clashes.get(nameOf(rival)) ?? []), ...names.map((name) => prefix + name)]);
    return !rival;
  };
  const ours: ToolDefinition[] = [];
  const register = (tool: ToolDefinition, execute: Execute): void => {
    ours.push(tool);
    pi.registerTool(asPiTool(deputy, tool, execute));
  };

  if (isFree(tools, "", [delegateTool.name])) register(delegateTool, (...args) => delegate(at, ...args));
  // Half a family would pair our ids with another extension's agents.
  if (
    isFree(
      tools,
      "",
      subagentTools.map((tool) => tool.name),
    )
  ) {
    for (const tool of subagentTools) {
      register(tool, async (params) => (await subagentModule()).callSubagentTool(at, tool.name, params));
    }
  }
  const typed = delegateCommands.filter(({ name }) => isFree(commands, "/", [name]));
  for (const { name, description } of typed) {
    pi.registerCommand(name, { description, handler: (text) => runCommand(at, name, text) });
  }
  if (isFree(commands, "/", [LIST_COMMAND])) {
    pi.registerCommand(LIST_COMMAND, {
      description: "List this session's runs; watch, message or stop one",
      handler: () => at.browse(),
    });
  }

  const warn = (): void => {
    for (const [rival, names] of clashes) {
      const remedy = "To use pi-deputy's, remove that extension with `pi remove` or switch it off with `pi config`.";
      tellUser(
        at.ctx,
        `pi-deputy left out ${names.join(", ")}, because ${rival} has the same name. ${remedy}`,
        "warning",
      );
    }
    clashes.clear();
  };
  warn();
  // An extension that registers even later can still win a name, and pi says nothing.
  const stopLooking = pi.on("before_agent_start", () => {
    stopLooking();
    const others = pi.getAllTools().filter((tool) => !ours.some(({ description }) => description === tool.description));
    for (const { name } of ours) isFree(others, "", [name]);
    warn();
  });
  return ours.length + typed.length > 0;
}

function nameOf({ source, path }: SourceInfo): string {
  return /^(npm|git):/.test(source) ? source : path;
}

function asPiTool(deputy: Deputy, { name, description, parameters }: ToolDefinition, execute: Execute): PiTool {
  return {
    name,
    label: name,
    description,
    parameters,
    ...toolRenderers(deputy, name),
    async execute(_id, params, signal, update) {
      const { text, details, isError } = await execute(params as never, signal, update);
      return { content: [{ type: "text", text }], details, isError };
    },
  };
}

async function delegate(
  at: Attachment,
  request: DelegateRequest,
  signal?: AbortSignal,
  update?: (partial: AgentToolResult<unknown>) => void,
): Promise<Report> {
  const { engine } = at.deputy;
  const caller = at.caller();
  const show = (runs: RunView[]): void => {
    const run = runs.find(({ call }) => call === caller.id);
    const text = run?.feed.map((line) => `${line.mark} ${line.text}`).join("\n") || run?.activity;
    if (text) update?.({ content: [{ type: "text", text }], details: { run } });
  };
  const tick = (): void => guarded(at.deputy, () => show(engine.runs(at.sessionId)));
  const clock = at.ctx.mode === "tui" ? setInterval(tick, CLOCK_MS) : undefined;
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
    if (at.isOpen) at.mailbox.check();
  }
}

async function runCommand(at: Attachment, name: string, text: string): Promise<void> {
  const { deputy } = at;
  const { mode, hasUI } = at.ctx;
  const finished = deputy.engine.command(at.caller(), { name, text }).then((report) => {
    const current = deputy.attachment;
    current?.mailbox.check();
    if (report.isError && !hasUI) process.exitCode = 1;
    if (report.details.refused) {
      if (current) tellUser(current.ctx, report.text, "warning");
    } else if (mode === "print") {
      // pi sends `process.stdout.write` to stderr, to keep stdout for its own answer.
      Object.getPrototypeOf(process.stdout).write.call(process.stdout, `${report.text}\n`);
    }
  });
  // In the terminal the editor stays free, and the widget shows the run.
  if (mode === "tui") guarded(deputy, () => finished);
  else await finished;
}
