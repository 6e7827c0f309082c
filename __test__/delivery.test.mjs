// No result is lost: each reaches the conversation that asked for it, whole and once, whatever the parent is doing.
import assert from "node:assert/strict";
import { never } from "./support/model-server.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { gate, Sandbox, until } from "./support/sandbox.mjs";
import { announced, copies, ended, REPLY_USD, results, scriptChildren, spawn } from "./support/subagents.mjs";
import { describe, test } from "./support/test.mjs";

const answerTo = (task) => `<${task}>${" A finding of some length.".repeat(80)}</${task}>`;
const RESULT = answerTo("Work");
/** A tool call of the parent's that lasts until the file `go` exists. */
const LONG_TOOL = call("bash", { command: "touch in-tool; until [ -e go ]; do sleep 0.02; done" });
/** RPC mode has neither /reload nor /tree. */
const HELPER = `export default (pi) => {
  pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });
  pi.registerCommand("back", { handler: (id, ctx) => ctx.navigateTree(id, { summarize: false }) });
}`;

/** A parent with one child, which answers when `finish` is called. */
async function withChild(t, args = [], options = {}) {
  const box = await Sandbox.create(t, options);
  const reply = gate();
  scriptChildren(box, { Work: [() => reply] });
  const pi = await Pi.start(box, ["-e", box.write("~/helper.js", HELPER), ...args]);
  await pi.turn(spawn("Work"));
  await pi.until("the child's request", () => box.model.from("Work").length);
  const finish = () => {
    reply.open({ text: RESULT });
    return ended(box, 1);
  };
  return { box, pi, finish, requests: () => box.model.from("pi").length };
}

/** After one more turn, and in the footer, everything is there once. */
async function assertOnce(pi) {
  await pi.turn();
  assert.equal(copies(pi.box, RESULT), 1);
  const charges = (await pi.send("get_entries")).entries.filter(({ kind }) => kind === "pi-deputy");
  assert.deepEqual(
    charges.map(({ usage }) => usage.cost.total.toFixed(6)),
    [REPLY_USD.toFixed(6)],
  );
}

