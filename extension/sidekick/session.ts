// Builds a sidekick's pi session: the parent's resources, providers, trust and tool limits, and a fresh context.
import { existsSync, realpathSync } from "node:fs";
import { fileURLToPath } from "node:url";
import {
  type AgentSession,
  type CreateAgentSessionOptions,
  createAgentSession,
  createCodemodeExtension,
  createMcpExtension,
  createToolSearchExtension,
  DefaultPackageManager,
  DefaultResourceLoader,
  getAgentDir,
  type InlineExtension,
  type ModelRegistry,
  ModelRuntime,
  parseArgs,
  SessionManager,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";
import type { SidekickStart } from "../../index.js";
import type { Attachment } from "../attachment.ts";
import { supervisedShell } from "./shell.ts";
import type { Sidekick } from "./sidekicks.ts";

const OUR_ENTRY = realpathSync(fileURLToPath(new URL("../index.ts", import.meta.url)));
const CORE_TOOLS = ["read", "bash", "powershell", "edit", "write"];
const BUILT_INS = {
  codemode: createCodemodeExtension,
  "tool-search": createToolSearchExtension,
  mcp: createMcpExtension,
};

export interface Parent {
  models: ModelRegistry;
  /** Tools that a child must not have: ours, and those that are switched off in the parent. */
  withheldTools: string[];
}

export function readParent({ pi, ctx, deputy }: Attachment): Parent {
  const active = pi.getActiveTools();
  const ours = [deputy.catalog.delegateTool, ...deputy.catalog.subagentTools].map((tool) => tool.name);
  return {
    models: ctx.modelRegistry,
    withheldTools: [...ours, ...CORE_TOOLS.filter((name) => !active.includes(name))],
  };
}

export async function createSession(sidekick: Sidekick, start: SidekickStart, parent: Parent): Promise<AgentSession> {
  const { cwd } = start;
  const flags = parseArgs(process.argv.slice(2));
  const [provider = "", ...id] = (start.model ?? "").split("/");
  const model = parent.models.find(provider, id.join("/"));
  if (!model) throw new Error(`The model ${start.model} is no longer available. Start a new subagent.`);

  // The SDK's own settings manager would trust the project.
  const settingsManager = SettingsManager.create(cwd, getAgentDir(), { projectTrusted: start.isTrusted });
  const resourceLoader = await loadResources(sidekick, start, settingsManager, flags);
  const { session } = await createAgentSession({
    cwd,
    model,
    thinkingLevel: (start.thinking ?? undefined) as CreateAgentSessionOptions["thinkingLevel"],
    modelRuntime: await runtimeFor(parent.models, provider),
    settingsManager,
    resourceLoader,
    sessionManager: storage(start),
    tools: flags.tools,
    excludeTools: [...parent.withheldTools, ...(flags.excludeTools ?? [])],
  });
  // Not `setSteeringMode`, which writes the user's settings.
  session.agent.steeringMode = "all";
  // No event tells a call that an extension blocked from one that failed.
  const { beforeToolCall } = session.agent;
  session.agent.beforeToolCall = async (context, signal) => {
    const verdict = await beforeToolCall?.(context, signal);
    if (verdict?.block)
      sidekick.report({ type: "blocked", name: context.toolCall.name, json: JSON.stringify(context.args) });
    return verdict;
  };
  const note = (path: string, error: string): void =>
    sidekick.report({ type: "note", text: `The extension ${path} failed: ${error}` });
  for (const { path, error } of resourceLoader.getExtensions().errors)
    if (!path.startsWith("builtin:")) note(path, error);
  await session.bindExtensions({ onError: ({ extensionPath, error }) => note(extensionPath, error) });
  return session;
}

function storage({ cwd, file, folder }: SidekickStart): SessionManager {
  if (file) return SessionManager.open(file);
  return folder ? SessionManager.create(cwd, folder) : SessionManager.inMemory(cwd);
}

/** Each child has a loader of its own, because extensions that share one talk into each other's sessions. */
async function loadResources(
  sidekick: Sidekick,
  { cwd, excludedExtensions }: SidekickStart,
  settingsManager: SettingsManager,
  flags: ReturnType<typeof parseArgs>,
): Promise<DefaultResourceLoader> {
  const shared = { cwd, agentDir: getAgentDir(), settingsManager, packageCommandOutput: "capture" as const };
  let extensions = { additionalExtensionPaths: flags.extensions, noExtensions: flags.noExtensions };
  if (excludedExtensions.length) {
    // Filtering after the load would be too late: the factories would have run.
    const packages = new DefaultPackageManager({ ...shared, builtinExtensions: Object.keys(BUILT_INS) });
    const given = await packages.resolveExtensionSources(flags.extensions ?? [], { temporary: true });
    const found = [...given.extensions, ...(flags.noExtensions ? [] : (await packages.resolve()).extensions)];
    const kept = found.filter(
      ({ enabled, path }) => enabled && !excludedExtensions.some((name) => isNamed(path, name)),
    );
    extensions = { additionalExtensionPaths: kept.map(({ path }) => path), noExtensions: true };
  }
  const builtIns = Object.entries(BUILT_INS).map(([name, create]) => ({
    name,
    factory: create(),
    builtin: true,
    replaceable: true,
  }));
  const ours: InlineExtension = (pi) => {
    pi.on("cache_warming_decision", () => (sidekick.key ? undefined : { action: "stop" }));
    supervisedShell(pi, sidekick, settingsManager);
  };
  const loader = new DefaultResourceLoader({
    ...shared,
    ...extensions,
    extensionFactories: [...builtIns, ours],
    extensionsOverride: (all) => ({
      ...all,
      extensions: all.extensions.filter((one) => !isOurEntry(one.resolvedPath)),
    }),
    disabledBuiltinExtensions: flags.noMcp ? ["mcp"] : undefined,
    additionalSkillPaths: flags.skills,
    noSkills: flags.noSkills,
    noContextFiles: flags.noContextFiles,
    noPromptTemplates: true,
    noThemes: true,
  });
  await loader.reload();
  const { flagValues } = loader.getExtensions().runtime;
  for (const [name, value] of flags.unknownFlags)
    flagValues.set(name, typeof flagValues.get(name) === "boolean" || value);
  return loader;
}

/** pi does not resolve links in an extension's path, and some paths name no file. */
function isOurEntry(path: string): boolean {
  return existsSync(path) && realpathSync(path) === OUR_ENTRY;
}

/** By package name, folder name, file name with or without its ending, or whole path. */
function isNamed(path: string, name: string): boolean {
  const segments = (text: string): string =>
    `/${text.replace(/^(npm|git|builtin):|\.[cm]?[jt]s$/g, "")}/`.replaceAll("//", "/");
  return segments(path).includes(segments(name));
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
