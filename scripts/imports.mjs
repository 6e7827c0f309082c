// Finds which source files import which, and the cycles among them. A graph maps each file to the files that it imports.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join, posix } from "node:path";

const COMMENT_OR_LITERAL = /\/\/.*|\/\*[\s\S]*?\*\/|\bb?r(#*)"[\s\S]*?"\1|"(?:\\[\s\S]|[^"\\])*"|'(?:\\.|[^'\\])'/g;
// These two rely on rustfmt, which closes a file's inline modules in the first column.
const TEST_MODULE = /^#\[cfg\((?:test|all\((?:.*, )?test\b.*\))\)\]\n(?:pub\S* )?mod \w+(?:;| \{\n[\s\S]*?^\})/gm;
const INLINE_MODULE = /^(?:pub\S* )?mod \w+ \{\n[\s\S]*?^\}/gm;
const USE = /\b(pub\S* )?use ([^;]+);/g;

/** Each path in the body of a `use`, with the name that it binds: `a::{b, c as d}` binds `b` and `d`. */
function expandUse(tree) {
  const prefixes = [[]];
  const bindings = [];
  let [path, alias] = [[], undefined];
  for (const [token, renamed] of `${tree},`.matchAll(/\bas (\w+)|\w+|[{},*]/g)) {
    if (renamed) alias = renamed;
    else if (!"{},".includes(token)) path.push(token);
    else {
      const whole = [...prefixes.at(-1), ...path].filter((name, index) => name !== "self" || index === 0);
      if (token === "{") prefixes.push(whole);
      else if (path.length) bindings.push({ name: alias ?? whole.at(-1), path: whole });
      if (token === "}") prefixes.pop();
      [path, alias] = [[], undefined];
    }
  }
  return bindings;
}

/** The module in `file`, followed by every module below it that is not only for tests. */
function readModules(source, file, parent) {
  const code = readFileSync(join(source, file), "utf8")
    .replace(COMMENT_OR_LITERAL, "")
    .replace(TEST_MODULE, "")
    .replace(INLINE_MODULE, (inline) => inline.replace(/(?<!::)\bsuper::/g, "self::"));
  const body = code.replace(USE, "");
  const bindings = [...code.matchAll(USE)].flatMap(([, isPublic, tree]) =>
    expandUse(tree).map((binding) => ({ ...binding, isPublic })),
  );
  // A re-export is an import only if the file also uses the name.
  const words = new Set(body.match(/(?<!\bmod )\b\w+/g));
  const imports = bindings.filter(({ name, isPublic }) => !isPublic || words.has(name)).map(({ path }) => path);
  const inlinePaths = [...body.matchAll(/\w+(?:::\w+)+/g)].map(([path]) => path.split("::"));
  const module = { file, parent, bindings, paths: [...imports, ...inlinePaths], children: new Map() };

  const folder = file.replace(/(^lib|\/mod)?\.rs$/, "");
  const below = [...code.matchAll(/\bmod (\w+);/g)].flatMap(([, name]) => {
    const own = posix.join(folder, `${name}.rs`);
    const modules = readModules(
      source,
      existsSync(join(source, own)) ? own : posix.join(folder, name, "mod.rs"),
      module,
    );
    module.children.set(name, modules[0]);
    return modules;
  });
  return [module, ...below];
}

/**
 * The modules that define what `path` names in `module`. There are several where `cfg` chooses among them, and none
 * for another crate's item or for the name of a module. `followed` holds the bindings that led here.
 */
function definers(root, module, path, followed = []) {
  const [head, ...rest] = path;
  if (!head) return [];
  const next = new Map([...module.children, ["crate", root], ["self", module], ["super", module.parent]]).get(head);
  const bindings = module.bindings.filter((it) => it.name === head && head !== "*" && !followed.includes(it));
  if (next && (rest.length || !bindings.length)) {
    const isDefinedThere = rest.length && !knows(next, rest[0]);
    return isDefinedThere ? [next] : definers(root, next, rest, followed);
  }
  return bindings.flatMap((it) => definers(root, module, [...it.path, ...rest], [...followed, it]));
}

/** Whether `name` leads from `module` to another module. */
const knows = (module, name) =>
  name === "super" || module.children.has(name) || (name !== "*" && module.bindings.some((it) => it.name === name));

/** For the crate whose `lib.rs` is in the folder `source`. */
export function rustImports(source) {
  const modules = readModules(source, "lib.rs");
  const importsOf = (module) => module.paths.flatMap((path) => definers(modules[0], module, path));
  return new Map(modules.map((module) => [module.file, importsOf(module).map(({ file }) => file)]));
}

/** Lazy imports and imports of types count too: they tie two files together just as much for a reader. */
export function scriptImports(source) {
  const names = readdirSync(source, { recursive: true }).map((name) => name.replaceAll("\\", "/"));
  const importsOf = (file) => {
    const code = readFileSync(join(source, file), "utf8").replace(/(^|\s)\/\/.*|\/\*[\s\S]*?\*\//g, "$1");
    const imports = code.matchAll(/\b(?:from|import|require)\s*\(?\s*"(\.\.?\/[^"]+)"/g);
    return [...imports].map(([, path]) => posix.join(posix.dirname(file), path));
  };
  return new Map(names.filter((name) => /\.[cm]?[jt]s$/.test(name)).map((file) => [file, importsOf(file)]));
}

/** The shortest cycle through each file that is in any, as a list of files that starts with the first by name. */
export function cycles(graph) {
  const found = new Map();
  for (const start of graph.keys()) {
    // A breadth-first search, since iterating over a map also visits what is added meanwhile.
    const routes = new Map([[start, [start]]]);
    for (const [file, route] of routes) {
      const imports = graph.get(file) ?? [];
      if (file !== start && imports.includes(start)) {
        const first = route.indexOf(route.toSorted()[0]);
        const cycle = [...route.slice(first), ...route.slice(0, first)];
        found.set(cycle.join(), cycle);
        break;
      }
      for (const next of imports) if (!routes.has(next)) routes.set(next, [...route, next]);
    }
  }
  return [...found.keys()].sort().map((key) => found.get(key));
}