describe("a result arrives whole and once when the parent is", () => {
  test("idle", async (t) => {
    const { pi, finish, requests } = await withChild(t);
    await finish();
    await results(pi, 1);
    assert.equal(requests(), 3);
    await assertOnce(pi);
  });

  test("just ending its turn", async (t) => {
    const { box, pi, finish, requests } = await withChild(t);
    await pi.turn({ text: "Bye", afterText: () => finish().then(() => announced(pi)) });
    assert.deepEqual([requests(), copies(box, RESULT)], [4, 1]);
    await assertOnce(pi);
  });

  test("telling a slow extension that it has settled", async (t) => {
    const box = await Sandbox.create(t);
    const slow = `import fs from "node:fs";
      export default (pi) => pi.on("agent_settled", async (_, ctx) => {
        if (!ctx.hasUI || fs.existsSync("settling")) return;
        fs.writeFileSync("settling", "");
        await new Promise((resolve) => setTimeout(resolve, 4000));
      });`;
    scriptChildren(box, {
      Work: [() => until("the parent", () => box.exists("settling")).then(() => ({ text: RESULT }))],
    });
    const pi = await Pi.start(box, ["-e", box.write("~/slow.js", slow)]);
    await pi.turn(spawn("Work"));
    await results(pi, 1);
    await assertOnce(pi);
  });

  test("compacting", async (t) => {
    const { box, pi, finish } = await withChild(t, [], { pi: { compaction: { keepRecentTokens: 1 } } });
    await pi.turn();
    let duringCompaction;
    box.model.script("pi", async () => {
      await finish();
      duringCompaction = [await pi.messages(), (await pi.state()).isStreaming];
      return { text: "A summary" };
    });
    await pi.send("compact");
    await results(pi, 1);
    assert.deepEqual([duringCompaction, copies(box, RESULT)], [[[], false], 1]);
    await assertOnce(pi);
  });

  test("interrupted with Esc, which it does not undo by starting a turn", async (t) => {
    const { box, pi, finish } = await withChild(t);
    const settled = await pi.begin(LONG_TOOL);
    await pi.until("the tool", () => box.exists("in-tool"));
    await finish();
    await announced(pi);
    await pi.send("abort");
    await settled();
    assert.deepEqual(
      [(await pi.messages()).length, (await pi.state()).isStreaming, copies(box, RESULT)],
      [1, false, 0],
    );
    await assertOnce(pi);
  });

  test("reloaded", async (t) => {
    const { pi, finish } = await withChild(t);
    await pi.type("/again");
    await finish();
    await results(pi, 1);
    await pi.type("/again");
    await assertOnce(pi);
  });

  test("in a new session, and then back in the first", async (t) => {
    const { box, pi, finish } = await withChild(t);
    const { sessionFile } = await pi.state();
    await pi.send("new_session");
    await finish();
    assert.equal((await pi.tool("subagent_list", {})).text, "No subagents.");
    assert.deepEqual([copies(box, RESULT), pi.notices.length], [0, 1]);
    assert.match(pi.notices[0], /^Still at work for other sessions: 1 run/);
    await pi.send("switch_session", { sessionPath: sessionFile });
    await results(pi, 1);
    assert.equal(copies(box, RESULT), 1);
    await assertOnce(pi);
  });

  test("forked: the fork is told, and takes other ids", async (t) => {
    const { box, pi, finish } = await withChild(t);
    const { sessionFile } = await pi.state();
    await pi.send("clone");
    await pi.type("/again");
    await finish();
    assert.match((await pi.tool("subagent_stop", { id: "a1" })).text, /forked from/);
    assert.deepEqual(
      [copies(box, "The results of a1 go to the session it was forked from"), copies(box, RESULT)],
      [1, 0],
    );
    scriptChildren(box, { Other: [never] });
    assert.match((await pi.tool("subagent", { task: "Other" })).text, /^Started a2\./);
    await pi.send("switch_session", { sessionPath: sessionFile });
    await results(pi, 1);
    await assertOnce(pi);
  });

  test("on another branch of its tree", async (t) => {
    const { box, pi, finish } = await withChild(t);
    const { entries } = await pi.send("get_entries");
    await pi.type(`/back ${entries.find(({ message }) => message?.role === "user").id}`);
    await finish();
    await results(pi, 1);
    assert.equal(copies(box, "Started a1"), 0);
    await assertOnce(pi);
  });

  for (const mode of ["text", "json"]) {
    test(`run as pi -p in ${mode} mode, which waits for it and then exits`, async (t) => {
      const box = await Sandbox.create(t);
      const parentIsDone = () => box.model.from("pi")[1]?.answeredAt;
      scriptChildren(box, { Work: [() => until("the parent", parentIsDone).then(() => ({ text: RESULT }))] });
      box.model.script("pi", spawn("Work"), { text: "Waiting" }, { text: "FINAL" });
      const { code, stdout } = await printMode(box, "--mode", mode, "-p", "Go");
      assert.deepEqual([code, copies(box, RESULT), box.processes()], [0, 1, []]);
      assert.match(stdout, mode === "text" ? /^FINAL\n$/ : /subagent-result.*FINAL/s);
    });
  }
});

test("12 results that end during one tool call are all in the next request, and cause no further turn", async (t) => {
  const box = await Sandbox.create(t);
  const tasks = Array.from({ length: 12 }, (_, index) => `Task ${index}`);
  const inTool = () => until("the tool", () => box.exists("in-tool"));
  scriptChildren(
    box,
    Object.fromEntries(tasks.map((task) => [task, [() => inTool().then(() => ({ text: answerTo(task) }))]])),
  );
  const pi = await Pi.start(box);
  const settled = await pi.begin(spawn(...tasks), LONG_TOOL);
  await ended(box, 12);
  await announced(pi);
  box.write("go", "");
  await settled();
  await pi.quit();
  assert.equal(box.model.from("pi").length, 3);
  assert.deepEqual(
    tasks.map((task) => copies(box, answerTo(task))),
    Array(12).fill(1),
  );
});

