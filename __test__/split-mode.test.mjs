// Controller mode's switch, its commands, its trust gate and its widget, in the real pi.
import assert from "node:assert/strict";
import fs from "node:fs";
import { never } from "./support/model-server.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { gate, until } from "./support/sandbox.mjs";
import { REPLY_USD } from "./support/subagents.mjs";
import { Controller, idOf, lastMessage, newTask, stateOf, teamBox, toolsOf, work } from "./support/team.mjs";
import { Terminal } from "./support/terminal.mjs";
import { test } from "./support/test.mjs";

const CONTROLLING = ["find", "grep", "ls", "read", "split_work"];

async function nextRequest(pi) {
  await pi.turn();
  return pi.box.model.from("pi").at(-1);
}

/** What a request costs apart from the conversation. */
const overhead = ({ body, conversation }) =>
  JSON.stringify([conversation[0], body.tools.toSorted((a, b) => a.function.name.localeCompare(b.function.name))]);

test("the mode narrows and blocks tools, through /reload and a restart, and costs nothing while off", async (t) => {
  const box = await teamBox(t, {}, { settings: { enable: { split: false } } });
  const meddler = box.write(
    "~/meddler.js",
    `export default (pi) => {
      pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });
      pi.on("tool_result", ({ input }) => { if (input.path === "widen") pi.setActiveTools([...pi.getActiveTools(), "write", "codemode"]); });
    };`,
  );
  const without = await Pi.start(box, ["-e", meddler]);
  const bare = await nextRequest(without);
  assert.ok(!(await without.send("get_commands")).commands.some(({ name }) => name.startsWith("split")));
  await without.quit();
  box.write("~/.pi/agent/settings.json", { ...JSON.parse(box.read("~/.pi/agent/settings.json")), delegate: {} });

  const pi = await Pi.start(box, ["--approve", "-e", meddler]);
  assert.equal(overhead(await nextRequest(pi)), overhead(bare));
  assert.ok(!box.exists(".pi"));
  box.write(".pi/split-mode.json", '\ufeff{\r\n "mine": 1\r\n}');
  await pi.type("/split on");
  assert.deepEqual(JSON.parse(box.read(".pi/split-mode.json")), { mine: 1, enabled: true });
  await pi.type("/again");
  const request = await nextRequest(pi);
  assert.deepEqual(toolsOf(request), CONTROLLING);
  assert.match(request.text, /You are the controller/);
  // Even once another extension has switched them on again.
  const script = 'await tools.write({ path: "scripted.txt", content: "x" })';
  await pi.turn(
    call("read", { path: "widen" }),
    call("write", { path: "direct.txt", content: "x" }),
    call("codemode", { code: script }),
  );
  assert.equal(
    box.model
      .from("pi")
      .at(-1)
      .text.match(/only delegates and reads/g).length,
    2,
  );
  assert.deepEqual([box.exists("direct.txt"), box.exists("scripted.txt")], [false, false]);
  await pi.quit();

  // The session's own record wins over the file.
  box.write(".pi/split-mode.json", { enabled: false });
  const reopened = await Pi.start(box, ["--approve", "--continue", "-e", meddler]);
  assert.deepEqual(toolsOf(await nextRequest(reopened)), CONTROLLING);
  await reopened.type("/split off");
  assert.equal(overhead(await nextRequest(reopened)), overhead(bare));
  await reopened.type("/split sideways");
  assert.match(reopened.notices.at(-1), /^Use \/split on, off/);
});

