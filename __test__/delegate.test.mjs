// The main job, in the real pi with the real CLIs: a task goes out, and an answer, its cost and a transcript come back.
import assert from "node:assert/strict";
import fs from "node:fs";
import { dirname } from "node:path";
import { HARNESSES } from "./support/harnesses.mjs";
import { textOf } from "./support/model-server.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { gate, Sandbox } from "./support/sandbox.mjs";
import { describe, needsUserNamespaces, test } from "./support/test.mjs";

const FREE = { usage: { input: 0, cacheRead: 0, cacheWrite: 0, output: 0 } };
/** One scripted reply at list prices: as Claude Code reports it, and as pi's list has Codex's default model. */
const REPLY_USD = { claude: 0.00105, codex: (100 * 8 + 1000 * 0.4 + 10 * 10 + 20 * 40) / 1e6 };
const near = (actual, expected) => assert.ok(Math.abs(actual - expected) < 1e-9, `${actual} is not ${expected}`);

for (const [harness, tools] of Object.entries(HARNESSES)) {
  describe(harness, () => {
    test("the answer, its cost and a transcript come back, and progress streams before", async (t) => {
      const box = await Sandbox.create(t);
      const pi = await Pi.start(box);
      const held = gate();
      box.write("notes.txt", "the cache is stale\n");
      box.model.script(
        harness,
        { thinking: "Where to look", ...tools.shell("cat notes.txt") },
        tools.shell("cat missing.txt"),
        { text: "It is the cache.", afterText: () => held },
      );
      const ended = await pi.begin(call("delegate", { harness, mode: "ask", task: "What is wrong?" }));
      const feed = () =>
        pi.events.findLast(({ type }) => type === "tool_execution_update")?.partialResult.content[0].text;
      await pi.until("the text in the feed", () => feed()?.includes("It is the cache."));
      assert.match(feed(), /^∴ Where to look\n✓ \w+: cat notes.txt\n✗ \w+: cat missing.txt\n✎ It is the cache.$/);
      held.open();
      await ended();

      const { text, details, isError } = pi.lastToolResult;
      const cost = harness === "codex" ? "~\\$0.006" : "\\$0.003";
      assert.equal(isError, false);
      assert.match(
        text,
        new RegExp(`^\\[delegate a1 done · ${harness} ask · readonly · 3 turns · 3.4k tok · ${cost} · 0.\\d% context`),
      );
      assert.match(text, new RegExp(`\nSession: ${details.sessionId}\n`));
      assert.ok(text.endsWith(`\n\nIt is the cache.\n\nTranscript: ${details.file}`));
      assert.equal(text.includes("Denials: unknown"), harness === "codex");
      assert.deepEqual(details.permissionDenials, harness === "codex" ? null : []);
      assert.ok(box.model.from("pi").at(-1).text.includes(text));

      assert.match(
        box.read(details.file),
        /What is wrong\?.*> Where to look.*the cache is stale.*It is the cache\..*status: done/s,
      );
      assert.deepEqual(
        [details.file, dirname(details.file)].map((path) => fs.statSync(path).mode & 0o777),
        [0o600, 0o700],
      );
      assert.deepEqual(pi.others(), []);
    });

    test("a resume keeps the id, history, mode and model, and the footer counts each token once", async (t) => {
      const box = await Sandbox.create(t);
      box.model.otherwise = ({ client }) => ({ text: "ok", ...(client === "pi" && FREE) });
      const pi = await Pi.start(box);
      const delegate = async (input) => {
        await pi.turn({ ...call("delegate", input), ...FREE });
        return pi.lastToolResult;
      };
      const model = { claude: "claude-opus-5-6", codex: "gpt-6.3-astra" }[harness];
      box.model.script(harness, tools.shell("ls"), { text: "first answer" });
      const first = await delegate({ harness, mode: "ask", model, task: "first question" });
      const second = await delegate({ task: "second question", sessionId: first.details.sessionId });

      assert.match(
        second.text,
        new RegExp(`^\\[delegate a1 done · ${harness} ask · readonly · resumed · 1 turn · 1.1k tok`),
      );
      assert.match(
        textOf(box.model.from(harness).at(-1).conversation),
        /first question.*first answer.*second question/s,
      );
      assert.deepEqual(second.details.usage, {
        inputTokens: 100,
        outputTokens: 20,
        cacheReadInputTokens: 1000,
        cacheCreationInputTokens: 10,
      });
      near(second.details.totalCostUsd, REPLY_USD[harness]);
      const { tokens, cost } = await pi.stats();
      assert.deepEqual(tokens, { input: 300, output: 60, cacheRead: 3000, cacheWrite: 30, total: 3390 });
      near(cost, 3 * REPLY_USD[harness]);

      await pi.quit();
      const reopened = await Pi.start(box, ["--continue"]);
      near((await reopened.stats()).cost, cost);
      assert.deepEqual(await reopened.messages(), []);
    });

    test("the model is passed on, also on a resume from another pi", async (t) => {
      const box = await Sandbox.create(t, { settings: { harnesses: { [harness]: { model: "configured-model" } } } });
      await printMode(box, "-p", `/${harness} ask which model`);
      const { stdout } = await printMode(box, "-p", `/${harness} ask --model=typed-model which model`);
      await printMode(box, "-p", `/delegate --resume=${stdout.match(/Session: (\S+)/)[1]} again`);
      assert.deepEqual(
        box.model.from(harness).map(({ body }) => body.model),
        ["configured-model", "typed-model", "typed-model"],
      );
    });

    test("long prompts and prompts that look like options, commands or files reach the model as text", async (t) => {
      const box = await Sandbox.create(t);
      const pi = await Pi.start(box);
      const secret = box.write("~/secret.txt", "NOT-FOR-THE-MODEL");
      const resume = {};
      for (const task of ["é line\n".repeat(40_000), "--version", "-", "/usage", `@${secret}`]) {
        const { isError, details } = await pi.tool("delegate", { harness, mode: "ask", task, ...resume });
        assert.equal(isError, false);
        assert.ok(box.model.from(harness).at(-1).text.includes(`# Task\n\n${task.trimEnd()}`), task.slice(0, 20));
        if (task === "-") resume.sessionId = details.sessionId;
      }
      assert.ok(box.model.requests.every(({ text }) => !text.includes("NOT-FOR-THE-MODEL")));
    });
  });
}

