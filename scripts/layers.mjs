// Keeps imports pointing down: a Rust module may use only those that `src/lib.rs` lists after it. Modules that
// it lists without a blank line between them are peers, and may not use each other. No files may import each
// other in a cycle, in `src/` or in `extension/`.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { cycles, rustImports, scriptImports } from "./imports.mjs";
import { ROOT } from "./toolchain.mjs";

/** The first name of each path at `start`, where there is one path or a `{…}` group of them. */
function headsAt(code, start) {
  const heads = [];
  let [depth, isHead] = [0, true];
  for (const [token] of code.slice(start).matchAll(/\w+|[{},*]/g)) {
    if (token === "{") depth++;
    else if (token === "}") depth--;
    else if (token === ",") isHead = depth === 1;
    else if (isHead) {
      heads.push(token);
      isHead = false;
    }
    if (depth === 0) break;
  }
  return heads;
}

/** A sentence for each import under the folder `source` that breaks the layout. */
export function strayImports(source) {
  const read = (file) => readFileSync(join(source, file), "utf8").replace(/(^|\s)\/\/.*/g, "$1");
  const modulesIn = (code) => [...code.matchAll(/^(?:pub )?mod (\w+);/gm)].map(([, name]) => name);
  const groups = read("lib.rs").split("\n\n").map(modulesIn);
  const layers = groups.flat();
  const files = readdirSync(source, { recursive: true })
    .map((file) => file.replaceAll("\\", "/"))
    .filter((file) => file.endsWith(".rs") && file !== "lib.rs");
  return files.sort().flatMap((file) => {
    const modulePath = file.replace(/([/\\]mod)?\.rs$/, "").split(/[/\\]/);
    const [layer] = modulePath;
    if (!layers.includes(layer)) return [`${file}: lib.rs does not list ${layer}.`];
    const code = read(file);
    const at = (index) => `${file}:${code.slice(0, index).split("\n").length}`;
    // Every layer's tests use these helpers, which are in no build but the tests'.
    const peers = groups.find((group) => group.includes(layer)).filter((name) => name !== layer);
    const above = layer === "testing" ? [] : [...new Set([...layers.slice(0, layers.indexOf(layer)), ...peers])];
    const strays = [...code.matchAll(/\b(?:crate::|(?:super::)+)/g)].flatMap(({ 0: prefix, index }) => {
      const isAbsolute = prefix === "crate::";
      if (!isAbsolute && prefix.length / "super::".length < modulePath.length) return [];
      // An indented `super::*` is an inline module's, and so stops short of the root.
      const isWholeRoot = isAbsolute || code.startsWith("use ", code.lastIndexOf("\n", index) + 1);
      const heads = headsAt(code, index + prefix.length).flatMap((head) =>
        head === "*" && isWholeRoot ? above : head,
      );
      return heads
        .filter((head) => above.includes(head))
        .map(
          (head) => `${at(index)}: ${layer} uses ${head}, which is ${peers.includes(head) ? "its peer" : "above it"}.`,
        );
    });
    const napi = layer === "binding" ? -1 : code.search(/\bnapi(_\w+)?::/);
    return napi < 0 ? strays : [...strays, `${at(napi)}: only binding may use napi.`];
  });
}

export function checkLayers() {
  const cyclesIn = (folder, importsIn) =>
    cycles(importsIn(join(ROOT, folder))).map((files) => `${folder}: ${[...files, files[0]].join(" → ")} is a cycle.`);
  const faults = [
    ...strayImports(join(ROOT, "src")).map((stray) => `src/${stray}`),
    ...cyclesIn("src", rustImports),
    ...cyclesIn("extension", scriptImports),
  ];
  if (!faults.length) return;
  console.error(`${faults.join("\n")}\nMove what is shared down, or into a file of its own. src/lib.rs has the order.`);
  process.exit(1);
}
