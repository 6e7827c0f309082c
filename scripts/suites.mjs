// Runs the tests: Rust's, and the end-to-end ones on the pinned Node.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { leaveOut } from "./left-out.mjs";
import { findProgram, IS_WINDOWS, succeeds } from "./machine.mjs";
import { cacheFolder, NODE, ROOT, run, withPinnedNode } from "./toolchain.mjs";

/** The files of `npm test`. They need only pi, Claude Code and Codex. `npm run test:wide` runs all others. */
const CORE = `api command-line continuing delegate delivery failures faults finishing jobs layers permissions processes
  pruning released scope scripts smoke split split-files split-mode subagent-environment subagents worktrees`.split(
  /\s+/,
);

/** A part of the names of some Rust tests, and the program that they need. */
const RUST_NEEDS = [
  ["large_files_are_not_stored_again", "git-lfs"],
  ["supervisor::tests::unix", "ps"],
  ["supervisor::tests::unix", "perl"],
];
/** The other modules' tests prepare their files with /bin/sh. */
const RUST_ON_WINDOWS = /^(supervisor|store|engine)::/;

export function rustTests(...flags) {
  const cargo = ["test", "--locked", "--lib", ...flags, "--"];
  const listed = run("cargo", [...cargo, "--list"], { stdio: ["ignore", "pipe", "inherit"] }).match(/^\S+(?=: test)/gm);
  const needOf = (name) =>
    IS_WINDOWS
      ? !RUST_ON_WINDOWS.test(name) && "a Unix shell"
      : RUST_NEEDS.find(([part, program]) => name.includes(part) && !findProgram(program))?.[1];
  for (const name of listed.filter(needOf)) leaveOut(name, needOf(name));
  run("cargo", [...cargo, "--exact", ...listed.filter((name) => !needOf(name))]);
}

const filesIn = (folder) =>
  readdirSync(join(ROOT, folder))
    .filter((file) => file.endsWith(".test.mjs"))
    .map((file) => ({ name: file.replace(".test.mjs", ""), path: join(folder, file) }));

export const FILES = {
  core: filesIn("__test__").filter(({ name }) => CORE.includes(name)),
  wide: filesIn("__test__").filter(({ name }) => !CORE.includes(name)),
  hosts: filesIn("__test__/hosts"),
};

/** Node's arguments for running `files`. */
export function testRunner(files, flags, atOnce = 2) {
  const usual = [`--test-concurrency=${atOnce}`, "--test-timeout=300000", "--test-reporter=spec"];
  return ["--test", ...usual, ...flags, ...files.map(({ path }) => path)];
}

/** What runs a command in a network of its own that has only loopback. Nothing, where the machine allows none. */
function privateNetwork() {
  if (process.platform !== "linux") return [];
  const isRoot = process.getuid() === 0;
  // Others become root in a user namespace to bring loopback up, and then themselves again.
  const enter = isRoot ? ["--net"] : ["--net", "--map-root-user"];
  const leave = isRoot ? [] : ["unshare", `--map-user=${process.getuid()}`, `--map-group=${process.getgid()}`];
  const bringUp = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"';
  const launcher = ["unshare", ...enter, "sh", "-c", bringUp, "sh", ...leave];
  return succeeds(...launcher, "true") ? launcher : [];
}

export function offline(nodeArgs, options) {
  const [program, ...args] = [...privateNetwork(), NODE, ...nodeArgs];
  if (program === NODE)
    console.error("This machine allows no private network, so only the configuration keeps programs on loopback.");
  return run(program, args, { env: withPinnedNode(), ...options });
}

/** What this machine lacks for [besideHosts], if anything. */
export function needOfHosts() {
  if (process.platform !== "linux") return "Linux";
  if (process.getuid() !== 0 && !succeeds("sudo", "--non-interactive", "true"))
    return "root, or sudo without a password";
  return ["apt-get", "micromamba", "openssl"].find((program) => !findProgram(program));
}

/** Runs the pinned Node as root, beside a Kubernetes of its own and with OpenSSH at hand. */
export function besideHosts(nodeArgs, options) {
  const programs = join(cacheFolder(), "hosts");
  run("bash", ["scripts/host-programs.sh", programs]);
  const variables = [`PATH=${withPinnedNode().PATH}:/usr/sbin:/sbin`, `HOST_PROGRAMS=${programs}`];
  const command = [...variables, "bash", "__test__/support/with-cluster.sh", programs, NODE, ...nodeArgs];
  return process.getuid() === 0 ? run("env", command, options) : run("sudo", ["env", ...command], options);
}
