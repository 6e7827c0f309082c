// Builds a subagent's pi session: the parent's resources, providers, trust and tool limits, and a fresh context.
import {
  type AgentSession,
  buildSessionContext,
  type CreateAgentSessionOptions,
  createAgentSession,
  parseArgs,
  SessionManager,
} from "@earendil-works/pi-coding-agent";
import type { SubagentStart } from "../../npm/addon.cjs";
import type { Parent, Subagent } from "../contracts.ts";
import { loadResources } from "./resources.ts";
import { childSettings } from "./settings.ts";
import { Supplies } from "./supplies.ts";

/** A child cannot leave its session, and an extension that asks is told so. */
const declined = async (): Promise<{ cancelled: boolean }> => ({ cancelled: true });

export async function createSession(subagent: Subagent, start: SubagentStart, parent: Parent): Promise<AgentSession> {
  const { cwd } = start;
  const flags = parseArgs(process.argv.slice(2));
  const [provider = "", ...id] = (start.model ?? "").split("/");
  const model = parent.models.find(provider, id.join("/"));
  if (!model) throw new Error(`The model ${start.model} is no longer available. Start a new subagent.`);

  const settingsManager = childSettings(start);
  parent.kept.supplies ??= new Supplies(subagent.deputy.firstProvider);
  const { supplies } = parent.kept;
  const extensions = await supplies.extensions(start, settingsManager);
  const { loader: resourceLoader, guests } = await loadResources(subagent, start, settingsManager, extensions);
  const { session } = await createAgentSession({
    cwd,
    model,
    thinkingLevel: (start.thinking ?? undefined) as CreateAgentSessionOptions["thinkingLevel"],
    modelRuntime: await supplies.runtimes.forChild(parent.models, provider, guests),
    scopedModels: [...parent.scopedModels],
    settingsManager,
    resourceLoader,
    sessionManager: storage(start, parent),
    tools: start.tools ?? flags.tools,
    excludeTools: [...start.withheldTools, ...(flags.excludeTools ?? [])],
  });
  // Not `setSteeringMode`, which writes the user's settings.
  session.agent.steeringMode = "all";
  const note = (path: string, error: string): void =>
    subagent.report({ type: "note", text: `The extension ${path.replace(/^<inline:(.*)>$/, "$1")} failed: ${error}` });
  for (const { path, error } of resourceLoader.getExtensions().errors)
    if (!path.startsWith("builtin:")) note(path, error);
  if (subagent.isReleased) return session;
  subagent.starting = session;
  await session.bindExtensions({
    onError: ({ extensionPath, error }) => note(extensionPath, error),
    commandContextActions: {
      waitForIdle: () => session.waitForIdle(),
      navigateTree: (target, options) => session.navigateTree(target, options),
      newSession: declined,
      fork: declined,
      switchSession: declined,
      reload: () => Promise.reject(new Error("A subagent cannot be reloaded.")),
    },
  });
  if (guests.length && parent.hasUi) supplies.prepareNext(extensions);
  return session;
}

function storage({ cwd, file, folder, fork }: SubagentStart, { conversation }: Parent): SessionManager {
  if (file) return SessionManager.open(file);
  const session = folder ? SessionManager.create(cwd, folder) : SessionManager.inMemory(cwd);
  // Messages alone: a copy of the entries would bring the parent's tool set and its spend along.
  for (const message of fork ? buildSessionContext(conversation.getEntries(), fork).messages : []) {
    if ("summary" in message) session.appendCustomMessageEntry("summary", message.summary, false);
    else if (message.role !== "system") session.appendMessage(message);
  }
  return session;
}
