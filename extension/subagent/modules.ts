// Evaluates extensions anew, so that a child shares no module variable with its parent or with another child.
// pi's own loader would hand out the evaluation that the parent uses.
import { AsyncLocalStorage } from "node:async_hooks";
import { existsSync, realpathSync } from "node:fs";
import nodeModule from "node:module";
import { dirname, join, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { createEventBus, discoverAndLoadExtensions, type ExtensionFactory } from "@earendil-works/pi-coding-agent";

/** By path. The factory of one that could not be evaluated throws. */
export type Factories = Map<string, ExtensionFactory>;
type Importer = (path: string) => Promise<{ default?: unknown }>;

const IMPORTER = fileURLToPath(new URL("./importer.ts", import.meta.url));
/** A folder that does not exist, so that pi discovers nothing in it. */
const NOWHERE = join(dirname(IMPORTER), "nowhere");
/** Node keeps one evaluation for each URL, so an ES module gets another under this query. */
const QUERY = "pi-deputy-evaluation";

const evaluating = new AsyncLocalStorage<string>();
let hooks: { deregister(): void } | undefined;
let hasEsModules = false;
let lastEvaluation: Promise<unknown> = Promise.resolve();

/** One after the other, since each borrows Node's module cache. */
export function evaluateAnew(paths: string[]): Promise<Factories> {
  const evaluation = lastEvaluation.then(async () => {
    const factories: Factories = new Map();
    for (const path of paths) factories.set(path, await evaluate(path).catch(failingFactory));
    return factories;
  });
  lastEvaluation = evaluation;
  return evaluation;
}

function failingFactory(error: unknown): ExtensionFactory {
  return () => Promise.reject(error);
}

async function evaluate(path: string): Promise<ExtensionFactory> {
  const [file, load] = [realpathSync(path), await newImporter()];
  const module = await withOwnNativeModules(packageFolder(file), () => load(file));
  const factory = module.default ?? module;
  if (typeof factory !== "function") throw new Error("It exports no function.");
  return factory as ExtensionFactory;
}

async function newImporter(): Promise<Importer> {
  const bus = createEventBus();
  const { promise, resolve, reject } = Promise.withResolvers<Importer>();
  bus.on("importer", (importer) => resolve(importer as Importer));
  const { errors } = await discoverAndLoadExtensions([IMPORTER], NOWHERE, NOWHERE, bus);
  reject(new Error(`pi cannot load an extension anew. ${errors[0]?.error ?? ""}`));
  return promise;
}

function packageFolder(file: string): string {
  for (let folder = dirname(file); folder !== dirname(folder); folder = dirname(folder))
    if (existsSync(join(folder, "package.json"))) return folder;
  return dirname(file);
}

/** Its dependencies stay shared: they are large, and a native addon cannot be loaded twice. */
function isOwnFile(folder: string, file: string): boolean {
  const inside = file.startsWith(folder + sep) && file.slice(folder.length).split(sep);
  return inside && !inside.includes("node_modules") && !file.endsWith(".node");
}

/** pi compiles TypeScript itself, and leaves CommonJS and plain ES modules to Node, which caches them for good. */
async function withOwnNativeModules<T>(folder: string, load: () => Promise<T>): Promise<T> {
  const { cache } = nodeModule.createRequire(IMPORTER);
  const takeOut = (): typeof cache => {
    const own = Object.entries(cache).filter(([file]) => isOwnFile(folder, file));
    for (const [file] of own) delete cache[file];
    return Object.fromEntries(own);
  };
  const parents = takeOut();
  // Bun has no such hooks.
  hooks ??= nodeModule.registerHooks?.({ resolve: resolveAnew });
  try {
    return await evaluating.run(`${crypto.randomUUID()} ${folder}`, load);
  } finally {
    takeOut();
    Object.assign(cache, parents);
    // An ES module may import more later.
    if (!hasEsModules) hooks = void hooks?.deregister();
  }
}

const resolveAnew: nodeModule.ResolveHookSync = (specifier, context, next) => {
  const resolved = next(specifier, context);
  const ofImporter = context.parentURL?.includes(QUERY) && new URL(context.parentURL).searchParams.get(QUERY);
  const evaluation = ofImporter || evaluating.getStore();
  if (!evaluation || !resolved.url.startsWith("file:") || ![...context.conditions].includes("import")) return resolved;
  const url = new URL(resolved.url);
  if (!isOwnFile(evaluation.slice(evaluation.indexOf(" ") + 1), fileURLToPath(url))) return resolved;
  hasEsModules = true;
  url.searchParams.set(QUERY, evaluation);
  return { ...resolved, url: url.href };
};
