// When a vendor cannot answer: each real CLI's failure has the right kind, and a run falls back or waits.
import assert from "node:assert/strict";
import { connect, ROWS } from "./support/conformance.mjs";
import { AS_ROOT, HARNESSES } from "./support/harnesses.mjs";
import { never } from "./support/model-server.mjs";
import { DROPPED, limitFor, overloadFor, signedOutFor, subscribe } from "./support/outages.mjs";
import { call, Pi } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { REPLY_USD, results, scriptChildren } from "./support/subagents.mjs";
import { describe, test } from "./support/test.mjs";

const HOUR = 3_600_000;
const { claude, codex } = HARNESSES;
const near = (actual, expected, margin) => assert.ok(Math.abs(actual - expected) < margin, `${actual} ≠ ${expected}`);
const onSubscription = { harnesses: { claude: { withholdEnv: ["ANTHROPIC_API_KEY"] } } };

// Some retry for minutes, so those runs end at this timeout, which leaves a slow CLI the time to start.
for (const [harness, timeoutMs] of [
  ["claude", 20_000],
  ["codex", 20_000],
  ["opencode", 60_000],
  ["omp", 75_000],
  ["gemini", 40_000],
  ["copilot", 45_000],
  ["qwen", 40_000],
  ["kimi", 30_000],
  ["pi", 12_000],
]) {
  test(`${harness} gives each failure its kind, and a usage limit its reset at once`, async (t) => {
    const settings = { timeoutMs, ...onSubscription };
    const box = await Sandbox.create(t, { harnesses: [harness], settings });
    subscribe(box);
    connect(box, harness);
    const resetsAt = Date.now() + 3 * HOUR;
    const replies = {
      overloaded: () => overloadFor(harness),
      connection: () => DROPPED,
      sign_in: () => signedOutFor(harness),
      no_answer: never,
      usage_limit: () => limitFor(harness, resetsAt),
    };
    const client = ROWS[harness].client ?? harness;
    box.model.otherwise = (request) =>
      request.client === client ? replies[request.text.match(/FAULT-(\w+)/)[1]]() : { text: "ok" };
    const pi = await Pi.start(box);
    const request = (kind) => ({ harness, mode: "ask", task: `FAULT-${kind}` });

    const limited = await pi.tool("delegate", request("usage_limit"));
    // Qwen Code's client library tries four times before the CLI learns of it.
    const seconds = (performance.now() - box.model.from(client).at(harness === "qwen" ? -1 : 0).at) / 1000;
    t.diagnostic(`The limit's result came ${seconds.toFixed(1)} s after the request.`);
    assert.ok(seconds < 5);
    assert.match(limited.text, /\nFailure: usage limit, resets .*\d\d:\d\d UTC\. Use another harness/);
    near(Date.parse(limited.details.failure.resetsAt), resetsAt, 61_000);

    const kinds = Object.keys(replies).slice(0, -1);
    await pi.turn({
      calls: kinds.map((kind) => ({ name: "delegate", input: { ...request(kind), background: true } })),
    });
    await pi.until("the results", async () => (await pi.messages()).length === kinds.length, timeoutMs + 30_000);
    const ended = await results(pi, kinds.length);
    for (const { details, text } of ended) assert.equal(`FAULT-${details.failure?.kind}`, details.title, text);
    const textOf = (kind) => ended.find(({ details }) => details.failure.kind === kind).text;
    assert.match(textOf("sign_in"), new RegExp(`\nFailure: not signed in\\. To sign in, .*${harness}`));
    assert.match(textOf("overloaded"), /\nError: (?!Timed out after \w+\. )/);
    assert.ok(textOf("connection").split("Half a sent").length <= 2, textOf("connection"));
  });
}

test("a quota that says only at the end of a long message that it is back in a moment is waited out", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["opencode"] });
  const message = `You exceeded your current quota. ${"See your plan and billing details. ".repeat(20)}Please retry in 1s.`;
  box.model.script(
    "opencode",
    { status: 429, headers: { "retry-after": "1" }, body: { error: { message } } },
    { text: "BACK" },
  );
  const { text } = await (await Pi.start(box)).tool("delegate", { harness: "opencode", mode: "ask", task: "Look" });
  assert.match(text, /a1 done.*BACK/s);
});

