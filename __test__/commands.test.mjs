// The subcommands of /delegate, and the files that they read.
import assert from "node:assert/strict";
import fs from "node:fs";
import { Pi, printMode } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { results } from "./support/subagents.mjs";
import { test } from "./support/test.mjs";

const OUTPUTS = "~/.pi/agent/delegate/outputs";
const json = async (box, command) => JSON.parse((await printMode(box, "-p", `${command} --json`)).stdout);

/** Written from pi-harness-delegate's description of its files. */
function writePredecessorsRuns(box) {
  const header = (mode, cost) =>
    `# Delegated Claude run — ${mode}\n\n- harness: claude\n- mode: ${mode}\n- cwd: ${box.cwd}\n- turns: 2 · cost: $${cost} · isError: false\n\n## Output\n\nOld`;
  box.write("~/.pi/agent/claude-delegate/outputs/2026-08-01T10-00-00-000Z-plan.md", header("plan", "1.0000"));
  box.write(`${OUTPUTS}/claude/2026-10-05T12-00-00-123Z-review.md`, header("review", "2.0000"));
  box.write(`${OUTPUTS}/claude/2026-10-05T12-00-00-123Z-review.json`, {
    version: 1,
    runId: "run_0123456789abcdef",
    fanoutId: null,
    origin: "tool",
    harness: "claude",
    mode: "review",
    permission: "readonly",
    nativePermission: null,
    nativeClass: "none",
    model: "sonnet",
    sessionId: null,
    resumed: false,
    startedAt: "2026-10-05T12:00:00.123Z",
    durationMs: 4200,
    isError: false,
    partial: false,
    budget: null,
    totalCostUsd: 2,
    usage: null,
    transcript: "x.md",
    cwd: box.cwd,
    input: {
      task: "THE-OLD-TASK",
      taskTruncated: false,
      scope: null,
      scopeTruncated: false,
      pr: null,
      addDirs: [],
      model: null,
      budgetUsd: 50,
      timeoutSec: null,
      hadVerify: true,
    },
  });
}

test("pruning removes only our old transcripts, and status still counts their spend", async (t) => {
  const box = await Sandbox.create(t, { settings: { maxTranscripts: 2 } });
  writePredecessorsRuns(box);
  const pi = await Pi.start(box);
  await pi.type("/claude ask first");
  const first = (await pi.messages())[0].details.file;
  fs.copyFileSync(first, box.path(`${OUTPUTS}/claude/my-copy.md`));
  for (const task of ["second", "third"]) await pi.type(`/claude ask ${task}`);
  const left = fs.readdirSync(box.path(`${OUTPUTS}/claude`)).filter((name) => name.endsWith(".md"));
  assert.deepEqual(
    [left.length, box.exists(first), left[0], left[3]],
    [4, false, "2026-10-05T12-00-00-123Z-review.md", "my-copy.md"],
  );

  await pi.type("/delegate doctor");
  const status = pi.notices.at(-1);
  assert.match(
    status,
    /\| claude \| 2\.1\.358 \(Claude Code\) \| key in ANTHROPIC_API_KEY \| reported \| \$3\.00 in 5 runs \|/,
  );
  assert.match(status, /Not installed: opencode, amp, omp, devin, gemini, copilot, qwen, kimi, cursor\./);
  await pi.type("/delegate status opencode");
  assert.match(pi.notices.at(-1), /npm install -g opencode-ai/);
  assert.ok(Math.abs((await json(box, "/delegate status codex")).totalCostUsd - 3.00315) < 1e-9);
});

test("history lists and filters our runs and the predecessor's, and rerun repeats one without widening it", async (t) => {
  const box = await Sandbox.create(t, { settings: { maxBudgetUsd: 1 } });
  writePredecessorsRuns(box);
  const pi = await Pi.start(box);
  pi.answer = () => true;
  await pi.type("/codex ask --allow-dangerous --verify='touch verified' THE-NEW-TASK");
  fs.rmSync(box.path("verified"));
  const listed = async (filters) =>
    (await json(box, `/delegate history ${filters}`)).transcripts?.map(({ label }) => label.split(" · ")[1]);
  assert.deepEqual(await listed(""), ["a1 codex ask", "claude review", "claude plan"]);
  assert.deepEqual(await listed("claude --since=2026-09-01 --ok"), ["claude review"]);
  assert.deepEqual(await listed("--mode=plan"), ["claude plan"]);
  assert.deepEqual(await listed("--limit=1"), ["a1 codex ask"]);
  assert.deepEqual(await listed("--failed"), []);
  assert.deepEqual(await listed("--since=soon"), undefined);

  await pi.type("/delegate rerun");
  assert.match((await pi.messages())[1].text, /^\[delegate a2 done · codex ask · readonly · /);
  assert.deepEqual([box.exists("verified"), pi.dialogs.at(-1).title], [false, "Run this again?"]);
  await pi.type("/delegate history");
  await pi.type("/delegate rerun 3");
  assert.match(box.model.from("claude")[0].text, /THE-OLD-TASK/);
  assert.equal((await pi.messages())[2].details.budget.limitUsd, 1);

  assert.match((await printMode(box, "-p", "/delegate rerun run_0123456789abcdef")).stderr, /--trust-origin/);
  box.write("~/.pi/agent/delegate/templates/review.md", "---\nname: review\n---\nEdit away");
  assert.match(
    (await printMode(box, "-p", "/delegate rerun run_0123456789abcdef --trust-origin")).stderr,
    /was readonly.*is now edit/,
  );
});

test("rerun continues a session with --resume, and needs --here in another folder", async (t) => {
  const box = await Sandbox.create(t);
  const first = await json(box, "/claude ask why");
  assert.equal((await json(box, `/delegate rerun ${first.runId} --resume`)).sessionId, first.sessionId);
  const elsewhere = { ...box, cwd: box.home };
  assert.match((await json(elsewhere, `/delegate rerun ${first.runId}`)).text, /Add --here/);
  assert.equal((await json(elsewhere, `/delegate rerun ${first.runId} --here`)).status, "done");
});

test("rerun refuses a model's task that is too long to confirm, unless --long-task is given", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  pi.answer = () => true;
  await pi.tool("delegate", { mode: "ask", task: `FIRST\n${"more\n".repeat(100)}LAST` });
  await pi.type("/delegate rerun");
  assert.match(pi.notices.at(-1), /too long to show whole.*--long-task/);
  assert.deepEqual([pi.dialogs.length, box.model.from("claude").length], [0, 1]);
  await pi.type("/delegate rerun --long-task");
  assert.match(pi.dialogs[0].message, /FIRST.*LAST/s);
  assert.equal(box.model.from("claude").length, 2);
});

