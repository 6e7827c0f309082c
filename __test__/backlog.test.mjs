// Controller mode's bounds and commands for work that nobody watches.
import assert from "node:assert/strict";
import { backlogBox, commits, ORDER, task } from "./support/backlog.mjs";
import { never } from "./support/model-server.mjs";
import { overloadFor, signedOutFor } from "./support/outages.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { Sandbox, until } from "./support/sandbox.mjs";
import { Controller, stateOf, teamBox, work } from "./support/team.mjs";
import { test } from "./support/test.mjs";

const unreviewed = (id, more) => task(id, { reviewer: undefined, ...more });
const overnight = (box, prompt = ORDER) => printMode(box, "--approve", "-p", prompt);

test("pi -p works a backlog to its end through an outage, prints the report and exits with 0", async (t) => {
  let outages = 1;
  const box = await backlogBox(t, {
    tasks: [task("a"), task("b", { title: "Keep *stars* and <tags>" }), task("c", { after: ["a", "b"] })],
    coders: { c: () => "cat src/a src/b > src/c" },
    controller: ({ text }) => (/now review\nName: c /.test(text) && outages-- > 0 ? overloadFor("pi") : undefined),
  });
  const { stdout, stderr, code } = await overnight(box);
  assert.equal(code, 0, stderr + stdout);
  assert.match(stderr, /is asked again after 5s/);
  assert.match(stdout, /3 tasks accepted:\n- \w{7} a: Build part a · checked · approved · ~?\$[\d.]+ · \d+s\n/);
  assert.match(stdout, /Keep \*stars\* and <tags>.*\n\nTotal: ~?\$[\d.]+ \(agents .*, controller \$[\d.]+\)\n$/s);
  assert.deepEqual(commits(box).at(-1), ["Build part c", "src/c"]);
  assert.equal(box.sh("git show HEAD:src/c; git log -1 --format='%an <%ae>'"), "a\nb\ntest <test@example.invalid>\n");
  assert.ok(box.model.from("pi").length <= 10);

  const later = await overnight(box, "/split report");
  assert.equal(later.stdout, stdout.slice(stdout.indexOf("3 tasks accepted")));
  assert.doesNotMatch((await overnight(box, "Hello.")).stdout, /accepted/);
});

test("the budget ends a controller that goes round in circles, and holds in the next session", async (t) => {
  const script = {
    tasks: [unreviewed("a")],
    endTurn: false,
    coders: { a: never },
    controller: ({ text }) => (text.includes('"status":"running"') ? work("status") : undefined),
  };
  const box = await backlogBox(t, script, { settings: { split: { maxBudgetUsd: 0.03 } } });
  const { stdout, code } = await overnight(box);
  assert.equal(code, 1);
  assert.match(stdout, /1 task paused:.*maxBudgetUsd is spent.*Total: \$0\.032/s);
  assert.equal(box.model.from("pi").length, 8);
  const again = await overnight(box, "/split continue");
  assert.match(again.stderr, /maxBudgetUsd is spent/);
  assert.deepEqual([again.code, box.model.from("pi").length], [1, 8]);
});

test("/split pause stops a review without waking the controller, and /split continue finishes the task", async (t) => {
  const script = { tasks: [task("a"), task("b", { after: ["a"] })], reviews: { a: never } };
  const box = await backlogBox(t, script);
  const pi = await Pi.start(box, ["--approve"]);
  await pi.send("prompt", { message: ORDER });
  await pi.until("the review", () => box.model.from("codex").length);
  await pi.type("/split pause");
  assert.deepEqual(pi.others(), []);
  await pi.type("/split report");
  assert.match(pi.notices.at(-1), /1 task paused:.*1 task not started:.*It waits for a\..*paused by \/split pause/s);
  assert.equal(box.model.from("pi").length, 2);
  script.reviews = {};
  await pi.type("/split continue");
  await pi.until("both commits", () => commits(box).length === 2);
});

test("a wake-up that only the user can mend is not repeated, and /split continue takes it up", async (t) => {
  let isSignedOut = true;
  const controller = ({ text }) => (isSignedOut && text.includes("now review") ? signedOutFor("pi") : undefined);
  const box = await backlogBox(t, { tasks: [unreviewed("a")], controller });
  const first = await overnight(box);
  assert.match(first.stderr, /not signed in.*is not asked again/);
  assert.deepEqual([first.code, box.model.from("pi").length], [1, 3]);
  isSignedOut = false;
  const second = await overnight(box, "/split continue");
  assert.deepEqual([second.code, commits(box).length], [0, 1]);
  assert.match(second.stdout, /in 2 sessions/);
});

