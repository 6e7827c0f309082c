// Installs the pinned programs and builds the addon. Runs on Node 20, so that a fresh clone needs nothing newer.
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = dirname(dirname(fileURLToPath(import.meta.url)));
const PLATFORM = `${process.platform}-${process.arch}`;

/** A path in the `node_modules` of one of the private packages under `__test__/pinned`. */
export const pinned = (name, ...path) => join(ROOT, "__test__/pinned", name, "node_modules", ...path);

export const NODE = pinned("host", `node-${PLATFORM}`, "bin/node");
export const PI = pinned("host", ".bin/pi");

/** Puts the pinned Node first, and nothing else of ours, on PATH. */
export const withPinnedNode = (env = process.env) => ({ ...env, PATH: `${dirname(NODE)}${delimiter}${env.PATH}` });

/** Ends this script if the command fails. */
export function run(command, args, options = {}) {
  const { status, error, stdout } = spawnSync(command, args, { cwd: ROOT, stdio: "inherit", ...options });
  if (error?.code === "ENOENT") {
    const remedy = command === "cargo" ? " Install Rust from https://rustup.rs." : "";
    console.error(`${command} was not found.${remedy}`);
  }
  if (status !== 0) process.exit(status ?? 1);
  return stdout?.toString();
}

/** Does nothing if the lock file is unchanged since the last time. */
export function install(...names) {
  for (const name of names) {
    const folder = dirname(pinned(name));
    const stamp = pinned(name, ".installed");
    const wanted = createHash("sha256")
      .update(readFileSync(join(folder, "package-lock.json")))
      .digest("hex");
    if (existsSync(stamp) && readFileSync(stamp, "utf8") === wanted) continue;
    console.error(`Installing the pinned ${name} packages…`);
    const flags = ["--ignore-scripts", "--legacy-peer-deps", "--no-audit", "--no-fund", "--loglevel=error"];
    // `ci` refuses a lock file that lacks another platform's optional packages; `install` keeps to the same versions.
    run("npm", [...(name === "more-harnesses" ? ["install", "--no-save"] : ["ci"]), ...flags], { cwd: folder });
    // The one install script that is needed: it puts Claude Code's binary for this platform in place.
    if (name === "harnesses") run(process.execPath, [pinned(name, "@anthropic-ai/claude-code/install.cjs")]);
    writeFileSync(stamp, wanted);
  }
}

export function build(profile = "release") {
  if (process.platform !== "linux") {
    console.error("pi-deputy runs only on Linux.");
    process.exit(1);
  }
  const args = ["build", "--locked", "--profile", profile, "--message-format=json-render-diagnostics"];
  const messages = run("cargo", args, { stdio: ["ignore", "pipe", "inherit"], maxBuffer: Infinity });
  const artifacts = messages
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const library = artifacts.findLast((artifact) => artifact.target?.kind.includes("cdylib")).filenames[0];
  const addon = join(ROOT, "npm", PLATFORM, "pi-deputy.node");
  mkdirSync(dirname(addon), { recursive: true });
  // Writing over an addon that a running pi has mapped would crash that pi.
  copyFileSync(library, `${addon}.${process.pid}`);
  renameSync(`${addon}.${process.pid}`, addon);
}
