// Registers the tools and commands. pi does not start if two extensions' factories register one name, so this happens
// at session start, when the names of the others are known.
import type { ExtensionAPI, ToolDefinition as PiTool } from "@earendil-works/pi-coding-agent";
import type { Offer, TakenName, ToolDefinition } from "../npm/addon.cjs";
import type { Attachment, Deputy } from "./contracts.ts";
import { lazy, SHOWN_TYPE, tellUser } from "./deputy.ts";

const commandsModule = lazy<typeof import("./commands.ts")>(() => require("./commands.ts"));
const toolsModule = lazy<typeof import("./tools.ts")>(() => require("./tools.ts"));
/** Without a promise, because a renderer cannot wait. */
const results = (): typeof import("./ui/results.ts") => require("./ui/results.ts");

/** All tools and commands. pi numbers commands that share a name. */
function registered(pi: ExtensionAPI): (TakenName & { description?: string })[] {
  const commands = pi.getCommands().map((one) => ({ ...one, name: `/${one.name.replace(/:\d+$/, "")}` }));
  return [...pi.getAllTools(), ...commands].map(({ name, description, sourceInfo }) => ({
    name,
    description,
    owner: sourceInfo,
  }));
}

function toolRenderers(deputy: Deputy, name: string): Pick<PiTool, "renderCall" | "renderResult"> {
  return {
    renderCall: (...args) => results().renderCall(deputy, name, ...args),
    renderResult: (...args) => results().renderResult(deputy, ...args),
  };
}

/** In the factory, or calls from before a `/reload` would lose their look. */
export function registerRenderers(pi: ExtensionAPI, deputy: Deputy): void {
  const { toolNames, messageTypes } = deputy.catalog;
  pi.registerToolRenderer(
    (name, next) => next() ?? (toolNames.includes(name) ? toolRenderers(deputy, name) : undefined),
  );
  for (const type of messageTypes)
    pi.registerMessageRenderer(type, (...args) => results().renderMessage(deputy, ...args));
  pi.registerEntryRenderer(SHOWN_TYPE, (...args) => results().renderEntry(deputy, ...args));
}

export function registerToolsAndCommands(at: Attachment): Offer {
  const { pi, ctx } = at;
  const { engine } = at.deputy;
  const offer = engine.offer(at.caller(), registered(pi));
  for (const tool of offer.tools) pi.registerTool(asPiTool(at, tool));
  for (const { name, description } of offer.commands) {
    pi.registerCommand(name, {
      description,
      handler: async (...args) => (await commandsModule()).runCommand(at, name, ...args),
      getArgumentCompletions: (text) => (at.isOpen ? engine.complete(at.caller(), { name, text }) : null),
    });
  }
  pi.on("input", ({ text, source }) => {
    const hinted = source !== "extension" && pi.getActiveTools().includes("delegate") && engine.hint(text);
    return hinted ? { action: "transform", text: hinted } : undefined;
  });
  for (const warning of offer.warnings) tellUser(ctx, warning, "warning");
  // An extension that registers even later can still win a name, and pi says nothing.
  const stopLooking = pi.on("before_agent_start", () => {
    stopLooking();
    const ours = [...offer.tools, ...offer.commands.map((one) => ({ ...one, name: `/${one.name}` }))];
    const lost = registered(pi).filter(({ name, description }) =>
      ours.some((own) => own.name === name && own.description !== description),
    );
    for (const warning of engine.lost(lost)) tellUser(ctx, warning, "warning");
  });
  return offer;
}

export function asPiTool(at: Attachment, tool: ToolDefinition): PiTool {
  const { name, description, parameters } = tool;
  return {
    name,
    description,
    parameters,
    ...toolRenderers(at.deputy, name),
    label: name,
    outputSchema: tool.output,
    defaultActive: tool.isActive,
    prepareArguments: (args) =>
      (args?.constructor === Object ? at.deputy.engine.inOurWords(name, args as object) : args) as never,
    execute: async (_id, params, signal, update) =>
      (await toolsModule()).runTool(at, tool, params as never, signal, update),
  };
}
