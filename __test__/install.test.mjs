// The real `pi install`, outside the checkout, from packed tarballs and from git; then Bun, and the oldest pi.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { addonPath, PLATFORM } from "../npm/platform.cjs";
import { PLATFORMS, pack } from "../scripts/pack.mjs";
import { PI, pinned, ROOT } from "../scripts/toolchain.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { PROGRAMS, Sandbox } from "./support/sandbox.mjs";
import { gitServer, registry } from "./support/sources.mjs";
import { results, scriptChildren } from "./support/subagents.mjs";
import { needsLinux, systemTool, test } from "./support/test.mjs";

const { version } = JSON.parse(fs.readFileSync(join(ROOT, "package.json"), "utf8"));

const link = (box, name, target = systemTool(name)) => fs.symlinkSync(target, join(box.bin, name));

/** A machine with npm and without Rust or pi-deputy. */
async function newMachine(t) {
  const env = { npm_config_update_notifier: "false", npm_config_strict_allow_scripts: "true" };
  const box = await Sandbox.create(t, { pi: { packages: [] }, env });
  link(box, "npm");
  return box;
}

/** `PI_OFFLINE` would forbid an install, also from loopback. */
async function piInstall(box, source, env) {
  const { code, stdout, stderr } = await printMode(
    { ...box, env: { ...box.env, PI_OFFLINE: undefined, ...env } },
    "install",
    source,
  );
  return { code, output: stdout + stderr };
}

/** Runs a delegation and a subagent, and returns the path of the addon that did it. */
async function useBothDoors(pi) {
  needsLinux();
  const { box } = pi;
  scriptChildren(box, { Look: [call("bash", { command: "echo from-$((6 * 7))" }), { text: "The finding" }] });
  box.model.script("claude", { text: "The answer" });
  assert.match(
    (await pi.tool("delegate", { harness: "claude", mode: "ask", task: "Say it" })).text,
    /a1 done.*The answer/s,
  );
  await pi.tool("subagent", { task: "Look" });
  assert.match((await results(pi, 1))[0].text, /a2 done.*The finding/s);
  assert.match(box.model.from("Look")[1].text, /from-42/);
  const [addon] = box.read(`/proc/${pi.process.pid}/maps`).match(/\/.*pi-deputy\.[\w-]+\.node/);
  await pi.quit();
  assert.deepEqual([pi.notices, pi.stderr, box.processes()], [[], "", []]);
  return addon;
}

const complaint = async (box) => (await printMode(box, "-p", "Hello")).stderr;

test("from tarballs: no Rust, no install script, and only this platform's addon is fetched", async (t) => {
  const box = await newMachine(t);
  const foreign = box.write("~/foreign.node", "for another platform");
  const addonOf = (platform) => (platform === PLATFORM ? addonPath(platform) : foreign);
  const { url, asked } = await registry(t, pack(box.path("~/tarballs"), { isWhole: true, addonOf, env: box.env }));
  const { code, output } = await piInstall(box, "npm:pi-deputy", { npm_config_registry: url });
  assert.equal(code, 0, output);
  assert.equal(asked.filter((path) => PLATFORMS.some((platform) => path === `/@pi-deputy/${platform}`)).length, 7);
  assert.deepEqual(asked.filter((path) => path.endsWith(".tgz")).sort(), [
    `/-/pi-deputy-${version}.tgz`,
    `/-/pi-deputy-${PLATFORM}-${version}.tgz`,
  ]);
  const manifestPath = join(box.agentDir, "npm/node_modules/pi-deputy/package.json");
  const manifest = JSON.parse(box.read(manifestPath));
  assert.deepEqual([manifest.scripts, manifest.private], [undefined, undefined]);

  const addon = await useBothDoors(await Pi.start(box));
  assert.equal(dirname(addon), join(box.agentDir, `npm/node_modules/@pi-deputy/${PLATFORM}`));

  assert.equal(box.sh(`${box.agentDir}/npm/node_modules/.bin/pi-deputy --version`), `pi-deputy ${version}\n`);

  await t.test("an addon of another version is refused", async () => {
    box.write(manifestPath, { ...manifest, version: "99.0.0" });
    assert.ok((await complaint(box)).startsWith(`pi-deputy is 99.0.0, but its addon is ${version}. Restart pi.`));
  });

  await t.test("a missing platform package is named, and so is a platform that has none", async () => {
    fs.rmSync(dirname(addon), { recursive: true });
    assert.match(await complaint(box), new RegExp(`package @pi-deputy/${PLATFORM}, is missing.*optional dependencies`));
    box.write(manifestPath, { ...manifest, optionalDependencies: {} });
    assert.match(await complaint(box), /has no addon for .*Install it from git/);
  });
});

test("a release is not packed without every platform's addon", () => {
  const addonOf = (platform) => (platform === "darwin-x64" ? "/absent" : addonPath(PLATFORM));
  assert.throws(() => pack("/absent", { isWhole: true, addonOf }), /There is no addon for darwin-x64\. /);
});

test("from git: cargo builds it, its absence is explained, and no registry is asked", async (t) => {
  const box = await newMachine(t);
  const [source, { url, asked }] = [await gitServer(t, box), await registry(t, [])];
  const withoutRust = await piInstall(box, source, { npm_config_registry: url });
  assert.notEqual(withoutRust.code, 0);
  assert.match(withoutRust.output, /cargo was not found\. pi-deputy is built from source here.*rustup\.rs/);

  for (const name of ["cargo", "rustc", "cc", "ld"]) link(box, name);
  // To save minutes, the cache starts with the checkout's compiled dependencies, and our own crate is not optimized.
  const target = box.path("~/.cache/pi-deputy/target");
  const built = join(process.env.CARGO_TARGET_DIR ?? join(ROOT, "target"), "release");
  fs.mkdirSync(target, { recursive: true });
  if (fs.existsSync(built)) execFileSync("cp", ["-a", built, target]);
  box.write("~/.cargo/config.toml", "[profile.release.package.pi-deputy]\nopt-level = 0\n");
  const { CARGO_HOME = join(homedir(), ".cargo"), RUSTUP_HOME = join(homedir(), ".rustup") } = process.env;
  const rust = { CARGO_HOME, RUSTUP_HOME, CARGO_NET_OFFLINE: "true" };
  const { code, output } = await piInstall(box, source, { npm_config_registry: url, ...rust });
  assert.equal(code, 0, output);
  assert.deepEqual(asked, []);

  const addon = await useBothDoors(await Pi.start(box));
  const clone = join(box.agentDir, "git/127.0.0.1/owner/pi-deputy");
  assert.equal(addon, join(clone, "npm", PLATFORM, basename(addonPath(PLATFORM))));
  assert.ok(output.includes(`Compiling pi-deputy v${version} (${clone})`), output);
  assert.ok(!fs.existsSync(join(clone, "target")), "an update would delete cargo's files");
});

test("under Bun", async (t) => {
  needsLinux();
  const pi = await Pi.start(await Sandbox.create(t), [], PI, PROGRAMS.omp.bun);
  assert.equal(basename(fs.readlinkSync(`/proc/${pi.process.pid}/exe`)), "bun");
  await useBothDoors(pi);
});

test("on pi 1.9.1", async (t) => {
  const [box, oldest] = [await Sandbox.create(t), pinned("oldest-pi", ".bin/pi")];
  assert.equal(box.sh(`node ${oldest} --version 2>&1`), "1.9.1\n");
  await useBothDoors(await Pi.start(box, [], oldest));
});
