// The parts of the user's set-up that no first request shows, and results that must not claim too much.
import assert from "node:assert/strict";
import { HARNESSES } from "./support/harnesses.mjs";
import { COMMIT_NEW_FILES } from "./support/lived-in.mjs";
import { never } from "./support/model-server.mjs";
import { call, Pi } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { results, scriptChildren } from "./support/subagents.mjs";
import { test } from "./support/test.mjs";

const { claude, codex } = HARNESSES;
const ask = (pi, harness, more) => pi.tool("delegate", { harness, mode: "ask", task: "Look", ...more });

test("a remark before a tool call is no answer", async (t) => {
  const box = await Sandbox.create(t);
  box.model.script("codex", { text: "I will start by reading.", ...codex.shell("ls") }, {});
  const { text, details } = await ask(await Pi.start(box), "codex");
  assert.match(text, /^\[delegate a1 done, no answer .*\nWarning: It ended without an answer.*I will start by reading/);
  assert.equal(details.answer, "");
});

test("OpenCode's summary of its context is no answer", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["opencode"] });
  const tooLong = { status: 400, message: "prompt is too long: 300000 tokens > 200000 maximum" };
  box.model.script(
    "opencode",
    call("read", { filePath: "wip/edited" }),
    tooLong,
    { text: "SUMMARY" },
    { text: "ANSWER" },
  );
  const { details } = await ask(await Pi.start(box), "opencode");
  assert.deepEqual([details.answer, details.stopReason, details.failure], ["ANSWER", "completed", null]);
});

test("OpenCode's wait after a plain 429 shows, and a long one is a usage limit", async (t) => {
  const settings = { harnesses: { opencode: { silenceMs: 3000 } } };
  const box = await Sandbox.create(t, { harnesses: ["opencode"], settings });
  box.model.script("opencode", { status: 429, message: "Too many requests", headers: { "retry-after": "10800" } });
  const pi = await Pi.start(box);
  assert.equal((await ask(pi, "opencode")).details.failure.kind, "usage_limit");
  assert.ok(pi.events.some(({ partialResult }) => /retry.*rate limit/.test(partialResult?.content[0].text)));
});

test("OpenCode's default agent keeps its prompt file and its denials", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["opencode"] });
  box.configureOpenCode({ default_agent: "safe", agent: { safe: { mode: "primary", prompt: "{file:./safe.txt}" } } });
  box.write("~/.config/opencode/safe.txt", "OWN-PROMPT");
  box.write("~/.config/opencode/agents/safe.md", "---\npermission:\n  webfetch: deny\n---\n");
  await ask(await Pi.start(box), "opencode", { mode: "general" });
  const [{ text, body }] = box.model.from("opencode");
  const has = (name) => body.tools.some((tool) => tool.function.name === name);
  assert.deepEqual([text.includes("OWN-PROMPT"), has("notes_look_up"), has("webfetch")], [true, true, false]);
});

for (const mode of ["ask", "general"]) {
  test(`a helper that Codex does not wait for is named, in the mode ${mode}`, async (t) => {
    const box = await Sandbox.create(t);
    const helperAsked = Promise.withResolvers();
    const spawn = {
      name: "spawn_agent",
      namespace: "collaboration",
      input: { task_name: "side", message: "SIDE-JOB", fork_turns: "none" },
    };
    box.model.script("codex", { calls: [spawn] });
    box.model.otherwise = ({ client, text }) => {
      if (client === "pi") return { text: "ok" };
      if (text.includes("working unattended")) return helperAsked.promise.then(() => ({ text: "Answer" }));
      helperAsked.resolve();
      return never();
    };
    const { text, details } = await ask(await Pi.start(box), "codex", { mode });
    assert.match(text, /Codex answered without waiting for 1 helper agent/);
    assert.equal(details.costIncomplete, true);
  });
}

test("Codex may write to the user's own roots beside an added folder", async (t) => {
  const box = await Sandbox.create(t);
  box.sh("mkdir ../own ../added");
  box.configureCodex("", `[sandbox_workspace_write]\nwritable_roots = ["${box.path("../own")}"]\n`);
  box.model.script("codex", codex.shell("touch ../own/file ../added/file"));
  const pi = await Pi.start(box);
  pi.answer = () => true;
  await pi.tool("delegate", { harness: "codex", task: "Write", addDirs: ["../added"] });
  assert.deepEqual([box.exists("../own/file"), box.exists("../added/file")], [true, true]);
});