test("a task that fails its check, or builds on uncommitted work, is not committed and says why", async (t) => {
  const coders = { a: () => "echo BROKEN > src/a", b: () => "echo more >> wip/untracked" };
  const box = await backlogBox(t, { tasks: [unreviewed("a"), unreviewed("b")], coders });
  const { stdout, code } = await overnight(box);
  assert.match(stdout, /a: .*Its check failed \(exit 1\): src\/a:1:BROKEN/);
  assert.match(stdout, /Build part b.*uncommitted work in wip\/untracked/);
  assert.deepEqual([code, commits(box), box.exists("src/a")], [1, [], false]);
});

test("an agent that is dispatched to review is told what changed, in a copy and in place", async (t) => {
  const box = await teamBox(t, { coder: undefined, critic: undefined, outsider: "harness: codex" });
  const controller = await Controller.start(box);
  for (const worktree of [true, false]) {
    box.model.script("coder", call("write", { path: `new-${worktree}`, content: "NEW-LINE\n" }), { text: "MY-REPORT" });
    const id = await controller.create(`Part ${worktree}`, { worktree });
    for (const name of ["coder", "critic", "outsider"]) await controller.run(id, name);
    assert.match(box.model.from("critic").at(-1).text, /MY-REPORT/);
    for (const { text } of ["critic", "codex"].map((client) => box.model.from(client).at(-1))) {
      assert.match(text, new RegExp(`b/new-${worktree}\\n.*\\+NEW-LINE`, "s"));
      assert.doesNotMatch(text, /STAGED-WORK|UNTRACKED-WORK/);
    }
  }
});

test("complete checks work in place again only if the project has moved", async (t) => {
  const box = await teamBox(t, { coder: undefined, idler: undefined });
  box.write(".pi/delegate/project.json", { verify: "echo >> ../checks; test ! -e broken" });
  const controller = await Controller.start(box);
  const finish = async (title) => {
    box.model.script("coder", call("write", { path: title, content: "x" }), { text: "Done." });
    const id = await controller.create(title);
    await controller.run(id, "coder");
    return id;
  };
  await controller.do("complete", { id: await finish("first") });
  assert.equal(box.read("../checks").length, 1);
  const id = await finish("second");
  box.write("broken", "");
  // An agent that changes nothing is not checked, so its end vouches for nothing.
  await controller.run(id, "idler");
  await controller.refuses("complete", { id }, /Its check failed.*has changed since the task was checked/);
});

test("a commit of the user's during the last check has the task checked with it, on any HEAD", async (t) => {
  const box = await teamBox(t, undefined, { settings: { split: { commit: true } } });
  const commit = `cd ${box.path(".")} && touch late && git add late && git commit -qm late late`;
  const verify = `if test -e late; then touch ${box.dir}/saw-late; elif test -e news; then ${commit}; fi`;
  box.write(".pi/delegate/project.json", { verify });
  box.sh("git checkout -q --detach");
  const controller = await Controller.start(box);
  const id = await controller.create("Part");
  box.model.script("coder", call("write", { path: "part", content: "x" }), { text: "Done." });
  await controller.run(id, "coder");
  box.write("news", "");
  assert.match((await controller.do("complete", { id })).warning, /on no branch/);
  assert.deepEqual([box.exists(`${box.dir}/saw-late`), box.sh("git log -2 --format=%s")], [true, "Part\nlate\n"]);
});

test("an agent that leaves a conflict open fails its task", async (t) => {
  const box = await teamBox(t);
  const controller = await Controller.start(box);
  const id = await controller.create("Part", { worktree: true });
  box.model.script("coder", call("write", { path: "part", content: "theirs\n" }), { text: "Done." }, { text: "No." });
  await controller.run(id, "coder");
  box.write("part", "mine\n");
  await controller.do("complete", { id });
  assert.match((await controller.event(2)).text, /now failed/);
  assert.match(stateOf(box, id).reason, /left conflicts unresolved in part/);
});

test("after kill -9, a task in the user's folder has all its work reviewed", async (t) => {
  const box = await teamBox(t);
  box.model.script("coder", call("write", { path: "first", content: "FIRST\n" }), never);
  const controller = await Controller.start(box);
  const id = await controller.create("Part");
  await controller.do("dispatch", { id, name: "coder", reviewer: "codex" });
  await until("the second request", () => box.model.from("coder")[1]);
  await controller.pi.kill();

  box.model.script("coder", call("write", { path: "second", content: "SECOND\n" }), { text: "Done." });
  box.model.script("codex", { text: "VERDICT: approve" });
  await (await Controller.start(box)).do("continue", { id });
  const { text } = await until("the review", () => box.model.from("codex")[0]);
  assert.match(text, /\+FIRST.*\+SECOND/s);
});

