// Controller mode in the real pi: tasks from start to archive, with real pi processes as agents.
import assert from "node:assert/strict";
import fs from "node:fs";
import { never } from "./support/model-server.mjs";
import { call, Pi } from "./support/pi.mjs";
import { gate, until } from "./support/sandbox.mjs";
import { REPLY_USD } from "./support/subagents.mjs";
import { Controller, idOf, lastMessage, newTask, stateOf, teamBox, toolsOf, work } from "./support/team.mjs";
import { test } from "./support/test.mjs";

const REVIEWER = "model: scripted/small\nthink: high\nartifact: reviews";
const TWO_MODELS = "models:\n  - {model: scripted/small, think: low}\n  - {model: scripted/small-fast, think: high}";
const write = (path, content = "x\n") => call("write", { path, content });
const together = (...replies) => ({ calls: replies.flatMap(({ calls }) => calls) });

test("do A and B in parallel, review each, then do C", async (t) => {
  const box = await teamBox(t, { coder: undefined, reviewer: REVIEWER }, { byTask: true });
  const { model } = box;
  const [steered, finding] = [gate(), "a.txt:1 lacks the *greeting*\n\n  keep this indentation"];
  model.script("coder A", () => steered, { text: "A is written" }, write("a.txt", "hello\n"), { text: "A is fixed" });
  model.script("coder B", call("split_report", { kind: "question", content: "Which colour?" }), write("b.txt"), {
    text: "B is blue",
  });
  model.script("reviewer A", call("split_artifact", { content: finding }), { text: "One finding" });
  model.script("reviewer B", { text: "No findings" });
  model.script("coder C", { text: "C is finished" });

  // The controller answers each result once, as soon as a request holds it.
  const id = (title) => idOf(box, title);
  const dispatch = (title, name, more) => work("dispatch", { id: id(title), name, ...more });
  const replies = new Map([
    ["Question: Which colour?", () => dispatch("B", "coder", { guidance: "Blue." })],
    ["A is written", () => dispatch("A", "reviewer")],
    ["B is blue", () => dispatch("B", "reviewer")],
    ["One finding", () => dispatch("A", "coder", { attach: ["reviews"] })],
    ["No findings", () => work("complete", { id: id("B") })],
    ["A is fixed", () => work("complete", { id: id("A") })],
    ["C is finished", () => work("complete", { id: id("C") })],
  ]);
  model.otherwise = ({ text }) => {
    const due = [...replies].filter(([sign]) => text.includes(sign) && replies.delete(sign));
    return due.length ? together(...due.map(([, reply]) => reply())) : { text: "Waiting." };
  };
  const controller = await Controller.start(box);
  const { pi } = controller;
  await pi.turn(
    together(work("create_task", newTask("A")), work("create_task", newTask("B"))),
    () => work("create_task", newTask("C", { after: [id("A"), id("B")] })),
    () => together(dispatch("A", "coder"), dispatch("B", "coder"), dispatch("C", "coder")),
    async () => {
      await controller.asked("coder A");
      return together(
        work("requirement", { id: id("A"), content: "Also greet." }),
        work("steer", { id: id("A"), content: "Mind it." }),
      );
    },
  );
  assert.deepEqual(
    [stateOf(box, id("A")).runs[0].lastSteering.status, stateOf(box, id("C")).status],
    ["queued", "waiting"],
  );
  assert.deepEqual(model.from("coder C"), []);
  steered.open(write("a.txt"));
  await pi.until(
    "all to be archived",
    () => ["A", "B", "C"].every((title) => stateOf(box, id(title)).accepted),
    60_000,
  );
  await controller.idle();

  const [first, afterSteering, fix] = model.from("coder A");
  assert.deepEqual(toolsOf(first), ["bash", "edit", "read", "split_report", "write"]);
  assert.deepEqual([first.model, first.body.reasoning_effort], ["small", "low"]);
  assert.match(lastMessage(first), /# instructions.md\n\nDo A\.\n\n# acceptance.md\n\nA is done\./);
  assert.match(
    lastMessage(afterSteering),
    /\[Controller steering [0-9a-f]{16}\]\nMind it\.\n\n# requirements\/0001.md\n\nAlso greet\./,
  );
  assert.ok(lastMessage(fix).includes(`# Attached: reviews/0001.md\n\n${finding}`));
  assert.deepEqual([fix.text.split("Do A.").length, fix.text.split("Also greet.").length], [2, 2]);
  assert.match(lastMessage(model.from("reviewer A")[0]), /Do A\..*Also greet\./s);
  assert.match(model.from("coder B")[1].text, /Which colour\?.*Blue\./s);
  assert.doesNotMatch(model.from("pi").at(-1).text, /keep this indentation/);

  const { runs } = stateOf(box, id("A"));
  assert.deepEqual(
    runs.map(({ agent, status, revision }) => `${agent} ${status} ${revision}`),
    ["coder done 1", "reviewer done 1", "coder done 1"],
  );
  assert.deepEqual([runs[0].lastSteering.status, runs[2].session], ["delivered", runs[0].session]);
  assert.deepEqual(
    [box.read("a.txt"), box.read(`.pi/tracker/${id("A")}/reviews/0001.md`)],
    ["hello\n", `${finding}\n`],
  );
  assert.equal((await controller.events()).length, 7);
  assert.ok(Math.abs((await pi.stats()).cost - model.requests.length * REPLY_USD) < 1e-9);
  assert.equal(fs.globSync(`${box.agentDir}/sessions/*/*.jsonl`).length, 1);
  assert.deepEqual(pi.others(), []);
});

test("a second pi leaves live work alone; after kill -9 it is paused, and continues with its history", async (t) => {
  const box = await teamBox(t, { coder: TWO_MODELS });
  box.model.script("coder", { text: "EARLY-THOUGHT", ...call("bash", { command: "setsid sleep 300 & sleep 301" }) });
  const first = await Controller.start(box);
  const id = await first.create("Slow");
  await first.do("dispatch", { id, name: "coder" });
  await until("the command", () => box.processes().some(({ command }) => command === "sleep 301"));
  await first.do("steer", { id, content: "NEVER-READ" });
  const status = await first.do("status", { id });
  assert.deepEqual(
    [status.status, status.activity, status.lastSteering.status],
    ["running", "bash: setsid sleep 300 & sleep 301", "queued"],
  );

  const before = box.read(`.pi/tracker/${id}/state.json`);
  const second = await Pi.start(box, ["--approve"]);
  for (const command of ["/split on", "/split reset", "/split status"]) await second.type(command);
  assert.equal(second.notices.length, 4);
  for (const notice of second.notices)
    assert.match(notice, new RegExp(`controller is another pi \\(process ${first.pi.process.pid},`));
  assert.match(second.notices[3], /mode is off.*\| Slow \| coder \| working 0m/s);
  await second.quit();
  assert.equal(box.read(`.pi/tracker/${id}/state.json`), before);

  await first.pi.kill();
  await until("no process to be left", () => box.processes().length === 0);
  box.write(`.pi/tracker/${id}/.tmpAbC123`, "half a state");
  const next = new Controller(await Pi.start(box, ["--approve", "--continue"]));
  assert.match((await next.event(1)).text, /^\[split coder paused · a1 interrupted/);
  assert.deepEqual([stateOf(box, id).status, stateOf(box, id).runs[0].lastSteering.status], ["paused", "unconfirmed"]);
  assert.deepEqual(fs.readdirSync(box.path(`.pi/tracker/${id}`)), ["acceptance.md", "instructions.md", "state.json"]);
  assert.equal((await next.do("requirement", { id, content: "Be quick." })).status, "paused");
  await next.refuses("continue", { id, model: "scripted/parent", think: "low" }, /does not list scripted\/parent/);
  await next.do("continue", { id, model: "scripted/small-fast", think: "high" });
  assert.equal((await next.event(2)).details.taskStatus, "review");
  const resumed = box.model.from("coder")[1];
  assert.deepEqual([resumed.model, resumed.body.reasoning_effort], ["small-fast", "high"]);
  assert.match(resumed.text, /Do Slow\..*EARLY-THOUGHT.*Be quick\..*NEVER-READ/s);
  assert.doesNotMatch(lastMessage(resumed), /Do Slow/);
});

test("a wrong model or reasoning level pauses the task with the reason, and nothing is sent", async (t) => {
  const box = await teamBox(t, {
    typo: "model: scripted/smal\nthink: low",
    clamped: "model: scripted/unpriced\nthink: high",
  });
  const controller = await Controller.start(box);
  const [one, two] = [await controller.create("One"), await controller.create("Two")];
  await controller.refuses(
    "dispatch",
    { id: one, name: "typo", guidance: "KEPT" },
    /scripted\/smal is not available.*paused/,
  );
  const { text } = await controller.run(two, "clamped");
  assert.match(
    text,
    /^\[split clamped paused.*asked for scripted\/unpriced with reasoning high, and selected scripted\/unpriced with reasoning off/s,
  );
  assert.deepEqual(
    (await controller.do("tasks")).map(({ status, reason }) => [status, /reasoning off|not available/.test(reason)]),
    [
      ["paused", true],
      ["paused", true],
    ],
  );
  assert.deepEqual([box.model.from("typo"), box.model.from("clamped")], [[], []]);

  await controller.do("archive", { id: two });
  const { revision } = await controller.do("inspect_agent", { name: "typo" });
  await controller.do("edit_agent", { name: "typo", expectedRevision: revision, model: "scripted/small" });
  assert.equal((await controller.do("continue"))[0].status, "running");
  assert.match(lastMessage(await controller.asked("typo")), /Do One\..*KEPT/s);
});

test("a budget stops an agent, and three failures in a row hold its task until the user speaks", async (t) => {
  const box = await teamBox(t, undefined, { settings: { subagents: { maxBudgetUsd: 1.5 * REPLY_USD } } });
  const steps = ["true", "sleep 300"].map((command) => call("bash", { command }));
  box.model.script("coder", ...steps, { status: 500, message: "down" }, { status: 500, message: "still down" });
  const controller = await Controller.start(box);
  const id = await controller.create("Flaky");
  const retry = work("dispatch", { id, name: "coder" });
  box.model.otherwise = (request) => (/\[split coder failed/.test(lastMessage(request)) ? retry : { text: "ok" });
  await controller.do("dispatch", { id, name: "coder" });
  assert.match((await controller.event(1)).text, /now failed/);
  assert.match((await controller.event(1)).text, /The budget of \$0\.006 ran out/);
  assert.match((await controller.event(3)).text, /still down.*now paused.*until the user speaks/s);
  await controller.pi.until("the refusal", () => /failed 3 times in a row/.test(controller.pi.lastToolResult.text));
  assert.equal(box.model.from("coder").length, 4);
  await controller.do("continue", { id });
  assert.equal((await controller.event(4)).details.taskStatus, "review");

  const settings = JSON.parse(box.read("~/.pi/agent/settings.json"));
  box.write("~/.pi/agent/settings.json", { ...settings, delegate: { sessionBudgetUsd: REPLY_USD } });
  await controller.refuses("dispatch", { id, name: "coder", guidance: "More" }, /sessionBudgetUsd/);
  assert.deepEqual([stateOf(box, id).status, stateOf(box, id).runs.length], ["review", 4]);
});

test("pause and the subagent tools keep the tracker true, and with the mode off a result starts no turn", async (t) => {
  const box = await teamBox(t);
  const [second, third] = [gate(), gate()];
  box.model.script(
    "coder",
    never,
    () => second,
    never,
    () => third,
  );
  const controller = await Controller.start(box);
  const { pi } = controller;
  const id = await controller.create("Job");
  await controller.do("dispatch", { id, name: "coder" });
  await controller.asked("coder");
  await controller.refuses("archive", { id }, /is running/);
  assert.equal((await controller.do("pause", { id })).status, "paused");
  assert.deepEqual([pi.others(), await controller.events()], [[], []]);
  await controller.do("continue");
  await controller.do("requirement", { id, content: "UNSEEN" });
  await pi.type("/split off");
  const turns = box.model.from("pi").length;
  second.open({ text: "Finished" });
  assert.match((await controller.event(1)).text, /now stale/);
  assert.equal(box.model.from("pi").length, turns);

  assert.match((await pi.tool("subagent_list", {})).text, /^a\d done · coder · .* Job · /m);
  const run = (await controller.event(1)).details.id;
  assert.equal((await pi.tool("subagent_message", { id: run, message: "Again" })).text, `${run} continued.`);
  assert.match(lastMessage(await controller.asked("coder", 3)), /UNSEEN.*Again/s);
  assert.equal((await pi.tool("subagent_message", { id: run, message: "Hurry" })).text, `${run} steered.`);
  assert.deepEqual([stateOf(box, id).status, stateOf(box, id).runs[2].lastSteering.content], ["running", "Hurry"]);
  await pi.tool("subagent_stop", { id: run });
  const { status, reason, runs } = stateOf(box, id);
  assert.deepEqual(
    [status, reason, runs[2].lastSteering.status],
    ["paused", "Stopped by subagent_stop.", "unconfirmed"],
  );
});

test("a Codex reviewer checks a Claude coder in a worktree, which complete applies", async (t) => {
  const box = await teamBox(t, {
    coder: "harness: claude\npermission: edit",
    reviewer: "harness: codex\nartifact: reviews",
  });
  box.sh("echo old > kept.txt && git add kept.txt && git commit -qm start kept.txt");
  const inWorktree = (name, content) => (request) =>
    call("Write", { file_path: `${request.text.match(/You work in (\S+), a private copy/)[1]}/${name}`, content });
  box.model.script("claude", inWorktree("new.txt", "first\n"), { text: "Written" }, { text: "Fixed" });
  const steered = gate();
  box.model.script("codex", () => steered, { text: "new.txt:1 is dull" });
  const controller = await Controller.start(box);
  const id = await controller.create("Copy", { worktree: true });
  assert.match(
    (await controller.run(id, "coder")).text,
    /Changes: 1 file \+1 -0: new.txt.*applied by `complete`.*Written/s,
  );
  assert.match(box.model.from("claude")[0].text, /ROLE-coder.*Do Copy\./s);

  // Read-only Codex cannot be steered, so the message continues its session.
  await controller.do("dispatch", { id, name: "reviewer" });
  assert.match((await controller.asked("codex")).text, /This run is read-only/);
  assert.match((await controller.do("steer", { id, content: "Look closer" })).note, /when its turn ends/);
  steered.open({ text: "Fine so far" });
  assert.match(
    (await controller.event(3)).text,
    /now review\nArtifacts: reviews\/0001.md, reviews\/0002.md\nSteering: delivered/,
  );
  assert.equal(box.read(`.pi/tracker/${id}/reviews/0002.md`), "new.txt:1 is dull\n");
  await controller.run(id, "coder", { attach: ["reviews/0002.md"] });
  assert.match(box.model.from("claude").at(-1).text, /Written.*# Attached: reviews\/0002.md\n\nnew.txt:1 is dull/s);

  assert.ok(!box.exists("new.txt"));
  assert.match((await controller.do("complete", { id })).applied, /new.txt/);
  assert.equal(box.read("new.txt"), "first\n");
  assert.equal((await controller.do("complete", { id })).alreadyCompleted, true);

  box.model.script("claude", inWorktree("lost.txt", "gone\n"), { text: "Written" });
  const lost = await controller.create("Lose", { worktree: true });
  await controller.run(lost, "coder");
  fs.rmSync(fs.globSync(`${box.agentDir}/delegate/**/${stateOf(box, lost).worktree}`)[0], { recursive: true });
  await controller.refuses("complete", { id: lost }, /stays in review: its worktree had changes and is gone/);
});

test("an agent loads only what it needs, is kept from the team's files, and is never hung by a dialog", async (t) => {
  const box = await teamBox(t, {
    coder: "model: own/special\nthink: off",
    writer: "model: scripted/small\nthink: low\neditMarkdown: true",
  });
  const tool = (name, execute = "async () => ({ content: [] })") =>
    `pi.registerTool({ name: "${name}", label: "x", description: "x", parameters: { type: "object" }, execute: ${execute} });`;
  const model = {
    id: "special",
    name: "x",
    reasoning: false,
    input: ["text"],
    cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
    contextWindow: 100_000,
    maxTokens: 1000,
  };
  const provider = { baseUrl: `${box.model.url}/v1`, api: "openai-completions", apiKey: "made-up", models: [model] };
  box.write(
    "~/.pi/agent/extensions/provider.js",
    `export default (pi) => pi.registerProvider("own", ${JSON.stringify(provider)});`,
  );
  box.write("~/.pi/agent/extensions/unrelated.js", `export default (pi) => { ${tool("unrelated")} }`);
  const asking =
    'async (_id, _input, _signal, _update, ctx) => ({ content: [{ type: "text", text: "ANSWER " + await ctx.ui.confirm("Sure?", "") }] })';
  box.write("~/.pi/agent/npm/node_modules/pi-gpt-search/package.json", {
    name: "pi-gpt-search",
    pi: { extensions: ["./main.js"] },
  });
  box.write(
    "~/.pi/agent/npm/node_modules/pi-gpt-search/main.js",
    `export default (pi) => { ${tool("search", asking)} }`,
  );
  box.write("~/.pi/agent/mcp.json", {
    mcpServers: { s: { command: "sh", args: ["-c", "echo started >> ~/servers"] } },
  });
  box.sh("ln -s .pi/tracker books && mkdir .pi/split-bases");
  const forbidden = [
    call("read", { path: "books/x/state.json" }),
    write(".pi/split-bases/x"),
    write("README.md"),
    call("bash", { command: "echo x > NOTES.md" }),
  ];
  box.model.script("coder", together(call("search", {}), ...forbidden, write("fine.txt")), { text: "Tried" });
  box.model.script("writer", write("README.md"), { text: "Documented" });
  const controller = await Controller.start(box);
  const id = await controller.create("Try", { worktree: true });
  const { text } = await controller.run(id, "coder");
  assert.match(text, /done, 4 denied.*Changes: 1 file \+1 -0: fine.txt.*A dialog was dismissed/s);
  assert.deepEqual(toolsOf(box.model.from("coder")[0]), ["bash", "edit", "read", "search", "split_report", "write"]);
  assert.match(box.model.from("coder")[1].text, /ANSWER false/);
  const serversBefore = box.read("~/servers");
  const settings = JSON.parse(box.read("~/.pi/agent/settings.json"));
  const packages = [box.path("~/.pi/agent/extensions/unrelated.js")];
  box.write("~/.pi/agent/settings.json", { ...settings, delegate: { split: { packages } } });
  await controller.run(id, "writer");
  assert.deepEqual(toolsOf(box.model.from("writer")[0]), [
    "bash",
    "edit",
    "read",
    "split_report",
    "unrelated",
    "write",
  ]);
  // The controller's own pi has started it, and no agent's.
  assert.equal(box.read("~/servers"), serversBefore);
  await controller.do("complete", { id });
  assert.deepEqual(
    ["fine.txt", "README.md", "NOTES.md", ".pi/split-bases/x"].map((path) => box.exists(path)),
    [true, true, false, false],
  );
});
