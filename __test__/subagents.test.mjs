// The four subagent tools in the real pi: starting, steering, stopping, continuing and listing.
import assert from "node:assert/strict";
import fs from "node:fs";
import { never, textOf } from "./support/model-server.mjs";
import { call, Pi } from "./support/pi.mjs";
import { gate, Sandbox } from "./support/sandbox.mjs";
import { REPLY_USD, results, scriptChildren, spawn } from "./support/subagents.mjs";
import { test } from "./support/test.mjs";

const numbered = (count) => Array.from({ length: count }, (_, index) => `Task ${index + 1}`);
const asked = (pi, task, count = 1) =>
  pi.until(`request ${count} of ${task}`, () => pi.box.model.from(task).length >= count);

async function started(t, children, options) {
  const box = await Sandbox.create(t, options);
  scriptChildren(box, children);
  return { box, pi: await Pi.start(box) };
}

test("an id comes at once, the result wakes the parent, and the transcript holds all that was said", async (t) => {
  const finish = gate();
  const { box, pi } = await started(t, {
    Look: [{ text: "An early remark", ...call("bash", { command: "echo seen" }) }, () => finish],
  });
  assert.match((await pi.tool("subagent", { task: "Look" })).text, /^Started a1\. Model scripted\/parent\./);
  await asked(pi, "Look", 2);
  assert.match(
    (await pi.tool("subagent_list", {})).text,
    /^a1 running \[thinking\] · parent · 1\.1k tok · \$0\.004 · \d+s · Look$/,
  );
  // While the child is still at work.
  await pi.until(
    "the child's spend in the footer",
    async () => Math.abs((await pi.stats()).cost - 5 * REPLY_USD) < 1e-9,
  );
  finish.open({ text: "The finding" });

  const [{ customType, text, details }] = await results(pi, 1);
  assert.equal(customType, "subagent-result");
  assert.match(text, /^\[subagent a1 done · 2\.2k tok · \$0\.008 · \d+s\]\nTask: Look\n\nThe finding\n\nTranscript: /);
  assert.deepEqual([details.id, details.status, details.body], ["a1", "done", "The finding"]);
  assert.match(box.read(details.file), /Look.*An early remark.*▶ bash: echo seen.*seen.*The finding/s);
  assert.doesNotMatch(box.model.from("Look")[0].text, /Go on/);
  assert.ok(Math.abs((await pi.stats()).cost - box.model.requests.length * REPLY_USD) < 1e-9);
});

test("a fuzzy model matches only what can be called, and a doubtful one lists the candidates", async (t) => {
  const { box, pi } = await started(t, { Look: [] });
  const start = async (input) => (await pi.tool("subagent", { task: "Look", ...input })).text;
  assert.match(await start({ model: "smal" }), /several models. Name one of: scripted\/small, scripted\/small-fast\.$/);
  assert.match(await start({ model: "gpt-5" }), /No model that you can call matches "gpt-5". Available: /);
  assert.match(await start({ thinking: "hard" }), /not a thinking level/);
  assert.match(await start({ task: " \n" }), /task is empty/);
  assert.match((await pi.tool("subagent_stop", { id: "a1" })).text, /no run "a1"/);
  assert.equal((await pi.tool("subagent_list", {})).text, "No subagents.");
  assert.match(await start({ model: "l-FAST", thinking: "low" }), /^Started a1\. Model scripted\/small-fast\./);
  await results(pi, 1);
  const { model, reasoning_effort } = box.model.from("Look")[0].body;
  assert.deepEqual([model, reasoning_effort], ["small-fast", "low"]);
});

