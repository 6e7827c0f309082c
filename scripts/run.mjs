// The project's commands (`npm run …`). Each does all its own set-up.
import { delimiter, join } from "node:path";
import { checkLayers } from "./layers.mjs";
import { collectLeftOut, leaveOut } from "./left-out.mjs";
import { lacksUserNamespaces, obstaclesToBuilding, obstaclesToRunningAgents, stopAt } from "./machine.mjs";
import { pack } from "./pack.mjs";
import { besideHosts, FILES, needOfHosts, offline, rustTests, testRunner } from "./suites.mjs";
import {
  build,
  cacheFolder,
  hasOptimizedBuild,
  install,
  installDuring,
  NODE,
  obstaclesToPinnedNode,
  PI,
  pinned,
  quickestProfile,
  ROOT,
  run,
  withPinnedNode,
} from "./toolchain.mjs";
import { typings } from "./typings.mjs";

const [command, ...args] = process.argv.slice(2);
/** Arguments that start with `-` go to Node's test runner. The others choose test files by a part of their name. */
const [flags, names] = [true, false].map((isFlag) => args.filter((arg) => arg.startsWith("-") === isFlag));

const CORE_PACKAGES = ["host", "harnesses"];
const ALL_PACKAGES = [...CORE_PACKAGES, "more-harnesses", "acp-agents", "old-pi", "oldest-pi", "peers"];
const BENCHMARKS = "start subagents endurance stalls jobs streams claude growth tracker copies backlog sandbox hosts";

const tool = (name, ...flags) => run(pinned("lint", ".bin", name), flags, { env: withPinnedNode() });

/** Checks the machine, and then fetches the pinned `packages` while the addon compiles. */
function setUp(packages, profile) {
  stopAt([...obstaclesToBuilding(), ...obstaclesToRunningAgents(), ...obstaclesToPinnedNode()]);
  return installDuring(packages, () => build(profile));
}

function chosen(files, parts = names) {
  const found = files.filter(({ name }) => parts.some((part) => `${name}.test.mjs`.includes(part)));
  stopAt(found.length ? [] : [`No test file's name has ${parts.join(" or ")} in it.`]);
  return found;
}

/** Runs files of either suite, with only the packages that they need. */
async function endToEnd(files, profile) {
  await setUp(files.every((file) => FILES.core.includes(file)) ? CORE_PACKAGES : ALL_PACKAGES, profile);
  offline(testRunner(files, flags), { goesOn: true });
}

function hostTests(files) {
  const need = needOfHosts();
  if (need) for (const { path } of files) leaveOut(`all of ${path}`, need);
  else besideHosts(testRunner(files, flags, 1));
}

const commands = {
  build() {
    stopAt(obstaclesToBuilding());
    build();
  },
  /** npm runs this for an install from git. pi cleans the checkout at each update, so cargo's files go elsewhere. */
  prepare() {
    stopAt(obstaclesToBuilding());
    build("release", { CARGO_TARGET_DIR: join(cacheFolder(), "target"), ...process.env });
  },
  tarballs: () => console.log(pack(join(ROOT, "target/tarballs"), { isWhole: args.includes("--all") }).join("\n")),
  async start() {
    await setUp(["host"], quickestProfile());
    // Where npm was called, with the user's own PATH, so that pi finds the user's project and harnesses.
    const isNpms = (folder) => /node_modules[\\/]\.bin$|node-gyp-bin$/.test(folder);
    const folders = process.env.PATH.split(delimiter).filter((folder) => !isNpms(folder));
    process.env.PATH = folders.join(delimiter);
    run(NODE, [PI, "--extension", ROOT, ...args], { cwd: process.env.INIT_CWD ?? process.cwd() });
  },
  async demo() {
    if (lacksUserNamespaces())
      console.error("This machine forbids user namespaces, without which Codex cannot edit. pi will stand in for it.");
    await setUp(CORE_PACKAGES, quickestProfile());
    offline(["scripts/demo.mjs"]);
  },
  async test() {
    collectLeftOut();
    const files = names.length ? chosen([...FILES.core, ...FILES.wide]) : FILES.core;
    if (!names.length) {
      await setUp(CORE_PACKAGES, "dev");
      rustTests();
    }
    await endToEnd(files, "dev");
    if (hasOptimizedBuild())
      console.log("The addon is now a debug build. `npm run build` puts the optimized one back.");
  },
  async wide() {
    collectLeftOut();
    await endToEnd(names.length ? chosen(FILES.wide) : FILES.wide, "release");
    if (!names.length) hostTests(FILES.hosts);
  },
  async hosts() {
    collectLeftOut();
    await setUp(CORE_PACKAGES, quickestProfile());
    hostTests(names.length ? chosen(FILES.hosts) : FILES.hosts);
  },
  rust() {
    collectLeftOut();
    stopAt(obstaclesToBuilding());
    rustTests();
  },
  async soak() {
    process.env.SOAK_RUNS ??= "1000";
    await setUp(CORE_PACKAGES, "release");
    offline(testRunner(chosen(FILES.wide, ["soak"]), flags));
  },
  async bench() {
    stopAt(process.platform === "linux" ? [] : ["The benchmarks read /proc, so they need Linux."]);
    await setUp([...CORE_PACKAGES, "more-harnesses", "peers"], "release");
    for (const name of args.length ? args : BENCHMARKS.split(" "))
      (name === "hosts" ? besideHosts : offline)([`bench/${name}.mjs`], { goesOn: true });
  },
  lint() {
    install("host", "lint");
    checkLayers();
    run("cargo", ["fmt", "--check"]);
    run("cargo", ["clippy", "--locked", "--all-targets", "--", "--deny", "warnings"]);
    tool("biome", "ci", "--error-on-warnings");
    tool("tsc");
    return typings({ check: true });
  },
  format() {
    install("host", "lint");
    run("cargo", ["fmt"]);
    tool("biome", "check", "--write");
  },
  typings() {
    install("host", "lint");
    return typings({ check: false });
  },
  async screenshot() {
    await setUp([...CORE_PACKAGES, "more-harnesses"], quickestProfile());
    offline(["scripts/screenshot.mjs"]);
  },
  async record() {
    await setUp([...CORE_PACKAGES, "more-harnesses"], quickestProfile());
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

await commands[command]();
