// What a subagent loads: the parent's extensions, skills and context files.
import {
  DefaultResourceLoader,
  getAgentDir,
  type InlineExtension,
  parseArgs,
  type SettingsManager,
} from "@earendil-works/pi-coding-agent";
import type { SubagentStart } from "../../npm/addon.cjs";
import type { Subagent } from "../contracts.ts";
import { guarded } from "../deputy.ts";
import type { ChildExtensions } from "./extensions.ts";
import { gateTools } from "./gate.ts";
import type { Guest, Lodging } from "./guest.ts";
import { reportLimits } from "./limits.ts";
import { type Supervisor, supervisedShell } from "./shell.ts";

const OUR_NAME = "pi-deputy";

/** Each child has a loader of its own, because extensions that share one talk into each other's sessions. */
export async function loadResources(
  subagent: Subagent,
  start: SubagentStart,
  settingsManager: SettingsManager,
  extensions: ChildExtensions,
): Promise<{ loader: DefaultResourceLoader; guests: Guest[] }> {
  const flags = parseArgs(process.argv.slice(2));
  const ours: InlineExtension = {
    name: OUR_NAME,
    factory(pi) {
      // An ended session spends nothing.
      pi.on("cache_warming_decision", () => (subagent.key ? undefined : { action: "stop" }));
      pi.on("session_before_compact", () => (subagent.key ? undefined : { cancel: true }));
      reportLimits(pi, (json) => subagent.report({ type: "event", json }));
      const isSupervised = supervisedShell(pi, supervisorOf(subagent), () => settingsManager);
      gateTools(pi, subagent, start, isSupervised);
    },
  };
  const lodging: Lodging = {
    cwd: start.cwd,
    project: start.project,
    onBlocked({ toolName, input }, error) {
      subagent.report({ type: "blocked", name: toolName, json: JSON.stringify(input) });
      if (error) subagent.report({ type: "note", text: `An extension's check of ${toolName} failed: ${error}` });
    },
  };
  const isNeeded = ({ provides, events }: Guest): boolean =>
    provides || [...events].some((event) => !start.eventsBesideWork.includes(event));
  const { options, guests, runsExtensions } = await extensions.forLoader(lodging, [ours], isNeeded);
  // Also one that is left out may have started a timer in its factory.
  subagent.hasRunExtensions = runsExtensions;
  const loader = new DefaultResourceLoader({
    ...options,
    // With another folder, pi would forget the evaluations that the parent's next session uses.
    cwd: start.project,
    agentDir: getAgentDir(),
    settingsManager,
    packageCommandOutput: "capture",
    disabledBuiltinExtensions: flags.noMcp ? ["mcp"] : undefined,
    systemPrompt: flags.systemPrompt,
    appendSystemPrompt: flags.appendSystemPrompt,
    noSkills: flags.noSkills,
    noContextFiles: flags.noContextFiles,
    noPromptTemplates: flags.noPromptTemplates,
    noThemes: true,
  });
  await loader.reload();
  const { extensions: loaded, runtime } = loader.getExtensions();
  if (loaded.at(-1)?.path !== `<inline:${OUR_NAME}>`)
    throw new Error("This version of pi did not load the gate on a subagent's tools. Update pi-deputy.");
  for (const [name, value] of flags.unknownFlags)
    runtime.flagValues.set(name, typeof runtime.flagValues.get(name) === "boolean" || value);
  const names = extensions.leftOut.filter(({ events }) => events.size).map(({ name }) => name);
  if (names.length) subagent.report({ type: "leftOut", names });
  return { loader, guests };
}

function supervisorOf(subagent: Subagent): Supervisor {
  const { deputy } = subagent;
  return {
    run: async (command, onOutput) =>
      subagent.key
        ? deputy.engine.shell(subagent.key, command, (output) => guarded(deputy, () => onOutput(output)))
        : { type: "cancelled" },
    cancel: (id) => deputy.engine.cancel(id),
  };
}
