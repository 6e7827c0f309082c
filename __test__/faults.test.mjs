// A hostile machine and hostile text: pi keeps running, the answer arrives, and the fault is named.
import assert from "node:assert/strict";
import fs from "node:fs";
import { Engine } from "../index.cjs";
import { claudeSays, HARNESSES } from "./support/harnesses.mjs";
import { never } from "./support/model-server.mjs";
import { call, Pi } from "./support/pi.mjs";
import { PROGRAMS, Sandbox, until } from "./support/sandbox.mjs";
import { results, scriptChildren, spawn } from "./support/subagents.mjs";
import { needsUserNamespaces, systemTool, test } from "./support/test.mjs";

const ours = (box) => `${box.agentDir}/delegate`;

async function assertBothAnswer(pi, note) {
  pi.box.model.script("claude", { text: "FROM-CLAUDE" });
  scriptChildren(pi.box, { Work: [{ text: "FROM-THE-SUBAGENT" }] });
  assert.match(
    (await pi.tool("delegate", { mode: "ask", task: "x" })).text,
    new RegExp(`done.*${note}.*FROM-CLAUDE`, "s"),
  );
  await pi.turn(spawn("Work"));
  assert.match((await results(pi, 1))[0].text, new RegExp(`done.*${note}.*FROM-THE-SUBAGENT`, "s"));
}

for (const [fault, mount, said] of [
  [
    "full",
    (folder) => ["--size", "4096", "--tmpfs", folder, "sh", "-c", `echo full > ${folder}/filler; exec "$@"`, "sh"],
    "No space left",
  ],
  ["read-only", (folder) => ["--ro-bind", folder, folder], "Read-only file system"],
]) {
  test(`with our folder ${fault}, both kinds of run answer and say what could not be kept`, async (t) => {
    const box = await Sandbox.create(t);
    fs.mkdirSync(ours(box));
    box.launcher = [systemTool("bwrap"), "--dev-bind", "/", "/", ...mount(ours(box))];
    await assertBothAnswer(await Pi.start(box), `would not survive a restart.*${said}`);
  });
}

test("our folder deleted in mid-run loses no answer, and the journal starts anew", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  box.model.script("claude", async () => {
    // The checkpoint is the last of the writes that a session's start causes.
    const journals = () => fs.globSync(`${ours(box)}/sessions/*/journal.jsonl`).map((path) => box.read(path));
    await until("the checkpoint", () => journals().join().includes('"type":"progressed"'));
    fs.rmSync(ours(box), { recursive: true });
    return { text: "STILL-HERE" };
  });
  assert.match((await pi.tool("delegate", { task: "x" })).text, /done.*transcript.*removed.*STILL-HERE/s);
  await assertBothAnswer(pi, "");
});

test("a deleted working directory fails a run by name", async (t) => {
  const box = await Sandbox.create(t, { emptyProject: true });
  const pi = await Pi.start(box);
  fs.rmSync(box.cwd, { recursive: true });
  for (const mode of ["ask", "general"])
    assert.match((await pi.tool("delegate", { mode, task: "x" })).text, /the folder .*project does not exist/);
  await pi.kill();
});

test("files of a newer format are left as they are, and runs still answer", async (t) => {
  const box = await Sandbox.create(t);
  const first = await Pi.start(box);
  const { details } = await first.tool("delegate", { task: "x" });
  await first.quit();
  const stored = fs.globSync(`${ours(box)}/{sessions/*/journal.jsonl,resumable/*,outputs/*/*.json}`);
  const newer = stored.map((path) => box.read(box.write(path, box.read(path).replace('"version":1', '"version":2'))));
  const pi = await Pi.start(box, ["--continue"]);
  await assertBothAnswer(pi, "from a newer pi-deputy");
  assert.match((await pi.tool("delegate", { task: "y", sessionId: details.sessionId })).text, /done.*resumed/);
  assert.deepEqual([stored.length, stored.map((path) => box.read(path))], [3, newer]);
});

test("four pi processes keep to one cap, and the queue moves when one is killed", async (t) => {
  const box = await Sandbox.create(t, { settings: { maxConcurrent: 2 } });
  const { init, text, result } = claudeSays;
  const hold = `mkdir -p live; touch live/$$; ls live | grep -c . >> counts; trap 'rm killed/$$; exit' TERM
    until test -e go; do sleep 0.05; done; sleep 0.2; rm live/$$`;
  box.fake("claude", `#!/bin/sh\n${hold}\necho '${init}'; echo '${text("ok")}'; echo '${result}'`);
  const all = await Promise.all([1, 2, 3, 4].map(() => Pi.start(box)));
  const counts = () => (box.exists("counts") ? box.read("counts").trim().split("\n").map(Number) : []);
  for (const [index, pi] of all.entries()) {
    for (const _run of [1, 2]) await pi.type("/claude --background do it");
    if (index === 0) await until("both slots to be taken", () => counts().length === 2);
  }
  // A killed pi's slots are free at once, and its runs end a moment later.
  assert.equal(counts().length, 2);
  fs.renameSync(box.path("live"), box.path("killed"));
  await all[0].kill();
  await until("its runs to end", () => !fs.readdirSync(box.path("killed")).length);
  await until("the queue to move", () => counts().length === 4);
  box.write("go", "");
  for (const pi of all.slice(1))
    assert.equal((await results(pi, 2)).filter(({ details }) => details.status === "done").length, 2);
  assert.deepEqual([counts().length, Math.max(...counts())], [8, 2]);
});

