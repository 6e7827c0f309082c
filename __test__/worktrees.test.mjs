// Private copies through the real pi: apply, undo, update, and what a run in one cannot reach.
import assert from "node:assert/strict";
import fs from "node:fs";
import { HARNESSES } from "./support/harnesses.mjs";
import { never } from "./support/model-server.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { results, scriptChildren } from "./support/subagents.mjs";
import { Controller, lastMessage, stateOf, teamBox } from "./support/team.mjs";
import { systemTool, test } from "./support/test.mjs";
import { filesIn, worktreeWith } from "./support/worktrees.mjs";

const bash = (command) => call("bash", { command });
const gitState = (box) => box.sh("git for-each-ref; git config --local --list; git status --short; git worktree list");

async function inCopy(box, ...steps) {
  scriptChildren(box, { Work: steps });
  const pi = await Pi.start(box);
  await pi.tool("subagent", { task: "Work", worktree: true });
  return { pi, text: (await results(pi, 1))[0].text };
}

test("a run that cleans up destroys nothing for good: the loss is named, and undo works after a restart", async (t) => {
  const box = await Sandbox.create(t);
  const before = filesIn(box.cwd);
  const { pi, text } = await inCopy(box, bash("git clean -fd; git checkout ."));
  assert.match(text, /\nDeleted: wip\/untracked\nWarning: .*no commit holds, in: wip\/edited, wip\/untracked\n/);
  await pi.type("/delegate apply a1");
  assert.match(
    pi.notices.at(-1),
    /Deleted: wip\/untracked.*no commit holds, in: wip\/edited, wip\/untracked.*undo a1/s,
  );
  assert.ok(!box.exists("wip/untracked"));
  await pi.kill();
  assert.match((await printMode(box, "-p", "/delegate undo a1")).stdout, /Undid .*in the worktree w\w+ again/s);
  assert.deepEqual(filesIn(box.cwd), before);
  assert.match((await printMode(box, "-p", "/delegate undo")).stderr, /no apply to undo.*30 days/);
});