test("50 tasks from one message arrive whole, once each, in at most 3 wake-ups", async (t) => {
  const box = await Sandbox.create(t);
  const tasks = Array.from({ length: 50 }, (_, index) => `Task ${index}`);
  const parentIsIdle = gate();
  scriptChildren(
    box,
    Object.fromEntries(tasks.map((task) => [task, [() => parentIsIdle.then(() => ({ text: answerTo(task) }))]])),
  );
  const pi = await Pi.start(box);
  await pi.turn(spawn(...tasks));
  parentIsIdle.open();
  await results(pi, 50);
  assert.deepEqual(
    tasks.map((task) => copies(box, answerTo(task))),
    Array(50).fill(1),
  );
  assert.ok(box.model.from("pi").length - 2 <= 3);
});

test("a success waits for its siblings, and a failure does not", async (t) => {
  const box = await Sandbox.create(t);
  const [success, failure] = [gate(), gate()];
  scriptChildren(box, { Good: [() => success], Bad: [() => failure], Slow: [never] });
  const pi = await Pi.start(box);
  await pi.turn(spawn("Good", "Bad", "Slow"));
  success.open({ text: RESULT });
  await ended(box, 1);
  assert.deepEqual(await pi.messages(), []);
  failure.open({ status: 400 });
  await results(pi, 2);
  assert.equal(box.model.from("pi").length, 3);
});