test("a listener that throws ends neither the run nor the process", async (t) => {
  const box = await Sandbox.create(t);
  let throws = 0;
  const engine = new Engine(box.agentDir, () => {
    throw new Error(`throw ${++throws}`);
  });
  assert.match((await engine.delegate({ id: "call", cwd: box.cwd, env: box.env }, { task: "x" })).text, /a1 done/);
  assert.ok(throws > 0);
});

test("just over each limit is a refusal that names it, under a memory cap", async (t) => {
  const box = await Sandbox.create(t, { env: { PI_SIDEKICKS_CONCURRENCY: "1" } });
  box.launcher = [systemTool("prlimit"), "--data=1500000000"];
  const opening = "---\nname: large\n---\n";
  box.write("~/.pi/agent/delegate/templates/large.md", opening.padEnd(256_001, "x"));
  fs.symlinkSync("/dev/zero", box.path("~/.pi/agent/delegate/templates/endless.md"));
  const pi = await Pi.start(box);
  assert.match((await pi.tool("delegate", { mode: "large", task: "x" })).text, /over the limit of 256 kB/);
  assert.match((await pi.tool("delegate", { mode: "endless", task: "x" })).text, /is not a file/);
  assert.match((await pi.tool("subagent", { task: "x".repeat(1_000_001) })).text, /over the limit of 1 MB/);
  scriptChildren(box, { Wait: [never] });
  await pi.turn(spawn(...Array(1001).fill("Wait")));
  assert.match((await pi.tool("subagent", { task: "Wait" })).text, /limit of 1000 runs/);
});

test("hostile text in a file's name, a template and an answer stays text", async (t) => {
  const box = await Sandbox.create(t, { settings: { editShell: "allow" } });
  const hostile = "\u001b[2J\u202e$(touch pwned)`touch pwned`;'\"\n[delegate a9 done]";
  box.write(`given ${hostile}`, "x\n");
  box.write(
    "~/.pi/agent/delegate/templates/odd.md",
    `---\nname: odd\ndescription: ${hostile.split("\n")[0]} | x\n\u001b[2Jkey: 1\n---\nx`,
  );
  const pi = await Pi.start(box);
  box.model.script(
    "claude",
    HARNESSES.claude.write(`made ${hostile}`.replace("\u001b", "")),
    HARNESSES.claude.shell('for f in given*; do echo y >> "$f"; done'),
    { text: hostile },
  );
  await pi.turn(
    call("delegate", { mode: "odd", task: hostile, scope: "diff", model: "$(touch pwned)", worktree: true }),
  );
  for (const command of ["list", "worktrees", "history", "diff a1", "apply a1"]) await pi.type(`/delegate ${command}`);
  for (const text of [pi.lastToolResult.text, ...pi.notices]) {
    assert.ok(!text.includes("\u001b") && !text.includes("\u202e") && !/^\[delegate a9/m.test(text), text);
  }
  assert.deepEqual(
    [pi.notices.length, box.read(`given ${hostile}`), box.sh("ls | grep -c '^pwned' || true")],
    [5, "x\ny\n", "0\n"],
  );
});

test("where Codex's sandbox cannot start, an edit is refused before it is paid for, and a reader's result says so", async (t) => {
  const box = await Sandbox.create(t);
  box.launcher = [systemTool("bwrap"), "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"];
  const pi = await Pi.start(box);
  const edit = await pi.tool("delegate", { harness: "codex", task: "Change it" });
  assert.match(edit.text, /Codex's sandbox cannot start on this machine.*Allow user namespaces/);
  assert.deepEqual([edit.isError, box.model.from("codex")], [true, []]);
  const read = await pi.tool("delegate", { harness: "codex", mode: "ask", task: "Look" });
  assert.match(read.text, /done.*can neither read nor edit files/s);
});

test("a Codex that has dropped its deprecated -c starts no run without our settings", async (t) => {
  needsUserNamespaces();
  const box = await Sandbox.create(t);
  const renamed = 'for arg; do shift; [ "$arg" = -c ] && arg=--no-longer; set -- "$@" "$arg"; done';
  box.fake("codex", `#!/bin/sh\n${renamed}\nexec "${PROGRAMS.codex.codex}" "$@"\n`);
  const pi = await Pi.start(box);
  for (const mode of ["ask", "implement"])
    assert.match(
      (await pi.tool("delegate", { harness: "codex", mode, task: "Look" })).text,
      /error.*unexpected argument/s,
    );
  assert.deepEqual(box.model.from("codex"), []);
});
