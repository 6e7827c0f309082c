// Builds a sidekick's pi session: the parent's resources, providers, trust and tool limits, and a fresh context.
import {
  type AgentSession,
  buildSessionContext,
  type CreateAgentSessionOptions,
  createAgentSession,
  type ExtensionContext,
  getAgentDir,
  type ModelRegistry,
  ModelRuntime,
  parseArgs,
  SessionManager,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";
import type { SidekickStart } from "../../npm/addon.cjs";
import { loadResources } from "./resources.ts";
import type { Sidekick } from "./sidekicks.ts";

export interface Parent {
  models: ModelRegistry;
  conversation: ExtensionContext["sessionManager"];
  /** Tools that a child must not have: ours, and those that are switched off in the parent. */
  withheldTools: string[];
}

export async function createSession(sidekick: Sidekick, start: SidekickStart, parent: Parent): Promise<AgentSession> {
  const { cwd } = start;
  const flags = parseArgs(process.argv.slice(2));
  const [provider = "", ...id] = (start.model ?? "").split("/");
  const model = parent.models.find(provider, id.join("/"));
  if (!model) throw new Error(`The model ${start.model} is no longer available. Start a new subagent.`);

  // The SDK's own settings manager would trust the project.
  const settingsManager = SettingsManager.create(start.project, getAgentDir(), { projectTrusted: start.isTrusted });
  const resourceLoader = await loadResources(sidekick, start, settingsManager, flags);
  const { session } = await createAgentSession({
    cwd,
    model,
    thinkingLevel: (start.thinking ?? undefined) as CreateAgentSessionOptions["thinkingLevel"],
    modelRuntime: await runtimeFor(parent.models, provider),
    settingsManager,
    resourceLoader,
    sessionManager: storage(start, parent),
    tools: start.tools ?? flags.tools,
    excludeTools: [...parent.withheldTools, ...(flags.excludeTools ?? [])],
  });
  // Not `setSteeringMode`, which writes the user's settings.
  session.agent.steeringMode = "all";
  // No event tells a call that an extension blocked from one that failed.
  const { beforeToolCall } = session.agent;
  session.agent.beforeToolCall = async (context, signal) => {
    const verdict = await beforeToolCall?.(context, signal);
    const { name } = context.toolCall;
    if (verdict?.block) sidekick.report({ type: "blocked", name, json: JSON.stringify(context.args) });
    // Last, since an extension may have changed the arguments.
    const reason = !verdict?.block && start.tier && (await sidekick.ask(name, context.args));
    return reason ? { block: true, reason } : verdict;
  };
  const note = (path: string, error: string): void =>
    sidekick.report({ type: "note", text: `The extension ${path} failed: ${error}` });
  for (const { path, error } of resourceLoader.getExtensions().errors)
    if (!path.startsWith("builtin:")) note(path, error);
  await session.bindExtensions({ onError: ({ extensionPath, error }) => note(extensionPath, error) });
  return session;
}

function storage({ cwd, file, folder, fork }: SidekickStart, { conversation }: Parent): SessionManager {
  if (file) return SessionManager.open(file);
  const session = folder ? SessionManager.create(cwd, folder) : SessionManager.inMemory(cwd);
  // Messages alone: a copy of the entries would bring the parent's tool set and its spend along.
  for (const message of fork ? buildSessionContext(conversation.getEntries(), fork).messages : []) {
    if ("summary" in message) session.appendCustomMessageEntry("summary", message.summary, false);
    else if (message.role !== "system") session.appendMessage(message);
  }
  return session;
}

async function runtimeFor(models: ModelRegistry, provider: string): Promise<ModelRuntime> {
  const shared = (models as unknown as { runtime?: ModelRuntime }).runtime;
  if (shared && !models.getRegisteredProviderIds().includes(provider)) {
    // A child's extensions must not replace the parent's providers.
    return new Proxy(shared, {
      get(target, name) {
        if (/^(un)?register(Provider|NativeProvider|VirtualModel)$/.test(String(name))) return () => {};
        const value = Reflect.get(target, name);
        return typeof value === "function" ? value.bind(target) : value;
      },
    });
  }
  // An extension's provider goes stale with the parent's session, so the child's copy of it registers its own here.
  const own = await ModelRuntime.create();
  for (const id of models.getRegisteredProviderIds()) {
    const [native, config] = [models.getRegisteredNativeProvider(id), models.getRegisteredProviderConfig(id)];
    if (native) own.registerNativeProvider(native);
    else if (config) own.registerProvider(id, config);
  }
  return own;
}