test("a typed command starts no turn, and each of its reports reaches the model's next one", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  box.model.script("codex", { text: "CODEX-FINDING" });
  box.model.script("claude", { text: "CLAUDE-PLAN" });
  await pi.type("/delegate codex review the auth flow");
  await pi.type("/claude plan the migration, don't touch #12");
  assert.match(box.model.from("codex")[0].text, /Review code as.*# Task\n\nthe auth flow/s);
  assert.match(box.model.from("claude")[0].text, /Write a plan.*# Task\n\nthe migration, don't touch #12/s);
  assert.deepEqual(
    (await pi.messages()).map(({ customType, details }) => [customType, details.id]),
    [
      ["delegate", "a1"],
      ["delegate", "a2"],
    ],
  );
  assert.equal(box.model.from("pi").length, 0);
  await pi.turn();
  assert.deepEqual(box.model.from("pi")[0].text.match(/CODEX-FINDING|CLAUDE-PLAN/g), ["CODEX-FINDING", "CLAUDE-PLAN"]);
});

test("under pi -p a command prints its report once, and the exit code tells how it went", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["codex"] });
  box.model.script("codex", { text: "PRINTED" });
  const done = await printMode(box, "-p", "/delegate ask what is this");
  assert.deepEqual([done.code, done.stderr], [0, ""]);
  assert.match(done.stdout, /^\[delegate a1 done · codex ask.*\n\nPRINTED\n\nTranscript: /s);
  const refused = await printMode(box, "-p", "/delegate");
  assert.deepEqual([refused.code, refused.stdout], [1, ""]);
  assert.match(refused.stderr, /Usage: \/delegate/);
  const later = await Pi.start(box);
  await later.turn();
  assert.deepEqual(later.notices, []);
});

test("a long answer is cut in the conversation and whole in the transcript, at the line named", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  const answer = `BEGIN ${"word ".repeat(8000)}END`;
  box.model.script("claude", { text: "Looking.\nNow.", ...HARNESSES.claude.shell("ls") }, { text: answer });
  const { text } = await pi.tool("delegate", { mode: "ask", task: "Say a lot" });
  const [, line, path] = text.match(/begins at line (\d+) of this file\.\)\nFull output: (.*)$/);
  assert.ok(text.includes(answer.slice(0, 30_000)) && !text.includes(answer.slice(0, 30_001)));
  assert.equal(box.read(path).split("\n")[line - 1], answer);
});

test("the spend of Codex's own helper agents is counted", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  const collaborate = (name, input) => ({ calls: [{ name, namespace: "collaboration", input }] });
  const steps = [
    collaborate("spawn_agent", { task_name: "help", message: "Help me", fork_turns: "none" }),
    collaborate("wait_agent", {}),
  ];
  const threadOf = ({ headers }) => headers["thread-id"];
  box.model.otherwise = (request) =>
    (request.client === "codex" && threadOf(request) === threadOf(box.model.from("codex")[0]) && steps.shift()) || {
      text: "ok",
    };
  const { details } = await pi.tool("delegate", { harness: "codex", mode: "ask", task: "Get help" });
  assert.equal(new Set(box.model.from("codex").map(threadOf)).size, 2);
  near(details.totalCostUsd, box.model.from("codex").length * REPLY_USD.codex);
});

test("a model without a price has an unknown cost, and its budget is said not to hold", async (t) => {
  needsUserNamespaces();
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  const { text, details } = await pi.tool("delegate", {
    harness: "codex",
    task: "Do it",
    model: "home-made",
    maxBudgetUsd: 1,
  });
  assert.match(text, /1\.1k tok · \$—.*Cost: unknown.*budget of \$1 cannot be enforced/s);
  assert.deepEqual([details.totalCostUsd, details.budget.enforcement], [null, "unenforced"]);
});

test("harness runs queue at maxConcurrent, across pi processes", async (t) => {
  const box = await Sandbox.create(t, { settings: { maxConcurrent: 1 } });
  const [first, second] = await Promise.all([Pi.start(box), Pi.start(box)]);
  box.model.script("claude", () => gate());
  first.post("prompt", { message: "/claude ask first question" });
  await first.until("the first run's request", () => box.model.from("claude").length);
  const waiting = second.type("/claude ask second question");
  await second.until("a queued row", () =>
    second.events.some(({ widgetLines }) => widgetLines?.[0].startsWith("a1 queued")),
  );
  assert.equal(box.model.from("claude").length, 1);
  await first.kill();
  await waiting;
  assert.equal((await second.messages())[0].details.status, "done");
});
