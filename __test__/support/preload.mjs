// Compiles one of this folder's C files into a library for LD_PRELOAD.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { needsLinux, systemTool } from "./test.mjs";

export function preload(box, name) {
  needsLinux();
  const [source, library] = [join(import.meta.dirname, `${name}.c`), join(box.dir, `${name}.so`)];
  execFileSync(systemTool("cc"), ["-shared", "-fPIC", "-o", library, source, "-ldl"]);
  return library;
}