test("a read-only Claude gets nested instructions and its context size, and is told once what it lacks", async (t) => {
  const box = await Sandbox.create(t);
  box.write("~/private.md", "PRIVATE-NOTES");
  box.write("api/CLAUDE.md", "NESTED-RULES @~/private.md\n");
  box.write("~/.claude/settings.json", { model: "claude-sonnet-4-6[1m]", hooks: {} });
  box.sh(COMMIT_NEW_FILES);
  const pi = await Pi.start(box);
  box.model.script("claude", claude.shell("ls"));
  const { text, details } = await ask(pi, "claude");
  const sent = box.model.from("claude")[0].text;
  assert.deepEqual(
    [sent.includes("NESTED-RULES"), sent.includes("PRIVATE-NOTES"), details.contextWindow],
    [true, false, 1e6],
  );
  assert.match(
    text,
    /ran without your settings \(hooks\); your MCP servers \(notes\); the instructions in .*private\.md/,
  );
  assert.doesNotMatch((await ask(pi, "claude")).text, /ran without/);
});

test("Gemini's model auto is priced by the models that it stood for", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["gemini"] });
  box.configureGemini({ model: { name: "auto" } });
  const { text, details } = await ask(await Pi.start(box), "gemini");
  assert.ok(details.totalCostUsd > 0, text);
});

test("an ACP agent may demand a sign-in, have no modes and offer only a lasting approval", async (t) => {
  const modes = { readonly: "none", edit: "none", danger: "none" };
  const settings = {
    editShell: "allow",
    harnesses: { bare: { command: ["devin"], modes, env: { FAKE_IS_BARE: "1" } } },
  };
  const box = await Sandbox.create(t, { harnesses: ["devin"], settings });
  box.model.script("devin", call("exec", { cmd: "touch ran" }));
  const pi = await Pi.start(box);
  const { text } = await pi.tool("delegate", { harness: "bare", task: "Run it" });
  assert.match(text, /^\[delegate a1 done .*offered only a lasting approval/s);
  assert.ok(box.exists("ran"));
  const lost = await pi.tool("delegate", { harness: "devin", task: "Go on", sessionId: "no-such-session" });
  assert.deepEqual([lost.isError, lost.details.resumed, lost.text.includes("resumed")], [true, false, false]);
});

test("a subagent gets the skills and prompts of pi's command line, and stops at its timeout", async (t) => {
  const box = await Sandbox.create(t, { settings: { subagents: { timeoutMs: 10_000 } } });
  box.write("../skill/SKILL.md", "---\nname: deploy\ndescription: FLAGGED-SKILL\n---\nDeploy.\n");
  scriptChildren(box, { Job: [never] });
  box.write("../package/package.json", { name: "package", pi: { skills: ["skills"] } });
  box.write("../package/skills/pack/SKILL.md", "---\nname: pack\ndescription: PACKAGED-SKILL\n---\nPack.\n");
  const pi = await Pi.start(box, [
    "--skill",
    "../skill",
    "-e",
    "../package",
    "--append-system-prompt",
    "FLAGGED-PROMPT",
  ]);
  await pi.tool("subagent", { task: "Job" });
  assert.match((await results(pi, 1))[0].text, /Timed out after 10s.*subagents\.timeoutMs.*\nFailure: no answer/);
  for (const marker of ["FLAGGED-SKILL", "PACKAGED-SKILL", "FLAGGED-PROMPT"])
    assert.ok(box.model.from("Job")[0].text.includes(marker));
});

test("a review sees edits inside a submodule, finds the base branch, and says which diff it took", async (t) => {
  const box = await Sandbox.create(t, { emptyProject: true });
  box.sh(`git init -q ../lib; echo old > ../lib/code; git -C ../lib add .; git -C ../lib commit -qm Begin
    git init -qb trunk; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm Begin
    git checkout -qb work; echo OLDER-COMMIT > file; git add .; git commit -qm Work; echo IN-SUBMODULE > lib/code`);
  const pi = await Pi.start(box);
  const review = async (task = "") => [
    (await pi.tool("delegate", { harness: "claude", mode: "review", task })).text,
    box.model.from("claude").at(-1).text,
  ];
  const [dirty, sent] = await review();
  assert.match(dirty, /It was given the uncommitted changes .*: 1 file/);
  assert.match(sent, /\+\+\+ b\/lib\/code\n.*\n-old\n\+IN-SUBMODULE/);
  box.sh("git -C lib checkout -q .");
  assert.match((await review())[0], /It was given the changes since the merge base with trunk: 1 file/);
  box.sh("git rev-parse HEAD > .git/shallow");
  assert.match((await review("Look at the parser"))[0], /^\[delegate a3 done.*The run got no diff: .*--unshallow/s);
});

test("a pull request that is too large for GitHub's API says how to review it with git", async (t) => {
  const box = await Sandbox.create(t);
  box.fake("gh", "#!/bin/sh\necho 'could not find pull request diff: HTTP 406: too_large' >&2; exit 1");
  assert.match((await ask(await Pi.start(box), "claude", { pr: "7" })).text, /`gh pr checkout 7`, then give diff:/);
});
