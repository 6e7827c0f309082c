// Rounds of writing, checking and reviewing, on the real CLIs.
import assert from "node:assert/strict";
import { ROWS } from "./support/conformance.mjs";
import { never } from "./support/model-server.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { Sandbox, until } from "./support/sandbox.mjs";
import { test } from "./support/test.mjs";

const APPROVE = { text: "Sound.\n\nVERDICT: approve" };
const CHECK = "cat made; grep -q good made";
const settings = { editShell: "allow" };
const writes = (harness, command, report = "Done.") => [ROWS[harness].shell(command), { text: report }];

for (const [place, flag] of [
  ["in place", ""],
  ["in a copy", "--worktree"],
]) {
  test(`${place}, a failed check and then the findings go back to the same session`, async (t) => {
    const box = await Sandbox.create(t, { settings });
    const rounds = ["echo BAD-OUTPUT > made", "echo good > made; echo KEY > secret.pem", "echo good and tested > made"];
    box.model.script("claude", ...rounds.flatMap((command, round) => writes("claude", command, `REPORT-${round}`)));
    box.model.script("codex", ROWS.codex.write("by-reviewer"), { text: "ADD-A-TEST\nVERDICT: revise" }, APPROVE);
    const typed = `/claude implement MAKE-IT --reviewer=codex --verify="${CHECK}" --json ${flag}`;
    const { stdout, stderr, code } = await printMode(box, "-p", typed);
    assert.equal(code, 0, stdout + stderr);
    const { text, review, totalCostUsd, rounds: lines, changes, changedFiles } = JSON.parse(stdout);
    assert.match(text, /^\[delegate a1 done, approved · claude implement/);
    assert.match(
      text,
      /Round 1: 1 file.* verify failed \(exit 1\).*\nRound 2: .*codex asked for changes: ADD-A-TEST.*\nRound 3: .*verify passed · codex approved/,
    );
    assert.match(text, /\n\nREPORT-2\n/);
    assert.deepEqual([review, changes?.files ?? changedFiles], [{ verdict: "approve" }, ["made", "secret.pem"]]);
    assert.ok(Math.abs(lines.reduce((sum, { costUsd }) => sum + costUsd, 0) - totalCostUsd) < 1e-9);
    assert.match(box.model.from("claude").at(-1).text, /MAKE-IT.*REPORT-0.*BAD-OUTPUT.*REPORT-1.*ADD-A-TEST/s);
    const asked = box.model.from("codex")[0].text;
    assert.match(asked, /MAKE-IT.*REPORT-1.*and passed.*new file mode.*\+good/s);
    assert.doesNotMatch(asked, /STAGED-WORK|UNTRACKED-WORK/);

    const alone = await Sandbox.create(t, { settings });
    alone.model.script("claude", ...writes("claude", "true"));
    const one = JSON.parse((await printMode(alone, "-p", "/claude implement it --json")).stdout);
    const ofCodex = lines[2].costUsd - one.totalCostUsd;
    assert.ok(Math.abs(lines[0].costUsd - one.totalCostUsd) < 1e-9 && ofCodex > 0, JSON.stringify(lines));
  });
}

test("verify alone only reports, and with rounds the job stops when a round changes nothing", async (t) => {
  const box = await Sandbox.create(t, { settings });
  for (const [flag, rounds] of [
    ["", 0],
    ["--rounds=5", 2],
  ]) {
    box.model.script("pi harness", ...[1, 2].slice(0, rounds || 1).flatMap(() => writes("pi", "echo bad > made")));
    const { stdout, code } = await printMode(box, "-p", `/delegate pi implement it --verify="${CHECK}" --json ${flag}`);
    assert.deepEqual([code, JSON.parse(stdout).rounds.length], [1, rounds]);
  }
  assert.equal(box.model.from("pi harness").length, 6);
});

test("the reviewer sees what the writer committed, and nothing that its own deny rules hide", async (t) => {
  const box = await Sandbox.create(t, { settings });
  const command = "echo COMMITTED > made; git add made; git commit -qm made made; echo THE-KEY > secret.pem";
  box.model.script("pi harness", ...writes("pi", command));
  box.model.script("claude", APPROVE);
  const { stdout } = await printMode(box, "-p", "/delegate pi implement it --reviewer=claude");
  assert.match(stdout, /done, approved.*The reviewer: Left out of the diff.*secret\.pem/s);
  assert.match(box.model.from("claude")[0].text, /\+COMMITTED/);
  assert.doesNotMatch(box.model.from("claude")[0].text, /THE-KEY/);
});

test("a contest reviews each member's own copy, and a subagent's file can name its reviewer", async (t) => {
  const box = await Sandbox.create(t, { settings });
  box.write("~/.claude/agents/strict.md", "---\nname: strict\ndescription: Judges\n---\nBE-STRICT");
  box.write("~/.pi/agent/agents/builder.md", "---\nname: builder\ndescription: Builds\nreviewer: pi\n---\nBuild.");
  box.model.clientOf = ({ client, text }) => (text.includes("# Your verdict") ? "reviewer" : client);
  box.model.otherwise = ({ text, client }) =>
    client !== "reviewer" ? { text: "ok" } : text.includes("+BY-CODEX") ? { text: "No.\nVERDICT: revise" } : APPROVE;
  box.model.script("claude", ...writes("claude", "echo BY-CLAUDE > made"));
  box.model.script("codex", ...writes("codex", "echo BY-CODEX > made"));
  const pi = await Pi.start(box);
  const request = { task: "Make it", harness: "claude,codex", reviewer: "strict", rounds: 1 };
  const { text } = await pi.tool("delegate", request);
  assert.match(text, /1\/2 ok.*\| claude \| a1 \| done, approved \|.*\| codex \| a2 \| done, not approved \|/s);
  assert.ok(box.model.from("reviewer").every((request) => /BE-STRICT.*read-only/s.test(request.text)));

  box.model.script("pi harness", ...["BY-CODEX", "MENDED"].flatMap((word) => writes("pi", `echo ${word} > made`)));
  await pi.tool("subagent", { agent: "builder", task: "Make it" });
  const result = await pi.until("the result", async () => (await pi.messages()).at(-1));
  assert.match(result.text, /subagent a3 done, approved.*Round 2: 1 file · pi approved/s);
});

for (const phase of ["check", "review", "second round"]) {
  test(`after kill -9 in the ${phase}, the job is unreviewed and goes on as a job`, async (t) => {
    const box = await Sandbox.create(t, { settings });
    box.write(".pi/delegate/project.json", {
      verify: `test ! -e ${box.dir}/hang || { touch ${box.dir}/hung; sleep 99; }`,
    });
    if (phase === "check") box.write(`${box.dir}/hang`, "");
    box.model.script(
      "claude",
      ...writes("claude", "echo FIRST > made", "REPORT"),
      ...(phase === "second round" ? [never] : []),
    );
    if (phase !== "check") box.model.script("codex", phase === "review" ? never : { text: "More.\nVERDICT: revise" });
    const pi = await Pi.start(box, ["--approve"]);
    await pi.turn(call("delegate", { task: "MAKE-IT", harness: "claude", reviewer: "codex", background: true }));
    const [client, count] = phase === "review" ? ["codex", 1] : ["claude", 3];
    await pi.until(phase, () =>
      phase === "check" ? box.exists(`${box.dir}/hung`) : box.model.from(client)[count - 1],
    );
    const { sessionFile } = await pi.state();
    await pi.kill();
    await until("no process to be left", () => !box.processes().length);
    box.sh(`rm -f ${box.dir}/hang`);

    const next = await Pi.start(box, ["--approve", "--session", sessionFile]);
    const { text } = await next.until("the result", async () => (await next.messages()).at(-1));
    assert.match(text, /a1 interrupted, unreviewed · claude general.*REPORT/s);
    box.model.script("codex", APPROVE);
    const resumed = await next.tool("delegate", { task: "Carry on", sessionId: "a1" });
    assert.match(resumed.text, /a1 done, approved.*verify passed/s);
    assert.match(box.model.from("codex").at(-1).text, /MAKE-IT.*Carry on.*\+FIRST/s);
  });
}

test("a job that goes on after its work was committed still has all of it reviewed", async (t) => {
  const box = await Sandbox.create(t, { settings });
  box.model.script("claude", ...writes("claude", "echo FIRST > made"), ...writes("claude", "echo SECOND > more"));
  box.model.script("codex", { text: "More.\nVERDICT: revise" }, APPROVE);
  const pi = await Pi.start(box);
  await pi.tool("delegate", { task: "Make it", harness: "claude", reviewer: "codex", rounds: 1 });
  box.sh("git add made; git commit -qm made made");
  assert.match((await pi.tool("delegate", { task: "Carry on", sessionId: "a1" })).text, /a1 done, approved/);
  assert.match(box.model.from("codex").at(-1).text, /\+FIRST.*\+SECOND/s);
});

test("a stop during the check ends the job there", async (t) => {
  const box = await Sandbox.create(t, { settings });
  box.write(".pi/delegate/project.json", { verify: "touch ../checking; sleep 99" });
  box.model.script("claude", ...writes("claude", "echo x > made"));
  const pi = await Pi.start(box, ["--approve"]);
  await pi.tool("delegate", { task: "Make it", harness: "claude", reviewer: "codex", background: true });
  await pi.until("the check", () => box.exists("../checking"));
  assert.match((await pi.tool("subagent_message", { id: "a1", message: "LATE" })).text, /in a further round/);
  const { text } = await pi.tool("subagent_stop", { id: "a1" });
  assert.match(text, /a1 stopped.*unreviewed.*Message not delivered: LATE/s);
  assert.deepEqual([box.model.from("claude").length, box.model.from("codex").length, pi.others()], [2, 0, []]);
});

test("what the user allows for the rest of the run holds in its later rounds", async (t) => {
  const box = await Sandbox.create(t);
  const rounds = ["bad", "good"].flatMap((word) => writes("claude", `node -e "fs.writeFileSync('made', '${word}')"`));
  box.model.script("claude", ...rounds);
  const pi = await Pi.start(box);
  pi.answer = () => "Allow for the rest of this run";
  await pi.type(`/claude implement it --verify="${CHECK}" --rounds=2`);
  await pi.until("the second round", () => box.model.from("claude").length === 4);
  assert.deepEqual([box.read("made"), pi.dialogs.length], ["good", 1]);
});
