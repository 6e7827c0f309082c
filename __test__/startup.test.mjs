// pi starts whatever is wrong with pi-deputy or beside it, and the user is told what to do.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join, relative } from "node:path";
import { addonPath, PLATFORM } from "../npm/platform.cjs";
import { pinned, ROOT } from "../scripts/toolchain.mjs";
import { HARNESSES } from "./support/harnesses.mjs";
import { Pi, printMode } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { test } from "./support/test.mjs";

const OURS = ["delegate", "subagent", "subagent_message", "subagent_stop", "subagent_list"];

async function ourTools(pi) {
  await pi.turn();
  return pi.box.model
    .from("pi")
    .at(-1)
    .body.tools.map((tool) => tool.function.name)
    .filter((name) => OURS.includes(name));
}

function copyOfThePackage(box, ...extra) {
  const copy = join(box.dir, "copy");
  for (const name of ["package.json", "npm/addon.cjs", "npm/platform.cjs", "extension", ...extra])
    fs.cpSync(join(ROOT, name), join(copy, name), { recursive: true });
  return copy;
}

const rivalTool = (name) =>
  `pi.registerTool({ name: "${name}", label: "x", description: "Theirs", parameters: { type: "object" }, execute: async () => ({ content: [] }) });`;

test("a pi that delegates nothing has the five tools, and writes no file of ours", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  assert.deepEqual(await ourTools(pi), OURS);
  assert.deepEqual([pi.notices, pi.stderr, box.exists("~/.pi/agent/delegate")], [[], "", false]);
});

test("a lock on the trust decisions that a killed pi has left costs no tool", async (t) => {
  const box = await Sandbox.create(t);
  const lock = box.path("~/.pi/agent/trust.json.lock");
  fs.mkdirSync(lock);
  // It would go stale after ten seconds.
  fs.utimesSync(lock, new Date(), new Date(Date.now() + 3_600_000));
  // Without a flag about trust, pi itself does not start.
  assert.deepEqual(await ourTools(await Pi.start(box, ["--approve"])), OURS);
});

test("a missing or broken addon gives a message", async (t) => {
  const box = await Sandbox.create(t, { pi: { packages: [] } });
  const copy = copyOfThePackage(box);
  const pi = await Pi.start(box, ["-e", copy]);
  assert.deepEqual(await ourTools(pi), []);
  assert.match(pi.notices[0], /addon is not built. Run `npm run build` in .*copy/);
  box.write(join(copy, relative(ROOT, addonPath(PLATFORM))), "not a library");
  const { code, stdout, stderr } = await printMode(box, "-e", copy, "-p", "Hello");
  assert.deepEqual([code, stdout], [0, "ok\n"]);
  assert.match(stderr, /addon does not load.*npm run build/);
});

test("a pi older than 1.8 gives a message", async (t) => {
  const pi = await Pi.start(await Sandbox.create(t), [], pinned("old-pi", ".bin/pi"));
  assert.deepEqual(await ourTools(pi), []);
  assert.deepEqual(pi.notices, ["pi-deputy needs pi 1.8.0 or newer, and this is 1.6.0. Update pi to use it."]);
});

for (const order of ["before", "after"]) {
  test(`names that an extension loaded ${order} ours has are left out, and the rest works`, async (t) => {
    const box = await Sandbox.create(t, { pi: { packages: [] } });
    const rival = box.write(
      "~/rival.js",
      `export default (pi) => { ${rivalTool("subagent")} pi.registerCommand("claude", { handler() {} }); }`,
    );
    const pi = await Pi.start(box, order === "before" ? ["-e", rival, "-e", ROOT] : ["-e", ROOT, "-e", rival]);
    assert.deepEqual((await ourTools(pi)).sort(), ["delegate", "subagent"]);
    assert.equal(pi.notices.length, 1);
    assert.match(
      pi.notices[0],
      /left out subagent, subagent_message, subagent_stop, subagent_list, \/claude, because .*rival\.js has subagent, \/claude too.*without that `-e`/,
    );
    assert.match((await pi.tool("delegate", { task: "Say ok" })).text, /a1 done/);
  });
}