test("/opencode, /omp and /devin each run their own harness", async (t) => {
  const harnesses = ["opencode", "omp", "devin"];
  const pi = await Pi.start(await Sandbox.create(t, { harnesses }));
  for (const name of harnesses) await pi.type(`/${name} ask why`);
  assert.deepEqual(
    (await pi.messages()).map(({ text }) => text.match(/done · (\w+) ask/)?.[1]),
    harnesses,
  );
});

test("where `amp` reaches omp, its history and rerun find those runs", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["claude", "omp"] });
  const pi = await Pi.start(box);
  pi.answer = () => true;
  for (const command of ["/amp ask first", "/claude ask second", "/amp rerun", "/amp history"]) await pi.type(command);
  assert.match((await pi.messages())[2].text, /a3 done · omp ask/);
  assert.deepEqual(pi.notices.at(-1).match(/\w+ ask/g), ["omp ask", "omp ask"]);
});

test("config shows no secret, and config init moves the older key while keeping the file as it is otherwise", async (t) => {
  const box = await Sandbox.create(t, {
    pi: { claudeDelegate: { model: "opus", harnesses: { codex: { env: { KEY: "SECRET" } } } } },
  });
  const path = box.path("~/.pi/agent/settings.json");
  box.sh(`mv ${path} ~/real.json; chmod 640 ~/real.json; ln -s ~/real.json ${path}`);
  const { stdout } = await printMode(box, "-p", "/delegate config");
  assert.deepEqual([/\| claude \| opus \|/.test(stdout), stdout.includes("SECRET")], [true, false]);
  const before = JSON.parse(box.read(path));
  await printMode(box, "-p", "/delegate config init");
  assert.deepEqual(JSON.parse(box.read(path)), {
    ...before,
    delegate: { harnesses: { codex: { env: { KEY: "SECRET" } }, claude: { model: "opus" } } },
  });
  assert.deepEqual([fs.lstatSync(path).isSymbolicLink(), fs.statSync(path).mode & 0o777], [true, 0o640]);
});

test("a pull request's diff keeps a path scope, and a failing gh starts nothing", async (t) => {
  const box = await Sandbox.create(t);
  box.fake(
    "gh",
    `#!/bin/sh\ntest "$*" = "pr diff --color=never --repo=acme/shop 7" || { echo "no pull requests found" >&2; exit 1; }\necho "diff --git a/x b/x"; echo +FROM-THE-PR`,
  );
  assert.equal((await json(box, "/delegate review --pr=acme/shop#7 --scope=src/auth")).status, "done");
  assert.match(box.model.from("claude")[0].text, /src\/auth.*\+FROM-THE-PR/s);
  const { refused, text } = await json(box, "/delegate review --scope=pr");
  assert.deepEqual([refused, /no pull requests found/.test(text), box.model.requests.length], ["unavailable", true, 1]);
});

test("under pi -p, a background run is waited for, whether a person or the model starts it", async (t) => {
  const box = await Sandbox.create(t);
  box.model.script("claude", { text: "FIRST" }, { text: "SECOND" });
  assert.match((await printMode(box, "-p", "/delegate --background check the login flow")).stdout, /FIRST/);
  box.model.script("pi", { calls: [{ name: "delegate", input: { task: "x", background: true } }] });
  await printMode(box, "-p", "Go on.");
  assert.match(box.model.from("pi").at(-1).text, /SECOND/);
});

test("a message to an unrestricted run needs consent again", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  const answers = [true, false, true];
  pi.answer = () => answers.shift();
  await pi.tool("delegate", { harness: "codex", task: "x", allowDangerous: true });
  assert.equal((await pi.tool("subagent_message", { id: "a1", message: "More" })).details.refused, "consent");
  await pi.tool("subagent_message", { id: "a1", message: "More" });
  assert.match((await results(pi, 1))[0].text, /a1 done · codex general · danger · resumed/);
  assert.equal(
    (await pi.tool("delegate", { task: "line\n".repeat(40), allowDangerous: true })).details.refused,
    "limit",
  );
  assert.equal(pi.dialogs.length, 3);
});
