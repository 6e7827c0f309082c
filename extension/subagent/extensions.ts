// The extensions that a session's children get: which they are, and a fresh evaluation of them for each child.
import { existsSync, realpathSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import {
  createCodemodeExtension,
  createMcpExtension,
  createToolSearchExtension,
  DefaultPackageManager,
  type DefaultResourceLoader,
  getAgentDir,
  type InlineExtension,
  parseArgs,
  type SettingsManager,
} from "@earendil-works/pi-coding-agent";
import { Guest, type Lodging } from "./guest.ts";
import type { Factories } from "./modules.ts";

type LoaderOptions = ConstructorParameters<typeof DefaultResourceLoader>[0];

const OUR_ENTRIES = ["../index.ts", "../pi-deputy/index.ts"].map((entry) =>
  realpathSync(fileURLToPath(new URL(entry, import.meta.url))),
);
const BUILT_INS = {
  codemode: createCodemodeExtension,
  "tool-search": createToolSearchExtension,
  mcp: createMcpExtension,
};

export class ChildExtensions {
  private readonly builtIns: string[];
  private readonly skills: string[];
  private paths: string[];
  /** Those that turned out to add nothing to a child's work, and are not evaluated again. */
  readonly leftOut: Guest[] = [];
  private spare?: Promise<Factories>;

  constructor(paths: string[] = [], skills: string[] = []) {
    this.builtIns = paths.filter((path) => path.startsWith("builtin:"));
    this.paths = paths.filter((path) => !path.startsWith("builtin:"));
    this.skills = skills;
  }

  /** Those that pi would load in `cwd` under these settings, without pi-deputy and the `excluded` ones. */
  static async find(cwd: string, settingsManager: SettingsManager, excluded: string[]): Promise<ChildExtensions> {
    const flags = parseArgs(process.argv.slice(2));
    const packages = new DefaultPackageManager({
      cwd,
      agentDir: getAgentDir(),
      settingsManager,
      commandOutput: "capture",
      builtinExtensions: Object.keys(BUILT_INS),
    });
    const given = await packages.resolveExtensionSources(flags.extensions ?? [], { temporary: true });
    const found = [...given.extensions, ...(flags.noExtensions ? [] : (await packages.resolve()).extensions)];
    const kept = found.filter(({ enabled, path }) => enabled && !excluded.some((name) => isNamed(path, name)));
    const byFile = new Map(kept.map(({ path }) => [existsSync(path) ? realpathSync(path) : path, path]));
    for (const entry of OUR_ENTRIES) byFile.delete(entry);
    const skills = given.skills.filter(({ enabled }) => enabled).map(({ path }) => path);
    return new ChildExtensions([...byFile.values()], skills);
  }

  /** Evaluating takes most of a child's start, so it is done ahead for the next one. No factory runs yet. */
  prepare(): void {
    this.spare ??= this.evaluate();
  }

  /**
   * What a resource loader needs to load them for one child, before `last`. `isNeeded` is asked of each once its factory
   * has run, and `guests` then holds those that stay.
   */
  async forLoader(lodging: Lodging, last: InlineExtension[], isNeeded: (guest: Guest) => boolean) {
    const evaluation = this.spare ?? this.evaluate();
    this.spare = undefined;
    const all = [...(await evaluation)].map(([path, factory]) => ({ guest: new Guest(path, lodging), factory }));
    const builtIns = Object.entries(BUILT_INS).map(([name, create]) => ({
      name,
      factory: create(),
      builtin: true,
      replaceable: true,
    }));
    const guests: Guest[] = [];
    const options: Partial<LoaderOptions> = {
      noExtensions: true,
      additionalExtensionPaths: this.builtIns,
      additionalSkillPaths: [
        ...this.skills,
        ...(parseArgs(process.argv.slice(2)).skills ?? []).map((path) => resolve(path)),
      ],
      extensionFactories: [
        ...builtIns,
        ...all.map(({ guest, factory }) => ({ name: guest.path, factory: guest.hosting(factory) })),
        ...last,
      ],
      extensionsOverride: (loaded) => {
        loaded.extensions = loaded.extensions.filter((extension) => {
          const guest = all.find(({ guest }) => extension.path === `<inline:${guest.path}>`)?.guest;
          if (!guest) return true;
          extension.path = extension.resolvedPath = guest.path;
          if (isNeeded(guest)) return guests.push(guest);
          this.leaveOut(guest);
          return false;
        });
        return loaded;
      },
    };
    return { options, guests, runsExtensions: all.length > 0 };
  }

  private leaveOut(guest: Guest): void {
    if (this.paths.includes(guest.path)) this.leftOut.push(guest);
    this.paths = this.paths.filter((path) => path !== guest.path);
  }

  private async evaluate(): Promise<Factories> {
    if (!this.paths.length) return new Map();
    return (require("./modules.ts") as typeof import("./modules.ts")).evaluateAnew(this.paths);
  }
}

/** By package name, folder name, file name with or without its ending, or whole path. */
function isNamed(path: string, name: string): boolean {
  const segments = (text: string): string =>
    `/${text.replace(/^(npm|git|builtin):|\.[cm]?[jt]s$/g, "")}/`.replaceAll("//", "/");
  return segments(path).includes(segments(name));
}
