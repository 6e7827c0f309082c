// What this machine has. A command asks here before it fetches or compiles anything.
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";

export const IS_WINDOWS = process.platform === "win32";

const OLDEST_RUST = readFileSync(new URL("../Cargo.toml", import.meta.url), "utf8").match(/rust-version = "(.*)"/)[1];

export const isOlder = (version, than) => version.localeCompare(than, "en", { numeric: true }) < 0;

/** The path of a program, or `undefined`. */
export function findProgram(name) {
  const folders = (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  return folders.map((folder) => join(folder, IS_WINDOWS ? `${name}.exe` : name)).find(existsSync);
}

export const succeeds = (command, ...args) => spawnSync(command, args, { stdio: "ignore" }).status === 0;

/** Microsoft's is not on PATH, so there Rust has to show that it finds one. */
function hasLinker() {
  if (!IS_WINDOWS) return succeeds("cc", "--version");
  const folder = mkdtempSync(join(tmpdir(), "pi-deputy-"));
  const { status } = spawnSync("rustc", ["-"], { cwd: folder, input: "fn main() {}" });
  rmSync(folder, { recursive: true, force: true });
  return status === 0;
}

/** Each is a sentence that says what to do. */
export function obstaclesToBuilding() {
  const { error, stdout } = spawnSync("cargo", ["--version"], { encoding: "utf8" });
  if (error)
    return [
      "cargo was not found. pi-deputy is built from source here, which needs Rust. Install it from https://rustup.rs, then try again in a new terminal.",
    ];
  const rust = stdout.match(/\d+\.\d+/)?.[0];
  const linker = {
    darwin: "Rust needs Apple's linker. Run `xcode-select --install`.",
    linux: "Rust needs a C linker. Install your system's C compiler, such as the package build-essential.",
    win32: "Rust needs Microsoft's linker. Install the Visual Studio Build Tools, with their C++ workload.",
  }[process.platform];
  return [
    !rust && "cargo has no toolchain. Run `rustup default stable`.",
    rust &&
      isOlder(rust, OLDEST_RUST) &&
      `pi-deputy needs Rust ${OLDEST_RUST}, and this is ${rust}. Run \`rustup update\`.`,
    linker && !hasLinker() && linker,
  ].filter(Boolean);
}

/** The folders of Git for Windows that hold git, bash and the Unix tools which pi and Claude Code use there. */
export function gitForWindows() {
  const { stdout } = spawnSync("git", ["--exec-path"], { encoding: "utf8" });
  const root = join(stdout?.trim() ?? "", "../../..");
  return existsSync(join(root, "bin/bash.exe")) ? ["cmd", "bin", "usr/bin"].map((folder) => join(root, folder)) : [];
}

export function obstaclesToRunningAgents() {
  if (!succeeds("git", "--version")) return ["git was not found. Install it, then try again in a new terminal."];
  return IS_WINDOWS && !gitForWindows().length
    ? ["pi needs the bash of Git for Windows. Install that from https://git-scm.com/download/win."]
    : [];
}

let hasUserNamespaces;

/** Codex's sandbox and bubblewrap need them on Linux. Many containers and Ubuntu 24.04 forbid them. */
export function lacksUserNamespaces() {
  hasUserNamespaces ??=
    process.platform !== "linux" ||
    !findProgram("unshare") ||
    succeeds("unshare", "--map-root-user", "--mount", "true");
  return !hasUserNamespaces;
}

export function stopAt(obstacles) {
  if (!obstacles.length) return;
  console.error(obstacles.join("\n"));
  process.exit(1);
}
