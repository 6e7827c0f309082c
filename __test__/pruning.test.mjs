// `/delegate prune` removes what old runs have left, and nothing that is still needed.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { deputy } from "./support/hosts.mjs";
import { never } from "./support/model-server.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { Sandbox, until } from "./support/sandbox.mjs";
import { results, scriptChildren } from "./support/subagents.mjs";
import { Controller, teamBox } from "./support/team.mjs";
import { test } from "./support/test.mjs";

const ours = (box, ...path) => join(box.agentDir, "delegate", ...path);
const stored = (box) =>
  fs
    .readdirSync(ours(box), { recursive: true })
    .filter((name) => fs.lstatSync(ours(box, name)).isFile() && !/^(versions|owners|slots)\//.test(name))
    .sort();

function age(box, days) {
  const then = new Date(Date.now() - days * 86_400_000);
  for (const name of fs.readdirSync(ours(box), { recursive: true })) fs.lutimesSync(ours(box, name), then, then);
}

/** Typed in a pi of its own. */
const typed = async (box, text) => JSON.parse((await printMode(box, "-p", `/delegate ${text} --json`)).stdout);

async function subagentIn(pi, input, ...steps) {
  const [task, count] = [`Task ${crypto.randomUUID()}`, (await pi.messages()).length];
  scriptChildren(pi.box, { [task]: steps });
  await pi.tool("subagent", { task, ...input });
  await results(pi, count + 1);
  return (await pi.state()).sessionFile;
}

test("a preview removes nothing, and --yes removes all that is old but the spend and the user's own files", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  const session = await subagentIn(pi, {}, { text: "OLD-FINDING" });
  for (let index = 0; index < 9; index++) box.write(`big-${index}.txt`, "a line of text here\n".repeat(4000));
  for (const harness of ["pi", "claude"])
    await pi.tool("delegate", { harness, mode: "review", scope: "diff", task: "x" });
  await pi.quit();
  assert.equal((await deputy(box, "codex", "ask", "from a shell")).code, 0);
  const mine = ["diffs/mine.patch", "outputs/claude/my-notes.md", "sessions/.DS_Store", "sessions/backup/notes"];
  for (const name of mine) box.write(ours(box, name), "Mine");
  box.write(ours(box, "templates/mine.md"), "---\npermission: readonly\n---\n{{task}}");
  age(box, 40);
  const [before, status] = [stored(box), await typed(box, "status")];
  assert.match(status.text, /Disk in use: [\d.]+ MB for all projects, of which worktrees take 0 kB/);

  assert.match((await typed(box, "prune 6w --yes")).text, /^Nothing older than 42 days can be removed/);
  const preview = await typed(box, "prune");
  assert.match(preview.text, /^Nothing is removed yet.*transcripts \| 4 .*large diffs \| 2 .*prune 30d --yes/s);
  assert.match((await printMode(box, "-p", "/delegate prune 1m --yes")).stderr, /hours, days or weeks/);
  assert.deepEqual(stored(box), before);

  const { pruning } = await typed(box, "prune 30d --yes");
  assert.deepEqual(pruning, { ...preview.pruning, isRemoved: true });
  const isLeft = (name) => !/^quota\//.test(name);
  assert.deepEqual(stored(box).filter(isLeft), [...mine, "spend.jsonl", "templates/mine.md"]);
  const after = await typed(box, "status");
  assert.deepEqual([after.totalCostUsd, status.diskBytes - after.diskBytes], [status.totalCostUsd, pruning.bytes]);

  // The conversation still opens, gets no result twice, and gives no old id to a new run.
  const resumed = await Pi.start(box, ["--session", session]);
  assert.match((await resumed.tool("subagent_message", { id: "a1", message: "More" })).text, /a1 was pruned/);
  assert.equal((await resumed.messages()).length, 1);
  assert.match((await resumed.tool("subagent", { task: "New" })).text, /^Started a4\./);
});

test("unapplied work, an undelivered result, a live run and an open session are kept whole", async (t) => {
  const box = await Sandbox.create(t);
  const withWork = await Pi.start(box);
  const session = await subagentIn(withWork, { worktree: true }, call("write", { path: "made", content: "WORK" }));
  await withWork.quit();
  const [killed, working, idle] = [await Pi.start(box), await Pi.start(box), await Pi.start(box)];
  box.model.script("claude", never, never);
  for (const pi of [killed, working]) await pi.tool("delegate", { harness: "claude", task: "Wait", background: true });
  await until("both to be at work", () => box.model.from("claude").length === 2);
  await killed.kill();
  await working.send("new_session");
  await subagentIn(idle, {});
  age(box, 400);
  const before = stored(box);

  const { text, pruning } = await typed(box, "prune 0d --yes");
  assert.match(text, /Kept: 1 session with work that is not applied.*2 sessions in use.*1 session with a result/s);
  assert.deepEqual([pruning.items, stored(box)], [0, before]);

  const resumed = await Pi.start(box, ["--session", session]);
  await resumed.type("/delegate apply a1");
  await resumed.quit();
  assert.equal((await typed(box, "prune 0d --yes")).pruning.items, 2);
  await typed(box, "undo");
  assert.equal(box.exists("made"), false);
});

test("an agent's session is kept until its task is archived, also while its project is elsewhere", async (t) => {
  const box = await teamBox(t);
  let controller = await Controller.start(box);
  const id = await controller.create("A");
  await controller.run(id, "coder");
  await controller.pi.quit();
  age(box, 40);
  const before = stored(box);
  assert.match((await typed(box, "prune --yes")).text, /task that is not archived/);
  fs.renameSync(box.cwd, `${box.cwd}-moved`);
  await typed({ ...box, cwd: `${box.cwd}-moved` }, "prune --yes");
  fs.renameSync(`${box.cwd}-moved`, box.cwd);
  assert.deepEqual(stored(box), before);

  controller = await Controller.start(box);
  await controller.do("complete", { id });
  await controller.pi.quit();
  await typed(box, "prune --yes");
  assert.deepEqual(stored(box), ["spend.jsonl"]);
});

for (const [what, spoil] of [
  ["is of a newer version", (journal) => journal.replace('"version":1', '"version":2')],
  ["has a record of an unknown kind", (journal) => journal.replaceAll('"type":"ended"', '"type":"finished"')],
]) {
  test(`all files of a session are kept if its journal ${what}`, async (t) => {
    const box = await Sandbox.create(t);
    await printMode(box, "-p", "/delegate pi ask for something");
    const [journal] = fs.globSync(ours(box, "sessions/*/journal.jsonl"));
    box.write(journal, spoil(box.read(journal)));
    age(box, 40);
    const before = stored(box);
    assert.match((await typed(box, "prune --yes")).text, /1 session whose journal this pi-deputy cannot read/);
    assert.deepEqual(stored(box), before);
  });
}