test("a setup that fails after an update keeps no agent from mending its cause", async (t) => {
  const box = await teamBox(t);
  const setup = "if test -e flaw; then echo SETUP-SAYS; exit 3; fi; touch generated";
  box.write(".pi/delegate/project.json", { setup, verify: "test -e generated" });
  const controller = await Controller.start(box);
  const id = await controller.create("Part", { worktree: true });
  const runs = (command) => box.model.script("coder", call("bash", { command }), { text: "Done." });
  runs("touch flaw part");
  await controller.run(id, "coder");
  box.write("news", "");
  runs("touch no-mend");
  assert.equal((await controller.do("complete", { id })).checkFailed, true);
  assert.match((await controller.event(2)).text, /Verify: failed \(in the setup command before it\)/);
  assert.match(box.model.from("coder").at(-1).text, /SETUP-SAYS/);
  runs("rm flaw");
  const { text } = await controller.run(id, "coder", { guidance: "Mend it." });
  assert.deepEqual([/Verify: passed/.test(text), /Warning/.test(text)], [true, false], text);
  await controller.do("complete", { id });
  assert.deepEqual(
    ["part", "flaw", "generated"].map((name) => box.exists(name)),
    [true, false, false],
  );
});

test("a failed check still holds a task back once nothing names its command", async (t) => {
  const box = await teamBox(t, undefined, { settings: { split: { commit: true } } });
  box.write(".pi/delegate/project.json", { verify: "false" });
  const controller = await Controller.start(box);
  const id = await controller.create("Part", { worktree: true });
  box.model.script("coder", call("write", { path: "part", content: "x" }), { text: "Done." });
  await controller.run(id, "coder");
  box.write(".pi/delegate/project.json", {});
  await controller.refuses("complete", { id }, /Its check has failed, and no agent's file or project file names/);
  assert.ok(!box.exists("part"));
});

test("work that is gone is done again, and a check does not vouch for later edits", async (t) => {
  const box = await teamBox(t, { coder: "verify: test -e part", scribe: undefined });
  const controller = await Controller.start(box);
  const id = await controller.create("Part", { worktree: true });
  const writes = (agent, path) => box.model.script(agent, call("write", { path, content: "x" }), { text: "Done." });
  writes("coder", "part");
  await controller.run(id, "coder");
  await controller.pi.type("/delegate discard a1");
  await controller.refuses("complete", { id }, /had changes and is gone/);
  writes("coder", "part");
  await controller.run(id, "coder");
  const hasPassed = () => JSON.parse(box.read(`.pi/tracker/${id}/state.json`)).checkPassed === true;
  assert.ok(hasPassed());
  writes("scribe", "notes");
  await controller.run(id, "scribe");
  assert.ok(!hasPassed());
  await controller.do("complete", { id });
  assert.ok(hasPassed());
  assert.ok(box.exists("part") && box.exists("notes"));
});

test("the quick start asks no trust in what the user had written, and leaves git status quiet", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  const agent = { description: "Helps", body: "Help.", model: "scripted/parent", think: "low" };
  for (const own of [{ name: "coder" }, { name: "critic", harness: "codex" }]) {
    box.model.script("pi", work("create_agent", { ...agent, ...own }));
    const settled = pi.settledCount;
    await pi.type(`/split-agent A ${own.name}`);
    await pi.until("the agent", () => pi.settledCount > settled);
  }
  assert.doesNotMatch(box.read(".pi/my-agents/critic.md"), /scripted/);
  await pi.type("/split on");
  const controller = new Controller(pi);
  await controller.do("create_tasks", { tasks: [task("a", { reviewer: "critic" })] });
  assert.equal(pi.lastToolResult.details.shown, "a: Build part a · running");
  await controller.event(1);
  assert.deepEqual(pi.dialogs, []);
  assert.doesNotMatch(box.sh("git status --short -uall"), /tracker|split-controller/);

  box.write(".pi/my-agents/coder.md", `${box.read(".pi/my-agents/coder.md")}And more.\n`);
  pi.answer = ({ options }) => options[0];
  await controller.refuses("dispatch", { id: "a", name: "coder" }, /Skipped \.pi\/my-agents\/coder\.md.*not trusted/);
});