test("a CLI without any credentials says how to sign in, in a result and in the status", async (t) => {
  const harnesses = ["claude", "codex", "gemini"];
  const env = { ANTHROPIC_API_KEY: undefined, SCRIPTED_KEY: undefined, GEMINI_API_KEY: undefined };
  const box = await Sandbox.create(t, { harnesses, env });
  box.configureGemini({ security: {} });
  delete box.env.GOOGLE_GEMINI_BASE_URL;
  const pi = await Pi.start(box);
  for (const harness of harnesses) {
    const { text, details } = await pi.tool("delegate", { harness, mode: "ask", task: "Look" });
    assert.deepEqual([details.failure?.kind, text.includes("/login")], ["sign_in", false], text);
  }
  await pi.type("/delegate status");
  for (const name of harnesses) assert.match(pi.notices.at(-1), new RegExp(`${name} is not signed in: .*\`${name}`));
});

test("the result and the status say who pays, and what is left of the quota", async (t) => {
  const box = await Sandbox.create(t);
  subscribe(box);
  const pi = await Pi.start(box);
  const ask = () => pi.tool("delegate", { harness: "claude", mode: "ask", task: "Look" });
  assert.match((await ask()).text, /Paid by: the API key from ANTHROPIC_API_KEY.*has a subscription.*withholdEnv/s);
  assert.doesNotMatch((await ask()).text, /withholdEnv/);
  const settings = JSON.parse(box.read("~/.pi/agent/settings.json"));
  box.write("~/.pi/agent/settings.json", { ...settings, delegate: onSubscription });
  assert.match((await ask()).text, /Paid by: the subscription/);
  assert.equal(box.model.from("claude").at(-1).headers["x-api-key"], undefined);

  for (const harness of ["claude", "codex"]) {
    box.model.script(harness, limitFor(harness, Date.now() + HOUR));
    await pi.tool("delegate", { harness, task: "Look" });
  }
  await pi.type("/delegate status");
  const status = pi.notices.at(-1);
  assert.match(status, /claude .*max subscription.*\n.*codex .*key in SCRIPTED_KEY/);
  for (const name of ["claude", "codex"])
    assert.match(status, new RegExp(`Quota of ${name}.*0% left of 5 hours, resets`));
  assert.doesNotMatch(status, /were checked with/);
});

test("an old CLI is told to update, and is not called verified", async (t) => {
  const box = await Sandbox.create(t);
  const says = `[ "$1" = --version ] && echo '2.1.200 (Claude Code)' && exit; echo "error: unknown option '--restricted'" >&2`;
  box.fake("claude", `#!/bin/sh\n${says}; exit 1`);
  const pi = await Pi.start(box);
  const { text } = await pi.tool("delegate", { harness: "claude", mode: "ask", task: "Look" });
  assert.match(text, /Failure: outdated CLI\. Update it with `npm install -g @anthropic-ai\/claude-code`/);
  await pi.type("/delegate status");
  assert.match(pi.notices.at(-1), /tiers of claude were checked with version 2\.1\.358, and not with yours/);
});

