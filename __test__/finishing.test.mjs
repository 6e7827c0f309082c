// A whole job: copies that are set up and checked, a review of one, and a winner that a model or a person applies.
import assert from "node:assert/strict";
import { HARNESSES } from "./support/harnesses.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { results, scriptChildren } from "./support/subagents.mjs";
import { test } from "./support/test.mjs";

const { claude, codex } = HARNESSES;
const PROJECT_FILE = ".pi/delegate/project.json";
const toolNames = (box) =>
  box.model
    .from("pi")
    .at(-1)
    .body.tools.map((tool) => tool.function.name);
const act = (pi, action, id) => pi.tool("delegate_changes", { id, action });

test("a model runs a contest, has the loser told why it failed, has the winner reviewed, and applies it", async (t) => {
  const box = await Sandbox.create(t, { settings: { editShell: "allow" } });
  box.write(".git/info/exclude", "deps/\n");
  box.write(PROJECT_FILE, { setup: "mkdir deps; touch deps/lib generated", verify: "cat deps/lib good" });
  box.model.script("claude", claude.shell("echo GOOD-WORK > good"), { text: "CLAUDE-ANSWER" });
  box.model.script("codex", codex.write("bad"), { text: "Done" });
  const pi = await Pi.start(box, ["--approve"]);
  await pi.turn({ text: "Hello" });
  assert.ok(!toolNames(box).includes("delegate_changes"));

  const { details } = await pi.tool("delegate", { harness: "claude,codex", mode: "implement", task: "Do it" });
  assert.deepEqual(
    details.runs.map(({ verify, changes }) => [verify.ok, changes.files, changes.ignored]),
    [
      [true, ["good"], []],
      [false, ["bad"], []],
    ],
  );
  assert.ok(toolNames(box).includes("delegate_changes"));
  assert.match((await act(pi, "verify", "a2")).text, /^Verify of a2: failed \(exit 1\).*good: No such file/s);
  assert.match((await act(pi, "diff", "a1")).text, /\+GOOD-WORK/);
  await pi.tool("delegate", { sessionId: "a2", task: "Mend it" });
  assert.match(box.model.from("codex").at(-1).text, /Mend it.*`cat deps\/lib good`.*good: No such file/s);

  box.model.script("codex", codex.shell("cat good; touch more"), { text: "Fine" });
  const review = await pi.tool("delegate", { harness: "codex", mode: "review", from: "a1", task: "" });
  assert.match(box.model.from("codex").at(-1).text, /CLAUDE-ANSWER.*and passed.*\+GOOD-WORK.*[^+]GOOD-WORK/s);
  assert.doesNotMatch(review.text, /Worktree:/);
  assert.match((await act(pi, "apply", "a3")).text, /a3 had no worktree: it only read/);

  assert.match((await act(pi, "apply", "a1")).text, /^Applied a1.*1 file.*still there: a2/s);
  assert.deepEqual(
    ["good", "more", "generated", "bad"].map((name) => box.exists(name)),
    [true, false, false, false],
  );
  assert.match((await act(pi, "undo", "a1")).text, /^Undid/);
  assert.match((await act(pi, "verify", "a1")).text, /passed/);
  assert.match((await act(pi, "discard", "a2")).text, /^Discarded a2/);
  assert.ok(!box.exists("good"));
});