for (const end of ["quit", "kill"]) {
  test(`after ${end}, the reopened parent gets what it missed without a turn, and continues by the old id`, async (t) => {
    const box = await Sandbox.create(t);
    const inTool = () => until("the tool", () => box.exists("in-tool"));
    scriptChildren(box, {
      Work: [() => inTool().then(() => ({ text: RESULT }))],
      Slow: [{ text: "Halfway there", ...call("bash", { command: "sleep 300" }) }],
    });
    const pi = await Pi.start(box);
    await pi.begin(spawn("Work", "Slow"), () => box.write("in-tool", "") && never());
    await ended(box, 1);
    await pi.until("both children's spend", async () => (await pi.stats()).cost > 2.5 * REPLY_USD);
    await pi[end]();
    await until("nothing to be left", () => !box.processes().length);

    const reopened = await Pi.start(box, ["--continue"]);
    const [work, slow] = await results(reopened, 2);
    assert.ok(work.text.includes(RESULT));
    assert.match(slow.text, /^\[subagent a2 interrupted · 1\.1k tok · \$0\.004\+.*subagent_message.*Halfway there/s);
    assert.equal(box.model.from("pi").length, 2);
    assert.ok(Math.abs((await reopened.stats()).cost - 3 * REPLY_USD) < 1e-9);
    assert.equal((await reopened.tool("subagent_message", { id: "a2", message: "Carry on" })).text, "a2 continued.");
    await results(reopened, 3);
    assert.match(box.model.from("Slow").at(-1).text, /Halfway there.*Carry on/s);
    assert.equal(copies(box, RESULT), 1);
    assert.match((await reopened.tool("subagent", { task: "Work" })).text, /^Started a3\./);
  });
}

test("a second pi in the folder, even on the same session, neither hears nor disturbs a run", async (t) => {
  const { box, pi, finish } = await withChild(t);
  const [fresh, twin] = await Promise.all([Pi.start(box), Pi.start(box, ["--continue"])]);
  assert.equal((await fresh.tool("subagent_list", {})).text, "No subagents.");
  assert.match((await twin.tool("subagent_stop", { id: "a1" })).text, /belongs to another pi process/);
  await finish();
  await results(pi, 1);
  assert.match((await twin.tool("subagent_list", {})).text, /^a1 done/);
  assert.deepEqual([await fresh.messages(), await twin.messages(), fresh.notices], [[], [], []]);
  await assertOnce(pi);
});

describe("the result of a session that was never saved is shown to the user", () => {
  const shown = (pi) => pi.notices.filter((notice) => notice.includes("never saved"));

  test("in the folder's current session", async (t) => {
    const { box, pi, finish } = await withChild(t, ["--no-session"]);
    await pi.send("new_session");
    await finish();
    await pi.until("the notice", () => shown(pi).length);
    await pi.turn();
    assert.deepEqual([shown(pi).length, shown(pi)[0].includes(RESULT), copies(box, RESULT)], [1, true, 0]);
  });

  test("in its next one, once", async (t) => {
    const box = await Sandbox.create(t);
    box.model.script("codex", { text: "So far", afterText: never });
    const pi = await Pi.start(box, ["--no-session"]);
    pi.post("prompt", { message: "/codex ask anything at all" });
    await pi.until("the text", () => pi.events.some(({ widgetLines }) => widgetLines?.[0].includes("writing")));
    const bystander = await Pi.start(box);
    await bystander.turn();
    await pi.quit();
    const counts = [shown(bystander).length];
    for (const _opening of [1, 2]) {
      const next = await Pi.start(box);
      await next.turn();
      counts.push(shown(next).filter((notice) => /a1 interrupted.*So far/s.test(notice)).length);
      await next.quit();
    }
    assert.deepEqual(counts, [0, 1, 0]);
  });
});

test("a delegate call that is under way outlives a switch to a new session", async (t) => {
  const box = await Sandbox.create(t);
  const reply = gate();
  box.model.script("claude", () => reply);
  const pi = await Pi.start(box);
  await pi.begin(call("delegate", { task: "Work" }));
  await pi.until("the request", () => box.model.from("claude").length);
  const { sessionFile } = await pi.state();
  await pi.send("new_session");
  reply.open({ text: RESULT });
  await ended(box, 1);
  await pi.send("switch_session", { sessionPath: sessionFile });
  await results(pi, 1);
  assert.equal(copies(box, RESULT), 1);
});

test("a result that a script consumed is not delivered again", async (t) => {
  const box = await Sandbox.create(t, { pi: { defaultTools: ["+codemode"] } });
  box.model.script("claude", { text: RESULT });
  const pi = await Pi.start(box);
  await pi.turn(call("codemode", { code: 'text((await tools.delegate({ task: "Work" })).answer)' }));
  await pi.quit();
  const reopened = await Pi.start(box, ["--continue"]);
  await reopened.turn();
  assert.equal(copies(box, RESULT), 1);
});

test("a script that is interrupted does not take its delegate call's result with it", async (t) => {
  const box = await Sandbox.create(t, { pi: { defaultTools: ["+codemode"] } });
  box.model.script("claude", { text: "PARTIAL", ...call("Bash", { command: "ls" }) }, never);
  const pi = await Pi.start(box);
  await pi.begin(call("codemode", { code: 'text(await tools.delegate({ task: "Work" }))' }));
  await pi.until("the second request", () => box.model.from("claude").length === 2);
  await pi.send("abort");
  await ended(box, 1);
  // A list waits until the result has been posted.
  await pi.tool("subagent_list", {});
  await pi.turn();
  assert.equal(copies(box, "Partial output:\nPARTIAL"), 1);
});

test("a request that the user's own queued message causes holds what is ready", async (t) => {
  const { box, pi, finish, requests } = await withChild(t);
  const afterText = async () => {
    await pi.send("steer", { message: "One more" });
    await finish();
    await announced(pi);
  };
  await pi.turn({ text: "Bye", afterText });
  assert.deepEqual([requests(), copies(box, RESULT), copies(box, "One more")], [4, 1, 1]);
});

test("pi -p that is waiting for a subagent still ends on SIGTERM", async (t) => {
  const box = await Sandbox.create(t);
  scriptChildren(box, { Work: [call("bash", { command: "sleep 0.5; sleep 300" })] });
  box.model.script("pi", spawn("Work"));
  const printing = printMode(box, "-p", "Go");
  await until("the child's command", () => box.processes().some(({ command }) => command === "sleep 300"));
  printing.process.kill("SIGTERM");
  await until("nothing to be left", () => !box.processes().length);
  assert.equal((await printing).code, 143);
});