test("a provider error, a cut-off answer and an empty one are failures; an unpriced model has no made-up cost", async (t) => {
  const { pi } = await started(t, {
    Error: [
      { text: "Half of it", ...call("bash", { command: "true" }) },
      { status: 500, message: "the provider is down" },
    ],
    Cut: [{ text: "The start", cutOff: true }],
    Empty: [{}],
    Unpriced: [],
  });
  await pi.turn(spawn("Error", "Cut", "Empty"), call("subagent", { task: "Unpriced", model: "unpriced" }));
  const [error, cut, empty, unpriced] = (await results(pi, 4)).map(({ text }) => text);
  assert.match(
    error,
    /^\[subagent a1 failed · 1\.1k tok.*\nError: .*the provider is down.*Partial output:\nHalf of it/s,
  );
  assert.match(cut, /a2 failed.*\nError: The answer was cut off .* token limit.*The start/s);
  assert.match(empty, /a3 failed.*\nError: The model gave an empty answer/s);
  assert.match(unpriced, /a4 done · 1\.1k tok · \$— /);
});

for (const [value, atOnce] of [
  ["2", 2],
  ["-1", 10],
]) {
  test(`with PI_SIDEKICKS_CONCURRENCY=${value}, ${atOnce} run at once and the rest in order`, async (t) => {
    const tasks = numbered(atOnce + 2);
    const gates = tasks.map(gate);
    const children = Object.fromEntries(tasks.map((task, index) => [task, [() => gates[index]]]));
    const { box, pi } = await started(t, children, { env: { PI_SIDEKICKS_CONCURRENCY: value } });
    await pi.turn(spawn(...tasks));
    assert.equal(
      box.model
        .from("pi")
        .at(-1)
        .text.match(/is not a whole number above 0/g)?.length,
      value === "-1" ? 1 : undefined,
    );
    const statuses = async () => (await pi.tool("subagent_list", {})).text.match(/(?<=^a\d+ )\w+/gm);
    assert.deepEqual(await statuses(), [...Array(atOnce).fill("running"), "queued", "queued"]);
    assert.equal(
      (await pi.tool("subagent_message", { id: `a${atOnce + 1}`, message: "And this" })).text,
      `a${atOnce + 1} queued.`,
    );
    gates[0].open({ text: "Done" });
    await asked(pi, tasks[atOnce]);
    assert.match(box.model.from(tasks[atOnce])[0].text, /\n\nAnd this/);
    assert.deepEqual((await statuses()).slice(-2), ["running", "queued"]);
  });
}

test("steering messages are in the child's next request, as text", async (t) => {
  const reply = gate();
  const { box, pi } = await started(t, { Work: [() => reply] });
  await pi.tool("subagent", { task: "Work" });
  await asked(pi, "Work");
  for (const message of ["/skill:x first", "second"]) {
    assert.equal((await pi.tool("subagent_message", { id: " a1 ", message })).text, "a1 steered.");
  }
  reply.open(call("bash", { command: "true" }));
  const [{ text }] = await results(pi, 1);
  assert.deepEqual(
    box.model
      .from("Work")
      .at(-1)
      .conversation.slice(-2)
      .map(({ content }) => content[0].text),
    ["/skill:x first", "second"],
  );
  assert.equal(box.model.from("Work").length, 2);
  assert.doesNotMatch(text, /not delivered|too late/);
});

test("a message that just misses the end continues the run", async (t) => {
  const box = await Sandbox.create(t);
  scriptChildren(box, { Work: [{ text: "First answer" }, { text: "Second answer" }] });
  // Holds a child between its last request and its end.
  const hold = box.write(
    "~/hold.js",
    `import fs from "node:fs";
    export default (pi) => pi.on("agent_settled", async (_, ctx) => {
      if (ctx.hasUI) return;
      fs.writeFileSync("settled", "");
      while (!fs.existsSync("go")) await new Promise((resolve) => setTimeout(resolve, 10));
    });`,
  );
  const pi = await Pi.start(box, ["-e", hold]);
  await pi.tool("subagent", { task: "Work" });
  await pi.until("the child to settle", () => box.exists("settled"));
  assert.equal((await pi.tool("subagent_message", { id: "a1", message: "One more thing" })).text, "a1 steered.");
  box.write("go", "");
  const [first, second] = await results(pi, 2);
  assert.match(first.text, /a1 done.*too late.*First answer/s);
  assert.match(second.text, /a1 done.*Second answer/s);
  assert.equal(
    box.model
      .from("Work")
      .at(-1)
      .text.match(/One more thing/g).length,
    1,
  );
});

test("stopping by the tool is silent, names an undelivered message, and leaves the run continuable", async (t) => {
  const { box, pi } = await started(t, { First: [never], Second: [] }, { env: { PI_SIDEKICKS_CONCURRENCY: "1" } });
  await pi.turn(spawn("First", "Second"));
  await asked(pi, "First");
  await pi.tool("subagent_message", { id: "a2", message: "Queued" });
  assert.equal((await pi.tool("subagent_stop", { id: "a2" })).text, "a2 stopped.\nMessage not delivered: Queued");
  await pi.tool("subagent_message", { id: "a1", message: "Never read" });
  assert.equal((await pi.tool("subagent_stop", { id: "a1" })).text, "a1 stopped.\nMessage not delivered: Never read");
  assert.equal((await pi.tool("subagent_stop", { id: "a1" })).text, "a1 already stopped.");
  await pi.quit();

  const reopened = await Pi.start(box, ["--continue"]);
  assert.deepEqual([await reopened.messages(), box.model.from("Second")], [[], []]);
  assert.equal((await reopened.tool("subagent_message", { id: "a2", message: "Now" })).text, "a2 continued.");
  await results(reopened, 1);
  assert.match(box.model.from("Second")[0].text, /Second\n\nQueued\n\nNow/);
});

test("the last 8 ended sessions stay in memory, and an older one reopens from disk with its history", async (t) => {
  const box = await Sandbox.create(t, { env: { PI_SIDEKICKS_CONCURRENCY: "1" } });
  const tasks = numbered(9);
  scriptChildren(box, Object.fromEntries(tasks.map((task) => [task, [{ text: `Answer to ${task}` }]])));
  const witness = box.write(
    "~/witness.js",
    `import fs from "node:fs";
    export default (pi) => ["session_start", "session_shutdown"].forEach((name) => pi.on(name, (_, ctx) => {
      if (!ctx.hasUI) fs.appendFileSync("${box.dir}/" + name, ctx.sessionManager.getSessionFile().split("/").at(-2) + " ");
    }));`,
  );
  const pi = await Pi.start(box, ["-e", witness]);
  await pi.turn(spawn(...tasks));
  await results(pi, 9);
  assert.equal(box.read("../session_shutdown"), "a1 ");
  for (const [index, id] of ["a9", "a1"].entries()) {
    assert.equal((await pi.tool("subagent_message", { id, message: "More" })).text, `${id} continued.`);
    await results(pi, 10 + index);
    assert.match(
      textOf(box.model.from(`Task ${id[1]}`)[1].conversation),
      new RegExp(`Answer to Task ${id[1]}.*More`, "s"),
    );
  }
  assert.match((await pi.messages()).at(-1).text, /^\[subagent a1 done · 2\.2k tok/);
  assert.equal(box.read("../session_start"), "a1 a2 a3 a4 a5 a6 a7 a8 a9 a1 ");

  const sessions = fs.globSync(`${box.agentDir}/delegate/sessions/*/a2/*.jsonl`);
  fs.rmSync(sessions[0]);
  assert.match((await pi.tool("subagent_message", { id: "a2", message: "More" })).text, /history is gone/);
  await pi.quit();
  assert.equal(box.read("../session_shutdown").trim().split(" ").length, 10);
});

test("harness runs share the ids, the list and the stop", async (t) => {
  const { box, pi } = await started(t, { Look: [never] });
  box.model.script("claude", never, never);
  await pi.tool("subagent", { task: "Look" });
  pi.post("prompt", { message: "/claude ask why so slow" });
  await asked(pi, "claude");
  assert.match((await pi.tool("subagent_list", {})).text, /^a1 running .*\na2 running .* claude ask .* why so slow$/);
  assert.match((await pi.tool("subagent_message", { id: "a2", message: "Hurry" })).text, /^a2 steered/);
  assert.match((await pi.tool("subagent_stop", { id: "a2" })).text, /^a2 stopped\./);
  await pi.until("the typed run's report", async () =>
    (await pi.messages()).some(({ text }) => text.includes("[delegate a2 stopped")),
  );
  assert.deepEqual(pi.others(), []);
});

test("a stop that comes just after the answer returns the answer", async (t) => {
  // The job holds the run's end back for the length of the grace period.
  const job = `sh -c 'trap ": > ending" TERM; : > ready; while :; do sleep 0.05; done' >/dev/null 2>&1`;
  const command = `${job} & until [ -e ready ]; do sleep 0.02; done`;
  const { box, pi } = await started(t, { Work: [call("bash", { command }), { text: "THE-ANSWER" }] });
  await pi.turn(spawn("Work"), () =>
    pi.until("the end", () => box.exists("ending")).then(() => call("subagent_stop", { id: "a1" })),
  );
  await pi.turn();
  assert.equal(
    box.model
      .from("pi")
      .at(-1)
      .text.match(/a1 done.*\n(.+\n)*\nTHE-ANSWER/g).length,
    1,
  );
});

test("in an RPC client, /subagents stops and continues a run through pi's dialogs", async (t) => {
  const box = await Sandbox.create(t);
  scriptChildren(box, { Wait: [never, { text: "WENT-ON" }] });
  const pi = await Pi.start(box);
  await pi.turn(spawn("Wait"));
  await pi.until("the child's request", () => box.model.from("Wait").length);
  for (const action of ["Stop it", "Send a message"]) {
    pi.answer = ({ title, options }) => (title === "Runs" ? options[0] : options ? action : "CARRY-ON");
    await pi.type("/subagents");
  }
  const [stopped, continued] = await results(pi, 2);
  assert.deepEqual([stopped.details.status, continued.details.answer], ["stopped", "WENT-ON"]);
  assert.match(box.model.from("Wait")[1].text, /CARRY-ON/);
});

test("a subagent thinks at its parent's level, and the predecessor's first name for the limit still counts", async (t) => {
  const box = await Sandbox.create(t, { env: { PI_SIDE_AGENTS_CONCURRENCY: "1" } });
  scriptChildren(box, { One: [never], Two: [] });
  const pi = await Pi.start(box, ["--thinking", "high"]);
  await pi.turn(spawn("One", "Two"));
  const request = await pi.until("the child's request", () => box.model.from("One")[0]);
  assert.equal(request.body.reasoning_effort, "high");
  assert.match((await pi.tool("subagent_list", {})).text, /^a1 running.*\na2 queued/);
});

test("a session that was left long ago is let go, unless a run of its own is still to start", async (t) => {
  const box = await Sandbox.create(t, { emptyHome: true, env: { PI_SIDEKICKS_CONCURRENCY: "1" } });
  box.write(
    "~/.pi/agent/extensions/count.js",
    `import v8 from "node:v8";
    const seen = (globalThis.conversations ??= []);
    export default (pi) => {
      pi.registerCommand("note", { handler: (_, ctx) => void seen.push(new WeakRef(ctx.sessionManager)) });
      pi.registerCommand("alive", { handler(_, ctx) {
        // Counting objects collects all garbage first.
        v8.queryObjects(WeakMap);
        ctx.ui.notify(seen.map((one) => (one.deref() ? "x" : "-")).join(""));
      } });
    };`,
  );
  const finish = gate();
  scriptChildren(box, { First: [() => finish], Queued: [{ text: "Late" }] });
  const pi = await Pi.start(box);
  await pi.turn(spawn("First", "Queued"));
  for (let session = 0; session < 8; session++) {
    await pi.type("/note");
    await pi.send("new_session");
    await pi.type("/delegate worktrees");
  }
  await pi.type("/alive");
  assert.equal(pi.notices.at(-1), "x----xxx");
  finish.open({ text: "Done" });
  await asked(pi, "Queued");
});