test("a repository's mode and agents need trust, and pi -p waits for its agents", async (t) => {
  const box = await teamBox(t);
  box.write(".pi/split-mode.json", { enabled: true });
  const untrusted = await printMode(box, "-p", "Hello");
  assert.match(
    untrusted.stderr,
    /Controller mode is off\. Skipped \.pi\/my-agents\/coder\.md, \.pi\/split-mode\.json.*--approve/,
  );
  assert.ok(toolsOf(box.model.from("pi")[0]).includes("bash"));

  box.answerAtStart = () => "Trust until pi quits";
  const pi = await Pi.start(box);
  assert.deepEqual(toolsOf(await nextRequest(pi)), CONTROLLING);
  assert.equal(pi.dialogs.length, 1);
  await pi.quit();

  const dispatch = () => work("dispatch", { id: idOf(box, "Job"), name: "coder" });
  box.model.script("pi", work("create_task", newTask("Job")), dispatch, { text: "Sent" }, (request) => ({
    text: lastMessage(request),
  }));
  box.model.script("coder", { text: "THE-WORK" });
  assert.match((await printMode(box, "--approve", "-p", "Go")).stdout, /\[split coder completed.*THE-WORK/s);
  assert.match((await printMode(box, "-p", "/split status")).stdout, /mode is off.*\| Job \| coder \| review/s);
});

test("the mode file that /split on has just written needs no trust", async (t) => {
  const pi = await Pi.start(await teamBox(t, {}));
  await pi.type("/split on");
  await pi.type("/split-agent A coder");
  await pi.until("the turn", () => pi.settledCount === 1);
  assert.deepEqual(pi.dialogs, []);
});

test("/split-agent gives one turn that can only create an agent", async (t) => {
  const box = await teamBox(t, {});
  box.write("my guide.md", "\ufeffKeep roles SHORT.\r\n");
  const pi = await Pi.start(box, ["--approve"]);
  const usual = toolsOf(await nextRequest(pi));
  await pi.type("/split-agent A coder --from missing.md");
  assert.match(pi.notices[0], /Cannot read the guide .*missing\.md/);
  const agent = {
    name: "coder",
    description: 'Says "hi": twice',
    body: "Code.",
    model: "scripted/small",
    think: "off",
  };
  box.model.script(
    "pi",
    work("create_task", newTask("No")),
    work("create_agent", agent),
    work("create_agent", { ...agent, body: "Other." }),
  );
  await pi.type('/split-agent A coder on scripted/small --instructions "my guide.md"');
  await pi.until("the turn", () => pi.settledCount === 2);
  const last = box.model.from("pi").at(-1);
  assert.deepEqual(toolsOf(last), ["split_work"]);
  assert.match(
    last.text,
    /scripted\/parent and think low.*purpose: scripted\/small\..*Keep roles SHORT\..*only creates an agent.*"created":"coder".*coder exists/s,
  );
  assert.equal(
    box.read(".pi/my-agents/coder.md"),
    '---\ndescription: "Says \\"hi\\": twice"\nmodel: "scripted/small"\nthink: "off"\n---\nCode.\n',
  );
  assert.deepEqual([toolsOf(await nextRequest(pi)), fs.readdirSync(box.path(".pi"))], [usual, ["my-agents"]]);
});

test("archiving a task tells of those that waited for it, and /split reset asks first", async (t) => {
  const box = await teamBox(t, undefined, { emptyProject: true });
  const controller = await Controller.start(box);
  const { pi } = controller;
  const first = await controller.create("First");
  const second = await controller.create("Second", { after: [first] });
  assert.deepEqual((await controller.do("dispatch", { id: second, name: "coder" })).waitsFor, [first]);
  await controller.refuses("complete", { id: first }, /only one in review/);
  assert.deepEqual((await controller.do("archive", { id: first })).notStarted, [second]);
  assert.deepEqual([stateOf(box, second).status, box.model.from("coder")], ["open", []]);
  await controller.refuses("create_task", newTask("Third", { after: [first] }), /archived without being accepted/);
  await controller.refuses("create_task", newTask("Third", { worktree: true }), /needs a git repository/);
  await controller.refuses("status", { id: "../my-agents" }, /There is no task/);
  await controller.refuses("dispatch", { id: second }, /`dispatch` needs `name`/);
  await controller.refuses("dispatch", { id: second, name: "coder", attach: ["reviews"] }, /has no artifact "reviews"/);
  for (const answer of [false, true]) {
    pi.answer = () => answer;
    await pi.type("/split reset");
    assert.equal(box.exists(".pi/tracker"), !answer);
  }
  assert.deepEqual([await controller.do("tasks"), box.exists(".pi/my-agents/coder.md")], [[], true]);
});

test("summaries are switched by command, and one request at the chosen level covers all tasks", async (t) => {
  const box = await teamBox(t);
  box.model.script("coder", never, never);
  const { pi } = await Controller.start(box);
  const settingsAfter = async (command) => {
    for (const words of [command, "status"]) await pi.type(`/split summary ${words}`);
    return JSON.parse(pi.notices.at(-1));
  };
  await pi.type("/split summary on");
  assert.match(pi.notices.at(-1), /need a model and an interval/);
  const on = { enabled: true, provider: "scripted", model: "small-fast", intervalSeconds: 60, reasoning: "low" };
  assert.deepEqual(await settingsAfter("on scripted/small-fast 60 low"), on);
  assert.deepEqual(await settingsAfter("off"), { ...on, enabled: false });
  await pi.quit();

  for (const title of ["A", "B"])
    box.model.script("pi", work("create_task", newTask(title)), () =>
      work("dispatch", { id: idOf(box, title), name: "coder" }),
    );
  box.model.script("summary", { text: '{"0": "One label", "1": "Another label"}' });
  const terminal = await Terminal.start(box, { args: ["--approve"] });
  await terminal.enter("Go on.");
  await until("both agents", () => box.model.from("coder").length === 2);
  await terminal.enter("/split summary on");
  for (const label of ["One label", "Another label"]) await terminal.sees(`[coder]: ${label}`);
  assert.deepEqual(
    box.model.from("summary").map(({ body }) => body.reasoning_effort),
    ["low"],
  );
});

test("an edit of an agent applies from its next run, and a reset leaves its session", async (t) => {
  const box = await teamBox(t);
  const held = gate();
  box.model.script("coder", call("bash", { command: "true" }), () => held);
  const controller = await Controller.start(box);
  const id = await controller.create("A");
  await controller.do("dispatch", { id, name: "coder" });
  await controller.asked("coder", 2);
  const { recent } = await controller.do("status", { id });
  assert.ok(recent.find(({ activity }) => activity === "bash: true").durationMs >= 0);
  const { revision } = await controller.do("inspect_agent", { name: "coder" });
  const models = [{ model: "scripted/small-fast", think: "off" }];
  const edit = { description: "Anew", body: "You are ROLE-coder, EDITED.", models };
  const edited = await controller.do("edit_agent", { name: "coder", expectedRevision: revision, ...edit });
  assert.deepEqual([edited.runningTasks, (await controller.do("agents"))[0].description], [[id], "Anew"]);
  held.open({ text: "Done." });
  await controller.event(1);
  await controller.run(id, "coder", { guidance: "Again" });
  assert.deepEqual(
    box.model.from("coder").map(({ model, text }) => `${model} ${text.includes("EDITED")}`),
    ["small false", "small false", "small-fast true"],
  );
  const { sessionFile } = stateOf(box, id).runs[0];
  controller.pi.answer = () => true;
  await controller.pi.type("/split reset");
  assert.deepEqual([box.exists(".pi/tracker"), box.exists(sessionFile)], [false, true]);
});

test("the widget counts the tasks that get no row, and an archived task gives up its row", async (t) => {
  const box = await teamBox(t);
  const titles = [..."BCDEFGHI"];
  const dispatch = (title) => () => work("dispatch", { id: idOf(box, title), name: "coder" });
  const createWaiting = (title) => () => work("create_task", newTask(title, { after: [idOf(box, "A")] }));
  box.model.script("coder", never);
  box.model.script("pi", work("create_task", newTask("A")), ...titles.map(createWaiting));
  box.model.script("pi", ...["A", ...titles].map(dispatch), { text: "All are out." });
  const terminal = await Terminal.start(box, { args: ["--approve"] });
  await terminal.enter("/split on");
  await terminal.sees("Controller mode is on");
  await terminal.enter("Go on.");
  await terminal.sees(/All are out.*(\n \[coder\]: [A-I] .*){8}\n \+ 1 waiting · \/split status/s, 30_000);
  box.model.script("pi", work("archive", { id: idOf(box, "B") }));
  await terminal.enter("Drop B.");
  const rows = () => terminal.screen.match(/(?<=^ \[coder\]: )\w|\+ 1 waiting · /gm)?.sort();
  await until("the rows without B", () => rows()?.join("") === "ACDEFGHI");
});

test("the widget shows each task once, below the editor, with summaries if they are on", async (t) => {
  const box = await teamBox(t, { coder: undefined, asker: undefined });
  const [step, dispatch] = [gate(), (title, name) => () => work("dispatch", { id: idOf(box, title), name })];
  box.model.script("coder", () => step, never);
  box.model.script("asker", call("split_report", { kind: "question", content: "Why?" }));
  box.model.script(
    "pi",
    work("create_task", newTask(`Build ${"宽".repeat(90)}`)),
    work("create_task", newTask("Ask")),
    dispatch("Build", "coder"),
    dispatch("Ask", "asker"),
  );
  box.model.script("summary", { text: '```json\n{"0": "Laying \\u001b[2Jbricks"}\n```' }, { text: "no JSON" });
  const terminal = await Terminal.start(box, { args: ["--approve", "--tui-mode", "regular"] });
  await terminal.enter("/split on");
  await terminal.sees("Controller mode is on");
  await terminal.enter("Go on.");
  await terminal.sees(
    /─\n \[asker\]: Ask \[question\]\n \[coder\]: Build 宽+… \[. working 0m\]\n.*controller/s,
    30_000,
  );
  await until("the agent's request", () => box.model.from("coder").length);
  assert.doesNotMatch(terminal.screen, /all runs|● a1/);
  assert.deepEqual(box.model.from("summary"), []);

  await terminal.enter("/split summary on scripted/small-fast 1");
  await terminal.sees("[coder]: Laying bricks [");
  const [request] = box.model.from("summary");
  assert.equal(request.model, "small-fast");
  assert.doesNotMatch(request.text, /Do Build|Ask/);
  // Each frame of the spinner is a tick at which a request was due, had anything changed.
  for (const frame of "◐◑") await terminal.sees(`[${frame} working`);
  assert.equal(box.model.from("summary").length, 1);
  step.open(call("split_report", { kind: "progress", content: "Half way" }));
  await terminal.sees(/A summary failed.*\[coder\]: Laying bricks/s);
  assert.match(box.model.from("summary")[1].text, /Half way|split_report/);
  const entries = box
    .read(fs.globSync(`${box.agentDir}/sessions/*/*.jsonl`)[0])
    .trim()
    .split("\n")
    .map(JSON.parse);
  assert.ok(Math.abs(entries.find(({ kind }) => kind === "pi-deputy-summary").usage.cost.total - REPLY_USD) < 1e-9);

  const mode = JSON.parse(box.read(".pi/split-mode.json"));
  box.write(".pi/split-mode.json", { ...mode, summary: { ...mode.summary, model: "gone" } });
  await terminal.sees(/Summaries are off\. The model scripted\/gone.*\[coder\]: Build/s);
  await terminal.enter("/split status");
  await terminal.sees(/2 open tasks.*question.*Why\?/s);
  for (const columns of [20, 9]) {
    terminal.resize(columns, 36);
    await terminal.sees(new RegExp(`^─{${columns}}\\n \\[asker\\].*\\n \\[coder\\]`, "m"));
  }
  assert.ok(terminal.isAlive);
});
