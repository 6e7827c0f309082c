// Runs on a host behind a real sshd.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { HARNESSES } from "../support/harnesses.mjs";
import { configure, deputy, farMachine, sshHost } from "../support/hosts.mjs";
import { never } from "../support/model-server.mjs";
import { call, Pi } from "../support/pi.mjs";
import { gate, Sandbox, until } from "../support/sandbox.mjs";

const { shell } = HARNESSES.claude;

async function machines(t, settings = { editShell: "allow" }, entry) {
  const [near, far] = [await Sandbox.create(t, { settings, harnesses: [] }), await farMachine(t)];
  return { near, far, wire: await sshHost(t, near, far, entry) };
}

const empties = (far) =>
  until(
    () => `the host to empty: ${JSON.stringify(far.processes())}`,
    () => !far.processes().length,
  );
const sleeps = (far) => until("the command", () => far.processes().some(({ command }) => command === "sleep 600"));

test("Claude Code edits a dirty repository there, is asked about, steered and continued, and its change is applied here", async (t) => {
  const { near, far } = await machines(t, {});
  far.write("~/.bashrc", "printf 'Welcome to box'; read -t 5 line\n");
  near.write("draft", "UNCOMMITTED\n");
  near.write("private.env", "IGNORED-SECRET\n");
  near.sh("echo private.env >> .git/info/exclude");
  const held = gate();
  far.model.script("claude", shell("node -e 0; cat draft private.env > seen; git status --short > status"), () => held);
  const pi = await Pi.start(near);
  pi.answer = ({ options }) => options.find((option) => /once/i.test(option));
  const status = near.sh("git status --short");
  await pi.tool("delegate", { harness: "claude", mode: "implement", task: "Edit", host: "box", background: true });
  await until("the second request", () => far.model.from("claude").length === 2);
  assert.match(pi.dialogs[0].title, /wants to run a command/);
  await pi.type("/delegate a1 STEERING-WORDS");
  // This command asks, and the answer follows the message over the link.
  held.open(shell("node -e 0; echo more >> draft"));
  const results = async () => (await pi.messages()).filter(({ text }) => /^\[delegate a1 (done|failed)/.test(text));
  const first = await pi.until("the result", async () => (await results())[0]);
  assert.match(first.text, /^\[delegate a1 done · claude implement on box.*\$0\.\d/);
  assert.match(far.model.from("claude").at(-1).text, /STEERING-WORDS/);
  assert.deepEqual(new Set(far.model.requests.map(({ headers }) => headers["x-api-key"])), new Set(["far-key"]));
  assert.equal(near.read("draft"), "UNCOMMITTED\n");

  far.model.script("claude", shell("echo again >> draft"));
  await pi.type("/delegate a1 Once more");
  await pi.until("the second result", async () => (await results())[1]);
  assert.match(far.model.from("claude").at(-1).text, /STEERING-WORDS.*Once more/s);
  await pi.type("/delegate apply a1");
  assert.deepEqual([near.read("draft"), near.read("seen")], ["UNCOMMITTED\nmore\nagain\n", "UNCOMMITTED\n"]);
  for (const line of status.trimEnd().split("\n")) assert.ok(near.read("status").includes(line.slice(3)), line);
  await empties(far);
});

for (const [fault, cause] of [
  ["cut", /it was closed/],
  ["silence", /it was silent for 5s/],
]) {
  test(`a link's ${fault} gives one true result, keeps the saved work, and leaves no process`, async (t) => {
    const { near, far, wire } = await machines(t, undefined, { silenceMs: 5000 });
    far.model.script("claude", shell("echo saved > early; setsid sleep 600"));
    const running = deputy(near, "claude", "implement", "it", "--host=box");
    await sleeps(far);
    await until("the first changes", () => fs.globSync(`${near.agentDir}/delegate/worktrees/*/*/tree/*/early`).length);
    wire[fault]();
    const { all, code } = await running;
    assert.match(all, /^\[delegate a1 failed.*The link to box was lost.*Its worktree has its changes up to/s);
    assert.match(all, cause);
    assert.equal(code, 1);
    await empties(far);
    assert.deepEqual(near.processes(), []);
    assert.equal(JSON.parse((await deputy(near, "history", "--json")).stdout).transcripts.length, 1);
    await deputy(near, "apply", "a1");
    assert.equal(near.read("early"), "saved\n");
  });
}

test("after kill -9 of pi nothing runs on either side, and the next pi says so once", async (t) => {
  const { near, far } = await machines(t);
  far.model.script("claude", shell("setsid sleep 600"));
  const pi = await Pi.start(near);
  await pi.tool("delegate", { harness: "claude", mode: "implement", task: "Edit", host: "box", background: true });
  await sleeps(far);
  await pi.kill();
  await Promise.all([empties(far), empties(near)]);
  const next = await Pi.start(near, ["--continue"]);
  const reports = async () => (await next.messages()).filter(({ text }) => /a1 interrupted/.test(text));
  await next.until("the report", async () => (await reports()).length);
  await next.turn({ text: "Noted." });
  assert.equal((await reports()).length, 1);
});

test("a stop reaches the far side, and 20 runs at once all get through sshd", async (t) => {
  const { near, far } = await machines(t, undefined, { maxConcurrent: 20 });
  far.model.script("claude", never);
  const pi = await Pi.start(near);
  const ask = { harness: "claude", mode: "ask", task: "Look", host: "box" };
  await pi.tool("delegate", { ...ask, background: true });
  await until("the request", () => far.model.requests.length);
  await pi.type("/delegate stop a1");
  await empties(far);
  far.fake("claude", `#!/bin/sh\necho '{"type":"result","is_error":false,"result":"Fine"}'\n`);
  await pi.turn({ calls: Array(20).fill(call("delegate", ask).calls[0]) });
  const ends = pi.events.filter(({ type }) => type === "tool_execution_end").slice(1);
  assert.deepEqual(
    ends.map(({ result }) => result.content[0].text.match(/^\[delegate a\d+ (done|.*)/s)[1]),
    Array(20).fill("done"),
  );
});

test("status names what is there, and each fault has its own cause", async (t) => {
  const { near } = await machines(t);
  const status = async () => (await deputy(near, "status", "box")).all;
  assert.match(await status(), /claude \| \d.*codex-cli \d.*box answered in \d+ ms, with pi-deputy \d.*git version/s);
  configure(near, { hosts: { box: { ssh: "box", program: "absent" } } });
  assert.match(await status(), /`absent` cannot be started there.*hosts\.box\.program/);
  near.write("~/.ssh/key", "");
  assert.match(await status(), /it refused your key/);
  near.write("~/.ssh/known_hosts", "");
  assert.match(await status(), /its host key is unknown\. Run `ssh box` once/);
  const { all, code } = await deputy(near, "claude", "implement", "it", "--host=box");
  assert.match(all, /a1 failed.*its host key is unknown/s);
  assert.deepEqual([code, fs.globSync(`${near.agentDir}/delegate/worktrees/*/w*/tree`)], [1, []]);
});