test("a run's git reaches nothing of the user's, also from a git hook, and a commit that it leaves behind is kept", async (t) => {
  const box = await Sandbox.create(t);
  const before = gitState(box);
  const { env } = box;
  box.env = { ...env, GIT_DIR: box.path(".git") };
  const { pi, text } = await inCopy(
    box,
    bash("git stash; git stash pop --index; git stash pop; git tag mine; git config user.name other"),
    bash("git checkout -qb idea; echo x > idea; git add idea; git commit -qm 'An idea' idea; git checkout -q main"),
  );
  box.env = env;
  assert.match(text, /\nOnly in the worktree's git, and not in its files: \w+ An idea\n.*Worktree: not applied/s);
  await pi.type("/delegate discard a1");
  assert.equal(gitState(box), before);
});

test("the file tools of a run in a copy cannot write to the project, and what its shell does there is named", async (t) => {
  const box = await Sandbox.create(t, { pi: { defaultTools: ["+codemode"] } });
  box.sh("ln -s $PWD/wip absolute-link");
  box.write(
    "~/.pi/agent/extensions/own-tools.ts",
    `import { createWriteTool } from "@earendil-works/pi-coding-agent";
    const inProcessFolder = createWriteTool(process.cwd());
    export default (pi) => pi.registerTool({ ...inProcessFolder, execute: (id, input) => inProcessFolder.execute(id, input) });`,
  );
  const edited = box.path("wip/edited");
  const { text } = await inCopy(
    box,
    ...[edited, "absolute-link/edited", "~/../project/new"].map((path) => call("write", { path, content: "x" })),
    call("edit", { path: edited, edits: [{ oldText: "20", newText: "x" }] }),
    call("codemode", { code: `await tools.write({ path: "${edited}", content: "x" })` }),
    call("write", { path: "relative", content: "x\n" }),
    bash(`touch ${box.path("by-shell")}`),
  );
  assert.equal(text.match(/^Denied: /gm).length, 5);
  assert.match(text, /Changes: 1 file \+1 -0: relative\n.*the project itself changed.*: by-shell\n/s);
  assert.deepEqual([box.exists("new"), box.exists("relative")], [false, false]);
});

test("update leaves a conflict in the copy, and the continued run is told to resolve it", async (t) => {
  const box = await Sandbox.create(t);
  box.write("greeting", "hello\n");
  const resolving = [bash("cat greeting; echo 'hello both' > greeting"), { text: "Resolved" }];
  const { pi } = await inCopy(box, bash("echo 'hello run' > greeting"), { text: "Changed" }, ...resolving);
  box.write("greeting", "hello user\n");
  await pi.type("/delegate apply a1");
  assert.match(pi.notices.at(-1), /Nothing was changed.*conflicts with your version of greeting.*delegate update a1/s);
  await pi.type("/delegate update a1");
  assert.match(pi.notices.at(-1), /It has conflicts in: greeting/);
  await pi.type("/delegate apply a1");
  assert.match(pi.notices.at(-1), /still has unresolved conflicts in greeting/);

  await pi.tool("subagent_message", { id: "a1", message: "Go ahead" });
  await results(pi, 2);
  assert.match(
    box.model.from("Work").at(-1).text,
    /Go ahead.*- greeting has conflict markers.*hello run\n=======\nhello user/s,
  );
  await pi.type("/delegate apply a1");
  assert.equal(box.read("greeting"), "hello both\n");
});

test("a run's id resumes it in its copy, with its check", async (t) => {
  const box = await Sandbox.create(t);
  box.model.script("codex", HARNESSES.codex.write("first"), { text: "Done" }, HARNESSES.codex.write("second"));
  const pi = await Pi.start(box);
  await pi.type('/codex implement it --worktree --verify="test -e nothing"');
  await pi.type("/delegate --resume=a1 go on");
  assert.match((await pi.messages())[1].text, /Verify: failed.*test -e nothing\nChanges: 2 files/);
});

test("of two tasks that change one line, the second goes back to its coder, and then completes", async (t) => {
  const box = await teamBox(t, { coder: undefined, reviewer: "harness: codex" }, { byTask: true });
  box.write("greeting", "hello\n");
  const controller = await Controller.start(box);
  const ids = [];
  for (const name of ["A", "B"]) {
    const intoProject = call("write", { path: box.path("greeting"), content: "x" });
    box.model.script(`coder ${name}`, intoProject, bash(`echo hello ${name} > greeting`), { text: "Done" });
    ids.push(await controller.create(name, { worktree: true }));
    assert.match((await controller.run(ids.at(-1), "coder")).text, /Denied: write/);
  }
  await controller.run(ids[1], "reviewer");
  await controller.do("complete", { id: ids[0] });

  box.model.script("coder B", bash("grep -q '<<<<<<<' greeting && echo hello A B > greeting"), { text: "Merged" });
  const { completed, conflicts, started } = await controller.do("complete", { id: ids[1] });
  assert.deepEqual([completed, conflicts, started[0].agent], [false, ["greeting"], "coder"]);
  await controller.event(4);
  assert.match(lastMessage(box.model.from("coder B")[3]), /- greeting has conflict markers/);
  assert.deepEqual([box.read("greeting"), stateOf(box, ids[1]).status], ["hello A\n", "review"]);
  assert.equal((await controller.do("complete", { id: ids[1] })).completed, true);
  assert.equal(box.read("greeting"), "hello A B\n");
});

test("a run copies the project only once it leaves the queue, and says what it waits for", async (t) => {
  const box = await Sandbox.create(t, { settings: { maxConcurrent: 1 } });
  box.model.script("claude", never);
  // Holds the copy until its step has been shown.
  const isHeld = `[ ! -e ${box.dir}/go ] && ls -d ${box.agentDir}/delegate/worktrees/*/*/ >/dev/null 2>&1`;
  box.fake("git", `#!/bin/sh\nwhile ${isHeld}; do sleep 0.05; done\nexec ${systemTool("git")} "$@"\n`);
  const pi = await Pi.start(box);
  const isCopying = ({ widgetLines }) => widgetLines?.some((line) => line.includes("copying the project"));
  await Promise.all([
    pi.tool("delegate", { harness: "claude,codex", task: "Edit", background: true }),
    pi.until("the copy's step", () => pi.events.some(isCopying)).then(() => box.write("../go", "")),
  ]);
  await pi.until("the first run", () => box.model.from("claude").length);
  assert.match(
    (await pi.tool("subagent_list", {})).text,
    /a2 queued.*waits for this pi's runs; delegate.maxConcurrent allows 1/,
  );
  assert.equal(fs.globSync(`${box.agentDir}/delegate/worktrees/*/*`).length, 1);
});

test("Codex in a copy keeps a trusted project's configuration, and writes nothing into its own", async (t) => {
  const box = await Sandbox.create(t);
  box.write(".codex/config.toml", 'developer_instructions = "PROJECT-SETTING"\n');
  box.configureCodex("", `[projects."${box.cwd}"]\ntrust_level = "trusted"\n`);
  const before = box.read("~/.codex/config.toml");
  box.model.script("codex", HARNESSES.codex.write("made"));
  const pi = await Pi.start(box, ["--approve"]);
  assert.match(
    (await pi.tool("delegate", { harness: "codex", task: "Edit", worktree: true })).text,
    /1 file \+1 -0: made/,
  );
  assert.match(box.model.from("codex")[0].text, /PROJECT-SETTING/);
  assert.equal(box.read("~/.codex/config.toml"), before);
});

/** Turns a worktree into one of format 1, with the git commands by which that was made. */
const AS_FORMAT_1 = (folder) => `project=$PWD; cd ${folder}; mv tree/project work; rm -rf work/.git snapshots
  git -C $project worktree add -q --no-checkout --detach $PWD/tree/project HEAD; git -C tree/project read-tree HEAD
  export GIT_DIR=$PWD/snapshots GIT_WORK_TREE=$project; git init -q --template=; mkdir snapshots/info
  echo $project/.git/objects > snapshots/objects/info/alternates
  echo '* -text -filter -ident -working-tree-encoding !diff' > snapshots/info/attributes
  git add --all --force; cp -a work/. tree/project; rm -rf work
  printf '{"version":1,"root":"%s","base":"%s","purpose":"a1 claude general: Edit","created":"2026-01-01T00:00:00Z"}' \\
    $project $(git write-tree) > worktree.json`;

test("worktrees of format 1 list, apply, update and discard, also after the project was renamed", async (t) => {
  const box = await Sandbox.create(t);
  const names = [];
  for (const file of ["applied", "updated", "discarded"]) {
    names.push(await worktreeWith(box, `echo run > ${file}`));
    box.sh(AS_FORMAT_1(fs.globSync(`${box.agentDir}/delegate/worktrees/*/${names.at(-1)}`)[0]));
  }
  fs.renameSync(box.cwd, `${box.cwd}-renamed`);
  box.cwd += "-renamed";
  const pi = await Pi.start(box);
  await pi.type("/delegate worktrees");
  assert.equal(pi.notices.at(-1).match(/\| 1 file \+1 -0 \| a1 claude general: Edit \|/g).length, 3);
  for (const command of [`apply ${names[0]}`, `update ${names[1]}`, `discard ${names[2]}`])
    await pi.type(`/delegate ${command}`);
  assert.equal(box.sh("git worktree list").trim().split("\n").length, 1);
  await pi.type(`/delegate apply ${names[1]}`);
  assert.equal(box.sh("git status --short -- '*ed' ':!wip'"), "?? applied\n?? updated\n");
  assert.deepEqual(fs.globSync(`${box.agentDir}/delegate/worktrees/*/*`), []);
});

test("a list that names one harness twice still works in a copy", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  box.model.script("claude", HARNESSES.claude.write("made"));
  const { details } = await pi.tool("delegate", { harness: "claude,claude", task: "Make it" });
  assert.deepEqual([details.runs.map(({ changes }) => changes.files), box.exists("made")], [[["made"]], false]);
});

test("apply says that a check had failed, and that an id is another session's", async (t) => {
  const box = await Sandbox.create(t, { settings: { editShell: "allow" } });
  const pi = await Pi.start(box);
  for (const file of ["one", "two"]) {
    box.model.script("pi harness", call("bash", { command: `touch ${file}` }), { text: "Done." });
    await pi.type(`/delegate pi implement the file ${file} --worktree --verify=false`);
    await pi.until("the result", async () => (await pi.messages()).some(({ text }) => text.includes(`file ${file}`)));
  }
  await pi.type("/delegate apply a1");
  assert.match(pi.notices.at(-1), /^Applied a1.*Warning: Its last check had failed/s);
  await pi.send("new_session");
  await pi.type("/delegate apply a2");
  assert.match(pi.notices.at(-1), /^Applied a2.*a2 is a run of another session: .*the file two.*had failed/s);
});
