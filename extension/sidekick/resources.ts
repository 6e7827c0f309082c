// What a sidekick loads: the parent's extensions, skills and context files.
import { existsSync, realpathSync } from "node:fs";
import { fileURLToPath } from "node:url";
import {
  createCodemodeExtension,
  createMcpExtension,
  createToolSearchExtension,
  DefaultPackageManager,
  DefaultResourceLoader,
  type ExtensionFactory,
  getAgentDir,
  type InlineExtension,
  type parseArgs,
  type SettingsManager,
} from "@earendil-works/pi-coding-agent";
import type { SidekickStart } from "../../npm/addon.cjs";
import { lazy } from "../deputy.ts";
import { supervisedShell } from "./shell.ts";
import type { Sidekick } from "./sidekicks.ts";

const OUR_ENTRY = realpathSync(fileURLToPath(new URL("../index.ts", import.meta.url)));
const BUILT_INS = {
  codemode: createCodemodeExtension,
  "tool-search": createToolSearchExtension,
  mcp: createMcpExtension,
};

/** By path: the extensions that worktrees use, each evaluated once. */
const modules = new Map<string, () => Promise<{ default: ExtensionFactory }>>();

/** Each child has a loader of its own, because extensions that share one talk into each other's sessions. */
export async function loadResources(
  sidekick: Sidekick,
  { cwd, project, excludedExtensions, tier }: SidekickStart,
  settingsManager: SettingsManager,
  flags: ReturnType<typeof parseArgs>,
): Promise<DefaultResourceLoader> {
  const shared = { cwd: project, agentDir: getAgentDir(), settingsManager, packageCommandOutput: "capture" as const };
  let extensions = { additionalExtensionPaths: flags.extensions, noExtensions: flags.noExtensions };
  let moved: InlineExtension[] = [];
  if (tier === "readonly") extensions = { additionalExtensionPaths: [], noExtensions: true };
  else if (excludedExtensions.length || cwd !== project) {
    // Filtering after the load would be too late: the factories would have run.
    const packages = new DefaultPackageManager({ ...shared, builtinExtensions: Object.keys(BUILT_INS) });
    const given = await packages.resolveExtensionSources(flags.extensions ?? [], { temporary: true });
    const found = [...given.extensions, ...(flags.noExtensions ? [] : (await packages.resolve()).extensions)];
    const kept = found.filter(
      ({ enabled, path }) => enabled && !excludedExtensions.some((name) => isNamed(path, name)),
    );
    const paths = [...new Set(kept.map(({ path }) => path))].filter((path) => !isOurEntry(path));
    const isMoved = (path: string): boolean => cwd !== project && !path.startsWith("builtin:");
    extensions = { additionalExtensionPaths: paths.filter((path) => !isMoved(path)), noExtensions: true };
    moved = paths.filter(isMoved).map((path) => movedTo(cwd, path));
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
    extensionFactories: [...builtIns, ...moved, ours],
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

/**
 * An extension for a session in another folder. A loader for that folder would have pi evaluate every extension anew,
 * twice for each child, and one for the parent's would run `pi.exec` in the user's own files.
 */
function movedTo(cwd: string, path: string): InlineExtension {
  const load = modules.get(path) ?? lazy(() => import(path));
  modules.set(path, load);
  const factory: ExtensionFactory = async (pi) => {
    const { exec } = pi;
    pi.exec = (command, args, options) => exec(command, args, { ...options, cwd: options?.cwd ?? cwd });
    await (await load()).default(pi);
  };
  return { name: path, factory };
}