test("a parent that may not write may not apply, and a model reaches no other session's copy", async (t) => {
  const box = await Sandbox.create(t);
  const inCopy = async (pi) => {
    box.model.script("codex", codex.write("made"), { text: "Done" });
    return (await pi.tool("delegate", { harness: "codex", task: "Do it", worktree: true })).text.match(
      /discard (w\w{8})/,
    )[1];
  };
  const other = await inCopy(await Pi.start(box));
  const pi = await Pi.start(box, ["--exclude-tools", "edit,write"]);
  await inCopy(pi);
  assert.match((await act(pi, "apply", "a1")).text, /may not write files.*\/delegate apply a1/);
  assert.match((await act(pi, "discard", other)).text, /another session's/);
  assert.match((await act(pi, "verify", "a1")).text, /names no verify.*Run the tests yourself in \//);
  assert.ok(!box.exists("made"));
});

test("the project's commands wait for trust, and a failing setup starts no worker", async (t) => {
  const box = await Sandbox.create(t);
  box.write(PROJECT_FILE, `\uFEFF{ // ours\r\n"setup": "touch ${box.path("~/ran")}; echo NO-REGISTRY; exit 3", }`);
  const run = (...flags) => printMode(box, ...flags, "-p", "/claude implement it --worktree");
  assert.match((await run()).stdout, /Skipped \.pi\/delegate\/project\.json/);
  assert.ok(!box.exists("~/ran"));
  assert.match((await run("--approve")).stdout, /setup command failed \(exit 3\): NO-REGISTRY/);
  assert.equal(box.model.from("claude").length, 1);
  assert.match((await printMode(box, "-p", "/delegate worktrees")).stdout, /no worktrees/);
});

test("a check that lacks its dependencies says how to get them, and .worktreeinclude brings only ignored files", async (t) => {
  const box = await Sandbox.create(t);
  box.write(".git/info/exclude", "node_modules/\n*.env\n");
  for (const name of ["node_modules/x/index.js", "conf/local.env", "other.env"]) box.write(name, "");
  const run = async (check) => {
    box.model.script("codex", codex.write("made"), { text: "Done" });
    return (await printMode(box, "-p", `/codex implement it --worktree --verify="${check}"`)).stdout;
  };
  assert.match(await run("node -r x -e 1"), /lacks node_modules.*`setup`.*project\.json.*\.worktreeinclude/);
  box.write(".worktreeinclude", "# needed\r\nnode_modules\r\nlocal.*\r\n");
  assert.match(
    await run("node -r x -e 1 && test -e conf/local.env && test ! -e other.env"),
    /Verify: passed.*Changes: 1 file/s,
  );
});

test("a run in place names what it changed, and the project's check runs only if there is something", async (t) => {
  const box = await Sandbox.create(t, { settings: { editShell: "allow" } });
  box.write(PROJECT_FILE, { verify: "echo WHY; false" });
  box.write("loose", "");
  box.model.script("claude", claude.write(box.path("made")), claude.shell("rm loose"), { text: "Done" });
  scriptChildren(box, { Look: [call("bash", { command: "ls" })], Touch: [call("bash", { command: "touch touched" })] });
  const pi = await Pi.start(box, ["--approve"]);
  const { text } = await pi.tool("delegate", { harness: "claude", task: "Do it" });
  assert.match(text, /Verify: failed.*\nChanged: made\nChanged by its commands, [^:]*: loose\n/);
  await pi.tool("delegate", { harness: "codex", mode: "review", from: "a1", task: "Judge it" });
  assert.match(box.model.from("codex")[0].text, /WHY.*\+\+\+ b\/made/s);

  await pi.tool("subagent", { task: "Look" });
  assert.doesNotMatch((await results(pi, 1))[0].text, /Changed|Verify/);
  await pi.tool("subagent", { task: "Touch" });
  assert.match((await results(pi, 2))[1].text, /verify failed.*: touched\n/s);
  await pi.type("/delegate a4 mend it");
  assert.match(box.model.from("Touch").at(-1).text, /mend it.*WHY/s);
});

test("a session of typed commands alone is there for pi -c, with its question", async (t) => {
  const box = await Sandbox.create(t);
  box.model.script("claude", { text: "No, remove it" });
  await printMode(box, "-p", "/claude ask is the cache needed?");
  assert.match((await printMode(box, "-c", "-p", "/delegate a1 are you sure?")).stdout, /^\[delegate a1 done.*resumed/);
  await printMode(box, "-c", "-p", "Do so.");
  assert.match(box.model.from("pi")[0].text, /The user asked: is the cache needed\?.*No, remove it/s);
});

test("a setup that comes after the run's work leaves that work as it was", async (t) => {
  const box = await Sandbox.create(t);
  box.model.script("codex", codex.write("made"), { text: "Done" });
  const pi = await Pi.start(box, ["--approve"]);
  await pi.type("/codex implement it --worktree");
  box.write(PROJECT_FILE, { setup: "echo set-up >> made; touch generated", verify: "true" });
  await pi.type("/delegate verify a1");
  await pi.type("/delegate apply a1");
  assert.deepEqual([box.read("made"), box.exists("generated")], ["x\n", false]);
});
