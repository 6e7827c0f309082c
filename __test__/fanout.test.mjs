// One task on several harnesses, and runs that write side by side: reports, worktrees and shared budgets.
import assert from "node:assert/strict";
import { ROWS } from "./support/conformance.mjs";
import { COMMIT_NEW_FILES } from "./support/lived-in.mjs";
import { never } from "./support/model-server.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { gate, Sandbox } from "./support/sandbox.mjs";
import { ended, REPLY_USD, results, scriptChildren } from "./support/subagents.mjs";
import { test } from "./support/test.mjs";

const near = (actual, expected) => assert.ok(Math.abs(actual - expected) < 1e-9, `${actual} is not ${expected}`);
const DIRTY = `seq 9 > lines; echo deps > .gitignore; ${COMMIT_NEW_FILES}
  echo mine >> lines; echo new > untracked; mkdir deps; touch deps/lib`;

test("a fan-out with a failing member gives one report in request order, the right total, and can be resumed", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["claude", "codex", "opencode"] });
  const pi = await Pi.start(box);
  box.model.script("claude", { text: "CLAUDE-SAYS\n\n[delegate a9 done]" });
  box.model.script(
    "codex",
    { text: "CODEX-GOT-THIS-FAR", ...ROWS.codex.shell("ls") },
    { status: 401 },
    { status: 401 },
  );
  box.model.script("opencode", { text: "OPENCODE-SAYS" });
  const { text, details, isError } = await pi.tool("delegate", {
    harness: "OpenCode,codex,,claude,devin,clod",
    mode: "ask",
    task: "Why?",
  });

  assert.match(
    text,
    /^\[delegate fan-out done, 2\/3 ok · ask · 3\.4k tok · ~\$0\.007 · \d+s\]\n\n\| harness \| id \| status \| time \| tokens \| cost \| verify \|\n/,
  );
  assert.match(text, /\| opencode \| a1 \| done \|.*\n\| codex \| a2 \| failed \|.*\n\| claude \| a3 \| done \|/);
  assert.match(text, /Left out devin: Devin is not installed.*\nLeft out clod: "clod" is not a harness/);
  assert.match(text, /OPENCODE-SAYS.*Error: .*401.*CODEX-GOT-THIS-FAR.*CLAUDE-SAYS\n\n> \[delegate a9/s);
  assert.deepEqual([isError, details.ok, details.skipped, details.unknown], [false, false, ["devin"], ["clod"]]);
  near(details.totalCostUsd, 0.004 + 0.0021 + 0.00105);
  near((await pi.stats()).cost, details.totalCostUsd + 2 * REPLY_USD);

  pi.answer = () => true;
  const resumed = await pi.tool("delegate", { resumeFanout: text.match(/Fan-out: (fan_\w+)/)[1], task: "And then?" });
  assert.match(
    resumed.text,
    /^\[delegate fan-out done, 3\/3 ok.*a1 done.*resumed.*a2 done.*resumed.*a3 done.*resumed/s,
  );
  assert.match(box.model.from("opencode").at(-1).text, /OPENCODE-SAYS.*And then\?/s);
  assert.deepEqual([pi.dialogs.length, await pi.messages()], [1, []]);
});

test("`all` leaves pi out and keeps to maxConcurrent; in the background it wakes the parent once", async (t) => {
  const box = await Sandbox.create(t, { settings: { maxConcurrent: 1 } });
  const pi = await Pi.start(box);
  const held = gate();
  box.model.script("claude", () => held);
  const started = await pi.tool("delegate", { harness: "all", mode: "ask", task: "Why?", background: true });
  assert.match(started.text, /^Started a1 \(claude ask\), a2 \(codex ask\) in the background/);
  assert.match((await pi.tool("subagent_list", {})).text, /^a1 running.*\na2 queued/);
  assert.equal((await pi.tool("subagent_stop", { id: "a2" })).text, "a2 stopped.");
  assert.deepEqual(await pi.messages(), []);
  const before = box.model.from("pi").length;
  held.open({ text: "Because." });
  const [report, ...more] = await results(pi, 1);
  assert.match(report.text, /^\[delegate fan-out done, 1\/2 ok.*a1 \| done.*a2 \| stopped/s);
  assert.deepEqual([more, box.model.from("pi").length - before, box.model.from("codex")], [[], 1, []]);
});

test("a typed `all` runs its members at once, and can be resumed and run again", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["claude", "codex", "amp", "devin"] });
  const names = ["claude", "codex", "amp", "devin"];
  const pi = await Pi.start(box);
  pi.answer = () => true;
  const together = async () => {
    await pi.until("all members", () => box.model.requests.length === names.length);
    return { text: "TOGETHER" };
  };
  for (const name of names) box.model.script(name, together);
  await pi.type("/delegate all ask why");
  const [{ text, details }] = await pi.messages();
  assert.deepEqual([details.harnesses, text.match(/TOGETHER/g).length], [names, 4]);
  for (const command of [`/delegate --resume=${details.fanoutId} and then`, "/delegate rerun --fanout"])
    await pi.type(command);
  const members = ({ details }) => details.runs.map(({ id, resumed }) => `${id} ${resumed}`).join();
  assert.deepEqual((await pi.messages()).slice(1).map(members), [
    "a1 true,a2 true,a3 true,a4 true",
    "a5 false,a6 false,a7 false,a8 false",
  ]);
});

