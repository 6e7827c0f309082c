// The project's commands (`npm run …`). Each does all its own set-up.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { checkLayers } from "./layers.mjs";
import { pack } from "./pack.mjs";
import { build, cacheFolder, install, NODE, PI, pinned, ROOT, run, withPinnedNode } from "./toolchain.mjs";
import { typings } from "./typings.mjs";

const [command, ...args] = process.argv.slice(2);

const tool = (name, ...flags) => run(pinned("lint", ".bin", name), flags, { env: withPinnedNode() });

/** Runs the pinned Node in a network of its own that has only loopback, where the machine allows one. */
function offline(nodeArgs, options) {
  const isRoot = process.getuid() === 0;
  // Others become root in a user namespace to bring loopback up, and then themselves again.
  const enter = isRoot ? ["--net"] : ["--net", "--map-root-user"];
  const leave = isRoot ? [] : ["unshare", `--map-user=${process.getuid()}`, `--map-group=${process.getgid()}`];
  const isolate = [...enter, "sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "sh", ...leave];
  const env = withPinnedNode();
  if (spawnSync("unshare", [...isolate, "true"]).status === 0)
    return run("unshare", [...isolate, NODE, ...nodeArgs], { env, ...options });
  console.error("This machine allows no private network, so only the configuration keeps programs on loopback.");
  return run(NODE, nodeArgs, { env, ...options });
}

/** Runs the pinned Node as root, beside a Kubernetes of its own and with OpenSSH at hand. */
function besideHosts(nodeArgs, options) {
  const programs = join(cacheFolder(), "hosts");
  run("bash", ["scripts/host-programs.sh", programs]);
  const variables = [`PATH=${withPinnedNode().PATH}:/usr/sbin:/sbin`, `HOST_PROGRAMS=${programs}`];
  const command = [...variables, "bash", "__test__/support/with-cluster.sh", programs, NODE, ...nodeArgs];
  return process.getuid() === 0 ? run("env", command, options) : run("sudo", ["env", ...command], options);
}

/** Node's arguments. Of ours, those that start with `-` go to its test runner; others choose files by a part of their name. */
function testsIn(folder, defaultNames = [""], atOnce = 2) {
  const flags = args.filter((arg) => arg.startsWith("-"));
  const given = args.filter((arg) => !arg.startsWith("-"));
  const names = given.length ? given : defaultNames;
  const files = readdirSync(join(ROOT, folder))
    .filter((file) => file.endsWith(".test.mjs") && names.some((name) => file.includes(name)))
    .map((file) => join(folder, file));
  if (!files.length) throw new Error(`No test file's name has ${names.join(" or ")} in it.`);
  return [
    "--test",
    `--test-concurrency=${atOnce}`,
    "--test-timeout=300000",
    "--test-reporter=spec",
    ...flags,
    ...files,
  ];
}

const endToEnd = (defaultNames) => offline(testsIn("__test__", defaultNames));

const commands = {
  build: () => build(),
  /** npm runs this for an install from git. pi cleans the checkout at each update, so cargo's files go elsewhere. */
  prepare: () => build("release", { CARGO_TARGET_DIR: join(cacheFolder(), "target"), ...process.env }),
  tarballs: () => console.log(pack(join(ROOT, "target/tarballs"), { isWhole: args.includes("--all") }).join("\n")),
  start() {
    install("host");
    build();
    // Where npm was called, with the user's own PATH, so that pi finds the user's project and harnesses.
    const PATH = process.env.PATH.split(":").filter((folder) => !/node_modules\/\.bin$|node-gyp-bin$/.test(folder));
    const env = { ...process.env, PATH: PATH.join(":") };
    run(NODE, [PI, "--extension", ROOT, ...args], { cwd: process.env.INIT_CWD ?? process.cwd(), env });
  },
  demo() {
    install("host", "harnesses");
    build();
    offline(["scripts/demo.mjs"]);
  },
  test() {
    install("host", "harnesses", "more-harnesses", "acp-agents", "old-pi", "oldest-pi", "peers");
    run("cargo", ["test", "--locked"]);
    build();
    endToEnd([""]);
  },
  hosts() {
    install("host", "harnesses");
    build();
    besideHosts(testsIn("__test__/hosts", [""], 1));
  },
  quick() {
    install("host", "harnesses", "more-harnesses", "acp-agents", "old-pi", "oldest-pi", "peers");
    if (!args.length) run("cargo", ["test", "--locked", "--quiet"]);
    build("dev");
    endToEnd(["api"]);
  },
  soak() {
    install("host", "harnesses");
    build();
    process.env.SOAK_RUNS ??= "1000";
    endToEnd(["soak"]);
  },
  bench() {
    const names = args.length
      ? args
      : ["streams", "subagents", "claude", "growth", "tracker", "copies", "backlog", "sandbox", "hosts"];
    install("host", "harnesses", "more-harnesses", "peers");
    build();
    for (const name of names) (name === "hosts" ? besideHosts : offline)([`bench/${name}.mjs`], { goesOn: true });
  },
  lint() {
    install("host", "lint");
    checkLayers();
    run("cargo", ["fmt", "--check"]);
    run("cargo", ["clippy", "--locked", "--all-targets", "--", "--deny", "warnings"]);
    tool("biome", "ci", "--error-on-warnings");
    tool("tsc");
    typings({ check: true });
  },
  format() {
    install("host", "lint");
    run("cargo", ["fmt"]);
    tool("biome", "check", "--write");
  },
  typings() {
    install("host", "lint");
    typings({ check: false });
  },
  screenshot() {
    install("host", "harnesses", "more-harnesses");
    build();
    offline(["scripts/screenshot.mjs"]);
  },
  record() {
    install("host", "harnesses", "more-harnesses");
    build();
    offline(["scripts/record.mjs"]);
  },
  release() {
    const [commit] = args;
    if (!commit) throw new Error("Name the released commit: npm run record:release -- <commit>");
    install("host");
    // Outside the home folder, since stored files may name it.
    const checkout = "/var/tmp/pi-deputy-release";
    run("sh", ["-ec", 'rm -rf "$1"; mkdir "$1"; git archive "$0" | tar -xC "$1"', commit, checkout]);
    const env = { ...process.env, CARGO_TARGET_DIR: join(ROOT, "target/released") };
    run(process.execPath, ["-e", 'import("./scripts/toolchain.mjs").then((it) => it.build("dev"))'], {
      cwd: checkout,
      env,
    });
    offline(["scripts/record-release.mjs", commit, checkout]);
  },
};

commands[command]();