describe("a usage limit in the middle of an edit in a private copy", () => {
  const input = { harness: "codex", task: "WRITE-BOTH", worktree: true, maxBudgetUsd: 5 };
  const inCopy = (write, name) => (request) => write(`${request.text.match(/You work in (\S+),/)[1]}/${name}`);

  async function assertCountedOnce(pi, box, { details }) {
    const parents = box.model.from("pi").length * REPLY_USD;
    near((await pi.stats()).cost, parents + details.totalCostUsd, 1e-9);
    assert.deepEqual([details.id, details.changes.files, box.exists("first")], ["a1", ["first", "second"], false]);
  }

  test("the fallback finishes the job there", async (t) => {
    const box = await Sandbox.create(t, { settings: { fallbacks: { codex: ["gemini", "claude"] } } });
    box.write("customers.csv", "SECRET-ROW\n");
    const half = { text: "HALF-DONE", ...codex.write("first") };
    box.model.script("codex", codex.shell("cat customers.csv"), half, limitFor("codex", Date.now() + HOUR));
    box.model.script("claude", inCopy(claude.write, "second"), { text: "Both written" });
    const pi = await Pi.start(box);
    const result = await pi.tool("delegate", input);
    assert.match(result.text, /^\[delegate a1 done · claude general · edit · 4 turns · 4\.5k tok/);
    assert.match(result.text, /\nFallback: codex → claude \(usage limit, resets .*\).*gemini was passed over/s);
    const { text: told } = box.model.from("claude")[0];
    assert.match(told, /WRITE-BOTH.*Work so far.*cat customers\.csv.*HALF-DONE.*first/s);
    assert.doesNotMatch(told, /SECRET-ROW/);
    await assertCountedOnce(pi, box, result);

    const logged = box.read("~/.pi/agent/delegate/spend.jsonl").trim().split("\n").map(JSON.parse);
    assert.deepEqual(
      logged.map(({ worker }) => worker),
      ["codex", "claude"],
    );
    near(logged[0].spend.usd + logged[1].spend.usd, result.details.totalCostUsd, 1e-9);
    assert.match((await pi.tool("delegate", { sessionId: "a1", task: "More" })).text, /^\[delegate a1 done · claude/);
  });

  test("a background run waits, and continues its session at the reset", async (t) => {
    const box = await Sandbox.create(t, { settings: { onLimit: "wait" } });
    let resetsAt;
    const limit = () => {
      resetsAt = Date.now() + 10_000;
      return limitFor("codex", resetsAt);
    };
    const afterTheReset = () => (Date.now() < resetsAt ? { status: 400 } : codex.write("second"));
    box.model.script("codex", { text: "HALF-DONE", ...codex.write("first") }, limit, afterTheReset);
    const pi = await Pi.start(box);
    await pi.tool("delegate", { ...input, background: true });
    const [result] = await results(pi, 1);
    assert.match(result.text, /^\[delegate a1 done · codex general · edit · 3 turns.*\nWaited: 1?\ds for codex/s);
    assert.match(pi.notices.join(), /a1: usage limit on codex; goes on at (\w+ \d+ \w+ )?\d\d:\d\d/);
    assert.match(box.model.from("codex").at(-1).text, /WRITE-BOTH.*HALF-DONE.*from where you stopped/s);
    await assertCountedOnce(pi, box, result);
  });

  test("a fallback that is signed out leaves the run where it can be continued", async (t) => {
    const settings = { fallbacks: { codex: ["claude"] }, ...onSubscription };
    const box = await Sandbox.create(t, { settings });
    box.model.script("codex", { text: "HALF-DONE", ...codex.write("first") }, limitFor("codex", Date.now() + HOUR));
    const pi = await Pi.start(box);
    const { text } = await pi.tool("delegate", input);
    assert.match(text, /failed · codex .*Failure: usage limit.*claude could not take over: Not logged in.*HALF-DONE/s);
    box.model.script("codex", codex.write("second"));
    const { details } = await pi.tool("delegate", { sessionId: "a1", task: "Go on" });
    assert.deepEqual([details.harness, details.changes.files], ["codex", ["first", "second"]]);
  });

  test("an unrestricted run never falls back", async (t) => {
    const box = await Sandbox.create(t, { env: AS_ROOT, settings: { fallbacks: { codex: ["claude"] } } });
    box.model.script("codex", limitFor("codex", Date.now() + HOUR));
    const pi = await Pi.start(box);
    pi.answer = () => true;
    const { details } = await pi.tool("delegate", { ...input, allowDangerous: true });
    assert.deepEqual([details.failure.kind, details.hops, box.model.from("claude")], ["usage_limit", [], []]);
  });
});

test("a subagent goes on in its session with the next model, and its parent hears of a loop", async (t) => {
  const box = await Sandbox.create(t, { settings: { fallbacks: { "scripted/parent": "scripted/small" } } });
  const loop = Array(8).fill(call("bash", { command: "echo again" }));
  const afterTheAlert = () =>
    pi.until("the alert", async () => (await pi.messages()).length).then(() => ({ text: "Done" }));
  scriptChildren(box, {
    Job: [{ text: "HALF-DONE", ...loop[0] }, limitFor("pi", Date.now() + HOUR), ...loop, afterTheAlert],
  });
  const pi = await Pi.start(box);
  await pi.tool("subagent", { task: "Job" });
  const [alert, result] = await results(pi, 2);
  assert.match(alert.text, /^a1 \(small\) has made the same call 8 times in a row \(bash: echo again\)/);
  assert.match(result.text, /^\[subagent a1 done.*\nFallback: scripted\/parent → scripted\/small/s);
  const last = box.model.from("Job").at(-1);
  assert.deepEqual([last.model, last.text.includes("HALF-DONE")], ["small", true]);
});