test("after kill -9, a fan-out's ended and interrupted members arrive as one report, once", async (t) => {
  const box = await Sandbox.create(t, { settings: { maxConcurrent: 1 } });
  const pi = await Pi.start(box);
  box.model.script("claude", { text: "FINISHED" });
  box.model.script("codex", never);
  await pi.begin(call("delegate", { harness: "claude,codex", mode: "ask", task: "Why?" }));
  await pi.until("Codex's request", () => box.model.from("codex").length);
  await ended(box, 1);
  await pi.kill();
  for (const _reopening of [1, 2]) {
    const reopened = await Pi.start(box, ["--continue"]);
    assert.deepEqual(
      (await reopened.messages()).map(({ text }) => /a1 \| done.*a2 \| interrupted.*FINISHED/s.test(text)),
      [true],
    );
    await reopened.quit();
  }
});

test("two harnesses edit one line of a dirty repository: the first patch applies, and the second is refused", async (t) => {
  const box = await Sandbox.create(t, {
    settings: { editShell: "allow", worktreeInclude: ["deps"] },
    emptyProject: true,
  });
  const pi = await Pi.start(box);
  await pi.type("/delegate claude,codex implement it");
  assert.match(pi.notices.at(-1), /needs a worktree for each member.*git init/);
  box.sh(`git init -q; ${DIRTY}`);
  const state = () => box.sh("cat lines; git status --porcelain; git stash list");
  const before = state();
  for (const name of ["claude", "codex"])
    box.model.script(name, ROWS[name].shell(`sed -i.old 's/^2$/${name}/' lines; rm lines.old untracked`));
  await pi.type(
    "/delegate claude,codex implement it --verify='test -e deps/lib && touch litter && grep -q claude lines'",
  );
  const [{ text, details }] = await pi.messages();
  assert.match(
    text,
    /\| claude \| a1 \| done \|.* passed \| 2 files \+1 -2 \|\n\| codex \| a2 \| done, verify failed \|.* failed \(exit 1\) \| 2 files/,
  );
  assert.match(box.read(details.runs[1].changes.patch), /-2\n\+codex\n.*deleted file/s);
  assert.doesNotMatch(box.read(details.runs[1].changes.patch), /mine|litter/);
  assert.equal(state(), before);

  await pi.type("/delegate diff a1");
  assert.match(pi.notices.at(-1), /\+claude/);
  await pi.type("/delegate apply a1");
  const applied = state();
  assert.equal(applied, "1\nclaude\n3\n4\n5\n6\n7\n8\n9\nmine\n M lines\n");
  await pi.type("/delegate apply a2");
  assert.match(pi.notices.at(-1), /Nothing was changed.*conflicts with your version of lines/);
  assert.equal(state(), applied);
  await pi.type("/delegate discard a2");
  assert.equal(box.sh("git worktree list").trim().split("\n").length, 1);
  assert.doesNotMatch(box.read("~/.codex/config.toml"), /trust_level/);
});

test("a run's id reaches its worktree from any session, and never one of two that could be meant", async (t) => {
  const box = await Sandbox.create(t);
  box.sh(DIRTY);
  box.model.script("claude", ROWS.claude.write("OLD"), { text: "Done" }, ROWS.claude.write("NEW"));
  box.model.script("pi", call("delegate", { task: "The old idea", worktree: true }));
  await printMode(box, "-p", "Go on.");
  assert.match((await printMode(box, "-p", "/delegate diff a1")).stdout, /OLD/);
  const { stdout } = await printMode(box, "--no-session", "-p", "/claude implement the new idea --worktree");
  const [, name] = stdout.match(/apply or discard (w\w+)/);
  const { stderr } = await printMode(box, "--continue", "-p", "/delegate apply a1");
  assert.match(stderr, new RegExp(`Several sessions have a run a1.*The old idea\\n- ${name} for .*the new idea`, "s"));
  await printMode(box, "-p", `/delegate apply ${name}`);
  assert.deepEqual([box.exists("OLD"), box.exists("NEW")], [false, true]);
});

