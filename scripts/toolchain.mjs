// Installs the pinned programs and builds the addon. Runs on Node 20, so that a fresh clone needs nothing newer.
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { addonPath, PLATFORM } from "../npm/platform.cjs";

export const ROOT = dirname(dirname(fileURLToPath(import.meta.url)));

const NEEDS_RUST =
  "pi-deputy is built from source here, which needs Rust. Install it from https://rustup.rs, then try again in a new terminal.";

/** A path in the `node_modules` of one of the private packages under `__test__/pinned`. */
export const pinned = (name, ...path) => join(ROOT, "__test__/pinned", name, "node_modules", ...path);

export const NODE = pinned("host", `node-${process.platform}-${process.arch}`, "bin/node");
export const PI = pinned("host", ".bin/pi");

/** Puts the pinned Node first, and nothing else of ours, on PATH. */
export const withPinnedNode = (env = process.env) => ({ ...env, PATH: `${dirname(NODE)}${delimiter}${env.PATH}` });

/** Ends this script if the command fails. */
export function run(command, args, { goesOn, ...options } = {}) {
  const { status, error, stdout } = spawnSync(command, args, { cwd: ROOT, stdio: "inherit", ...options });
  if (error?.code === "ENOENT") {
    const remedy = command === "cargo" ? ` ${NEEDS_RUST}` : "";
    console.error(`${command} was not found.${remedy}`);
  }
  if (status !== 0) process.exitCode = status ?? 1;
  if (status !== 0 && !goesOn) process.exit();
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
    run("npm", [...(["more-harnesses", "acp-agents"].includes(name) ? ["install", "--no-save"] : ["ci"]), ...flags], {
      cwd: folder,
    });
    // The one install script that is needed: it puts Claude Code's binary for this platform in place.
    if (name === "harnesses") run(process.execPath, [pinned(name, "@anthropic-ai/claude-code/install.cjs")]);
    writeFileSync(stamp, wanted);
  }
}

/** With plain cargo, because an install from git has none of the pinned packages. */
export function build(profile = "release", env = process.env) {
  const args = ["build", "--locked", "--profile", profile, "--message-format=json-render-diagnostics"];
  const messages = run("cargo", args, { env, stdio: ["ignore", "pipe", "inherit"], maxBuffer: Infinity });
  const artifacts = messages
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const { filenames } = artifacts.findLast((artifact) => artifact.target?.kind.includes("cdylib"));
  const library = filenames.find((name) => /\.(so|dylib|dll)$/.test(name));
  const addon = addonPath(PLATFORM);
  mkdirSync(dirname(addon), { recursive: true });
  // Writing over an addon that a running pi has mapped would crash that pi.
  copyFileSync(library, `${addon}.${process.pid}`);
  renameSync(`${addon}.${process.pid}`, addon);
}

/** For what has to outlive the checkout's untracked files. */
export function cacheFolder() {
  const usual = { darwin: join(homedir(), "Library/Caches"), win32: process.env.LOCALAPPDATA }[process.platform];
  return join(process.env.XDG_CACHE_HOME || usual || join(homedir(), ".cache"), "pi-deputy");
}
