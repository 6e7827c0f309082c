// Registers the tools and commands. pi does not start if two extensions' factories register one name, so this happens
// at session start, after a look for clashes.
import type { ExtensionAPI, ToolDefinition as PiTool, SourceInfo } from "@earendil-works/pi-coding-agent";
import type { Report, ToolDefinition } from "../npm/addon.cjs";
import { type Attachment, DANGER_FLAG } from "./attachment.ts";
import type { Clash } from "./clashes.ts";
import { type Deputy, lazy, SHOWN_TYPE } from "./deputy.ts";
import { registerSplit, SPLIT_COMMANDS } from "./split/door.ts";

const FLAG_OWNER: unique symbol = Symbol.for("pi-deputy flag owner");
const LIST_COMMAND = "subagents";
const commandsModule = lazy(() => import("./commands.ts"));
const toolsModule = lazy(() => import("./tools.ts"));
/** On first use too, but not by `import`: a renderer cannot wait. pi's loader supplies this `require`. */
const results = (): typeof import("./ui/results.ts") => require("./ui/results.ts");

function toolRenderers(deputy: Deputy, name: string): Pick<PiTool, "renderCall" | "renderResult"> {
  return {
    renderCall: (...args) => results().renderCall(deputy, name, ...args),
    renderResult: (...args) => results().renderResult(deputy, ...args),
  };
}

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
  const { toolNames, messageTypes } = deputy.catalog;
  pi.registerToolRenderer(
    (name, next) => next() ?? (toolNames.includes(name) ? toolRenderers(deputy, name) : undefined),
  );
  for (const type of messageTypes) {
    pi.registerMessageRenderer<Report["details"]>(type, ({ content, details }, options, theme) =>
      // A person who typed a command is waiting to read all of its answer.
      results().renderReport(
        deputy,
        { text: String(content), details },
        { ...options, isWhole: type === "delegate" },
        theme,
      ),
    );
  }
  pi.registerEntryRenderer<Report & { notice?: string }>(SHOWN_TYPE, ({ data }, options, theme) =>
    data ? results().renderReport(deputy, data, { ...options, isWhole: true, outputPad: 1 }, theme) : undefined,
  );
}

/** Tells whether anything was registered. */
export function registerDoors(at: Attachment): boolean {
  const { pi, deputy } = at;
  const { delegateTools, delegateCommands, subagentTools, split } = deputy.engine.offer(at.caller());
  const [tools, commands] = [pi.getAllTools(), pi.getCommands()];
  const clashes: Clash[] = [];
  const isFree = (taken: { name: string; sourceInfo: SourceInfo }[], prefix: string, names: string[]): boolean => {
    const rival = taken.find(({ name }) => names.includes(name))?.sourceInfo;
    if (rival) clashes.push({ rival, names: names.map((name) => prefix + name) });
    return !rival;
  };
  // Half a family would pair our ids with another extension's agents.
  const families = [...delegateTools.map((tool) => [tool]), subagentTools];
  const ours = families
    .filter((family) =>
      isFree(
        tools,
        "",
        family.map(({ name }) => name),
      ),
    )
    .flat();
  for (const tool of ours) pi.registerTool(asPiTool(at, tool));
  const typed = delegateCommands.filter(({ name }) => isFree(commands, "/", [name]));
  for (const { name, description } of typed) {
    pi.registerCommand(name, {
      description,
      handler: async (text) => (await commandsModule()).runCommand(at, name, text),
      getArgumentCompletions: (text) => (at.isOpen ? deputy.engine.complete(at.caller(), { name, text }) : null),
    });
  }
  if (subagentTools.length && isFree(commands, "/", [LIST_COMMAND])) {
    pi.registerCommand(LIST_COMMAND, {
      description: "List this session's runs; watch, message or stop one",
      handler: () => at.screen.browse(),
    });
  }
  const hasSplit = split && isFree(tools, "", [split.tool.name]) && isFree(commands, "/", [...SPLIT_COMMANDS]);
  if (hasSplit) registerSplit(at, split);
  pi.on("input", ({ text, source }) => {
    const hinted = source !== "extension" && pi.getActiveTools().includes("delegate") && deputy.engine.hint(text);
    return hinted ? { action: "transform", text: hinted } : undefined;
  });

  const warn = (): void => {
    if (clashes.length) (require("./clashes.ts") as typeof import("./clashes.ts")).warnOf(clashes.splice(0), at.ctx);
  };
  warn();
  // An extension that registers even later can still win a name, and pi says nothing.
  const stopLooking = pi.on("before_agent_start", () => {
    stopLooking();
    const others = pi.getAllTools().filter((tool) => !ours.some(({ description }) => description === tool.description));
    for (const { name } of ours) isFree(others, "", [name]);
    warn();
  });
  return ours.length + typed.length > 0 || hasSplit === true;
}

export function asPiTool(
  at: Attachment,
  { name, description, parameters, output, isActive }: ToolDefinition,
  call?: (params: unknown) => Promise<Report>,
): PiTool {
  return {
    name,
    label: name,
    description,
    parameters,
    outputSchema: output,
    defaultActive: isActive,
    ...toolRenderers(at.deputy, name),
    async execute(_id, params, signal, update) {
      const { asResult, callTool } = await toolsModule();
      return asResult(await (call ? call(params) : callTool(at, name, params as never, signal, update)));
    },
  };
}
