// The engine from plain Node, without pi.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Engine } from "../index.cjs";
import { claudeSays } from "./support/harnesses.mjs";
import { never } from "./support/model-server.mjs";
import { Sandbox, until } from "./support/sandbox.mjs";
import { test } from "./support/test.mjs";

const callerIn = ({ cwd, env }) => ({ id: "call", cwd, env });

test("a run resolves with its report, and a cancelled one too", async (t) => {
  const box = await Sandbox.create(t);
  const engine = new Engine(box.agentDir);
  box.model.script("claude", { text: "From Node" }, never);
  assert.match((await engine.delegate(callerIn(box), { task: "Say it" })).text, /a1 done.*From Node/s);
  const running = engine.delegate(callerIn(box), { task: "Wait" });
  await until("the request", () => box.model.requests.length === 2);
  engine.cancel("call");
  assert.equal((await running).details.status, "stopped");
  assert.deepEqual(box.processes(), []);
});

test("misuse throws a sentence, and a refusal is a value", async (t) => {
  const box = await Sandbox.create(t);
  const engine = new Engine(box.agentDir);
  assert.throws(() => engine.delegate({ id: "call" }, { task: "x" }), /Not a valid Context: missing field `cwd`/);
  assert.throws(() => engine.delegate(callerIn(box), { task: "x", mod: "ask" }), /has no `mod`/);
  const { isError, details } = await engine.delegate(callerIn(box), { task: "" });
  assert.deepEqual([isError, details], [true, { refused: "invalid" }]);
});

test("a project is trusted, and danger allowed, only if the context says so", async (t) => {
  const box = await Sandbox.create(t);
  box.write(".pi/delegate/templates/own.md", "---\nname: own\npermission: edit\n---\nDo it.");
  const engine = new Engine(box.agentDir);
  const hasOwnMode = (more) => engine.modes({ ...callerIn(box), ...more }).text.includes("| own |");
  assert.deepEqual([{}, { isTrusted: false }, { isTrusted: true }].map(hasOwnMode), [false, false, true]);
  const typed = "codex ask --allow-dangerous --verify='exit 3' what is here";
  assert.match((await engine.command(callerIn(box), typed)).text, /set allowsDanger in the context/);
  const { text } = await engine.command({ ...callerIn(box), allowsDanger: true }, typed);
  assert.match(text, /a1 done, verify failed · codex ask · danger/);
});

test("a flood of output becomes at most 20 snapshots a second, and silence none", async (t) => {
  const box = await Sandbox.create(t);
  const { init, text } = claudeSays;
  box.fake(
    "claude",
    `#!/bin/sh\necho '${init}'; yes '${text("word ")}' | head -n 100000; echo '${text("LAST")}'; sleep 300`,
  );
  const snapshots = [];
  const engine = new Engine(box.agentDir, (signal) => signal.type === "changed" && snapshots.push(signal.runs[0]));
  const began = performance.now();
  const running = engine.delegate(callerIn(box), { task: "Talk" });
  await until("the last word", () => snapshots.at(-1)?.feed.at(-1)?.text.endsWith("LAST"));
  const count = snapshots.length;
  assert.ok(count <= (performance.now() - began) / 50);
  // That nothing comes can only be seen by waiting. The last batch and a checkpoint may each still cause one.
  await until("a silence", async () => {
    const seen = snapshots.length;
    await sleep(1500);
    return snapshots.length === seen;
  });
  assert.ok(snapshots.length <= count + 2);
  await engine.quit();
  assert.equal((await running).details.status, "interrupted");
});