for (const flags of [[], ["--local"]]) {
  test(`the command that a clash names ends it, for a package of the ${flags.length ? "project" : "user"}`, async (t) => {
    const box = await Sandbox.create(t);
    box.write("~/the rival's/package.json", { name: "rival", pi: { extensions: ["./index.js"] } });
    box.write("~/the rival's/index.js", `export default (pi) => { ${rivalTool("subagent")} }`);
    assert.equal((await printMode(box, "install", "--approve", ...flags, box.path("~/the rival's"))).code, 0);
    const { stderr } = await printMode(box, "--approve", "-p", "Hello");
    box.sh(stderr.match(/left out subagent.*run `(pi remove .*)`/)[1]);
    const pi = await Pi.start(box, ["--approve"]);
    assert.deepEqual([await ourTools(pi), pi.notices], [OURS, []]);
  });
}

test("a name that another extension takes later is reported too", async (t) => {
  const box = await Sandbox.create(t);
  const rival = box.write(
    "~/late.js",
    `export default (pi) => pi.on("input", () => { ${rivalTool("delegate")} pi.registerCommand("split", { handler() {} }); })`,
  );
  const pi = await Pi.start(box, ["-e", rival]);
  await pi.turn();
  assert.match(pi.notices.join(), /left out delegate, \/split, because .*late\.js/);
});

test("two copies of pi-deputy start, also with the flag, and one of them works", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box, ["-e", copyOfThePackage(box, "npm"), "--allow-dangerous-delegation"]);
  assert.deepEqual(await ourTools(pi), OURS);
  await pi.type("/codex ask who is there");
  assert.equal((await pi.messages()).length, 1);
});

test("a mistyped switch, and a prompt that pi took for the danger flag's value, are named at start", async (t) => {
  const box = await Sandbox.create(t, { settings: { enable: { subagent: false } } });
  const { stderr } = await printMode(box, "-p", "--allow-dangerous-delegation", "Hello");
  assert.match(stderr, /enable\.subagent is unknown.*Did you mean subagents/);
  assert.match(stderr, /took "Hello" for the value of --allow-dangerous-delegation/);
});

test("a pi that a run starts cannot start runs", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  pi.answer = () => true;
  box.model.script("codex", HARNESSES.codex.shell(`PATH=${box.bin} pi -p NESTED </dev/null`), async () => {
    await pi.until("the nested pi's request", () => box.model.from("pi").length === 2);
    return { text: "ok" };
  });
  await pi.tool("delegate", { harness: "codex", task: "Nest", allowDangerous: true });
  const { text, body } = box.model.from("pi")[1];
  assert.match(text, /NESTED/);
  assert.deepEqual(
    body.tools.map((tool) => tool.function.name).filter((name) => OURS.includes(name)),
    [],
  );
});

test("PI_DEPUTY_LOG gets the debug log, and the terminal gets nothing", async (t) => {
  const box = await Sandbox.create(t);
  box.env.PI_DEPUTY_LOG = box.path("~/deputy.log");
  assert.equal((await printMode(box, "-p", "/claude ask what is logged")).stderr, "");
  assert.match(box.read("~/deputy.log"), /spawned.*run ended/s);
  assert.doesNotMatch(box.read("~/deputy.log"), /made-up|what is logged/);
});

test("when nothing can be stored, the answer still arrives and says so", async (t) => {
  const box = await Sandbox.create(t);
  box.write("~/.pi/agent/delegate", "a file where the folder should be");
  const { text } = await (await Pi.start(box)).tool("delegate", { mode: "ask", task: "Say ok" });
  assert.match(text, /^\[delegate a1 done.*would not survive a restart.*transcript could not be written.*\n\nok\n/s);
});