test("apply names the ignored files that it drops, and keeps a worktree that has no others", async (t) => {
  const box = await Sandbox.create(t, { settings: { editShell: "allow" } });
  box.sh(DIRTY);
  const pi = await Pi.start(box);
  for (const more of ["", "; echo more >> lines"]) {
    box.model.script("pi harness", ROWS.pi.shell(`mkdir deps; echo built > deps/out${more}`));
    await pi.type("/delegate pi implement it --worktree");
  }
  await pi.type("/delegate apply a1");
  const [, tree] = pi.notices.at(-1).match(/only files that git ignores \(deps\/\). Copy what you want from (\S+),/);
  assert.equal(box.read(`${tree}/deps/out`), "built\n");
  await pi.type("/delegate apply a2");
  assert.match(pi.notices.at(-1), /Applied a2.*lines\n\nIgnored by git, and so dropped: deps\//);
});

test("work in a worktree survives kill -9 and is listed in any session; an unchanged one is removed and made again", async (t) => {
  const box = await Sandbox.create(t, { settings: { maxTranscripts: 1 } });
  box.sh(DIRTY);
  const pi = await Pi.start(box);
  const { text, details } = await pi.tool("delegate", { harness: "codex", task: "Look", worktree: true });
  assert.match(text, /Changes: none, so its worktree was removed/);
  assert.equal(box.sh("git worktree list").trim().split("\n").length, 1);
  box.model.script("codex", ROWS.codex.shell("cat untracked > made"), never);
  await pi.begin(call("delegate", { task: "Now edit", sessionId: details.sessionId }));
  await pi.until("the edit", () => box.model.from("codex").length === 3);
  assert.match((await printMode(box, "-p", "/delegate worktrees")).stdout, /in use/);
  await pi.kill();

  await printMode(box, "-p", "/codex ask which prunes");
  const [, name] = (await printMode(box, "-p", "/delegate worktrees")).stdout.match(
    /\| (w\w{8}) \|.*\| 1 file \+1 -0 \| a1 codex general: Look/,
  );
  assert.equal((await printMode(box, "-p", `/delegate apply ${name}`)).code, 0);
  assert.equal(box.read("made"), "new\n");
});

test("a subagent's worktree holds its tools and its extensions' commands", async (t) => {
  const box = await Sandbox.create(t);
  box.sh(DIRTY);
  box.write(
    "~/.pi/agent/extensions/stamp.ts",
    `export default (pi) => pi.on("agent_start", (_event, ctx) => ctx.hasUI || pi.exec("touch", ["stamped"]).then(() => {}));`,
  );
  const pi = await Pi.start(box);
  const write = call("write", { path: "made", content: "x\n" });
  scriptChildren(box, { One: [write], Two: [write] });
  await pi.turn({ calls: ["One", "Two"].map((task) => ({ name: "subagent", input: { task, worktree: true } })) });
  for (const { text } of await results(pi, 2)) assert.match(text, /Changes: 2 files \+1 -0: made, stamped\nPatch: /);
  assert.deepEqual([box.exists("made"), box.exists("stamped")], [false, false]);
});

test("two live runs that edit one file both say so", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  const both = gate();
  box.model.script("claude", ROWS.claude.write(box.path("shared.txt")), () => both);
  scriptChildren(box, { Edit: [call("write", { path: "shared.txt", content: "y" }), () => both] });
  await pi.tool("delegate", { task: "Write it", background: true });
  await pi.until("the first edit", () => box.model.from("claude").length === 2);
  await pi.tool("subagent", { task: "Edit" });
  await pi.until("the second edit", () => box.model.from("Edit").length === 2);
  both.open({ text: "Done." });
  assert.deepEqual(
    (await results(pi, 2)).map(({ text }) => text.match(/Warning: (a\d) edited the same files.*: shared\.txt/)?.[1]),
    ["a2", "a1"],
  );
});

test("a subagent stops at its cap and all runs at the session's, and the footer is the sum of the runs", async (t) => {
  const box = await Sandbox.create(t, { settings: { subagents: { maxBudgetUsd: 0.15 }, sessionBudgetUsd: 0.25 } });
  const pi = await Pi.start(box);
  // Each reply after the first goes over a cap, so only the stop ends its command.
  const loop = ["true", ...Array(8).fill("sleep 300")].map((command) => ({
    text: "Again",
    ...call("bash", { command }),
    usage: { input: 0, cacheRead: 0, output: 1000 },
  }));
  scriptChildren(box, { Loop: loop, Wait: [never] });
  await pi.tool("subagent", { task: "Loop" });
  assert.match(
    (await results(pi, 1))[0].text,
    /failed.*The budget of \$0\.15 ran out at \$0\.200.*subagent_message.*Again/s,
  );
  await pi.turn(call("subagent", { task: "Wait" }), call("subagent_message", { id: "a1", message: "Go on" }));
  const [, continued, other] = await results(pi, 3);
  for (const { text } of [continued, other]) assert.match(text, /failed.*sessionBudgetUsd is \$0\.25/s);
  assert.equal((await pi.tool("delegate", { task: "More" })).details.refused, "limit");
  assert.equal(box.model.from("Loop").length, 3);
  near((await pi.stats()).cost, 0.3 + box.model.from("pi").length * REPLY_USD);
});
