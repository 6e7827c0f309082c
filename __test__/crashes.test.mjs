// A kill at each step of apply, undo and discard. The steps are the process's own system calls, so none is left out.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { Engine } from "../index.cjs";
import { ROOT } from "../scripts/toolchain.mjs";
import { Pi } from "./support/pi.mjs";
import { preload } from "./support/preload.mjs";
import { Sandbox, until } from "./support/sandbox.mjs";
import { test } from "./support/test.mjs";
import { contextOf, filesIn, worktreeWith } from "./support/worktrees.mjs";

const USERS_WORK =
  "git init -q; mkdir old; seq 9 > lines; echo one > old/only-copy; echo two > becomes-folder; git add lines";
const RUNS_WORK =
  "seq 9 | sed s/2/two/ > lines; chmod +x lines; rm -r old becomes-folder; mkdir becomes-folder; ln -s ../lines becomes-folder/link";
const COMMAND = `const [agentDir, context, text] = JSON.parse(process.argv[1]);
  new (require(${JSON.stringify(ROOT)}).Engine)(agentDir).command(context, text).then(({ isError }) => process.exit(Number(isError)))`;

/** Types `text` again and again, with a kill one step later each time. `check` gets what the next start finds. */
async function atEachStep(box, text, check) {
  const killer = preload(box, "kill-at");
  const [state, saved] = [[box.cwd, join(box.agentDir, "delegate")], join(box.dir, "saved")];
  box.sh(`mkdir ${saved}; cp -a ${state.join(" ")} ${saved}`);
  const engine = new Engine(box.agentDir);
  for (let step = 1; ; step++) {
    box.sh(`cd ..; rm -rf ${state.join(" ")}; cp -a saved/project .; cp -a saved/delegate ${box.agentDir}`);
    const args = ["-e", COMMAND, JSON.stringify([box.agentDir, contextOf(box), text])];
    const { signal, status } = spawnSync(process.execPath, args, { env: { LD_PRELOAD: killer, KILL_AT: step } });
    // The git of a killed process is given a moment to end.
    await until("its processes to end", () => !box.processes().length);
    const { text: news, details } = await engine.command(contextOf(box), "worktrees");
    const copies = details.worktrees.map(({ folder }) => filesIn(join(folder, "tree/project")));
    await check({ step, news, copies, files: filesIn(box.cwd), type: (text) => engine.command(contextOf(box), text) });
    if (signal === "SIGKILL") continue;
    assert.equal(status, 0);
    return step;
  }
}

async function withWork(t) {
  const box = await Sandbox.create(t, { emptyProject: true });
  box.sh(USERS_WORK);
  const [before, name] = [filesIn(box.cwd), await worktreeWith(box, RUNS_WORK)];
  const [tree] = fs.globSync(`${box.agentDir}/delegate/worktrees/*/${name}/tree/project`);
  return { box, name, before, after: filesIn(tree) };
}

for (const command of ["apply", "undo"]) {
  test(`a kill at any step of ${command} leaves all of it or none, and both versions`, async (t) => {
    const { box, name, before, after } = await withWork(t);
    if (command === "undo") await new Engine(box.agentDir).command(contextOf(box), `apply ${name}`);
    const seen = new Set();
    await atEachStep(box, `${command} ${name}`, async ({ step, news, copies, files, type }) => {
      const isApplied = isDeepStrictEqual(files, after);
      seen.add(`${isApplied ? "applied" : "not applied"}${news.startsWith("pi ended") ? ", settled" : ""}`);
      if (!isApplied) return assert.deepEqual([step, files, copies], [step, before, [after]]);
      assert.deepEqual([step, copies, (await type("undo")).isError, filesIn(box.cwd)], [step, [], false, before]);
    });
    const expected = [
      "applied",
      ...(command === "apply" ? ["applied, settled"] : []),
      "not applied",
      "not applied, settled",
    ];
    assert.deepEqual([...seen].sort(), expected);
  });
}

test("a kill at any step of discard leaves the worktree whole or gone, and the project alone", async (t) => {
  const { box, name, before, after } = await withWork(t);
  const counts = new Set();
  await atEachStep(box, `discard ${name}`, ({ step, copies, files }) => {
    const folders = fs.globSync(`${box.agentDir}/delegate/worktrees/*/*/tree`);
    assert.deepEqual([step, files, copies], [step, before, folders.map(() => after)]);
    counts.add(copies.length);
  });
  assert.deepEqual([...counts], [1, 0]);
});

for (const signal of ["SIGKILL", "SIGHUP"]) {
  test(`after ${signal} in the middle of a large apply, pi's next start has all files or none`, async (t) => {
    const box = await Sandbox.create(t);
    for (let index = 1000; index < 2000; index++) box.write(`many/${index}`, "uncommitted\n");
    const name = await worktreeWith(box, "for file in many/*; do echo run >> $file; done");
    const [RENAMED_TO, SIGNAL] = [box.path("many/1010"), constants.signals[signal]];
    Object.assign(box.env, { LD_PRELOAD: preload(box, "signal-at-rename"), RENAMED_TO, SIGNAL });
    const pi = await Pi.start(box);
    delete box.env.LD_PRELOAD;
    pi.post("prompt", { message: `/delegate apply ${name}` });
    await pi.exited;
    const versions = () => [...new Set(Object.values(filesIn(box.path("many"))))];
    assert.equal(versions().length, signal === "SIGKILL" ? 2 : 1);

    const { notices } = await Pi.start(box);
    if (signal === "SIGHUP") return assert.deepEqual(versions(), ["100644 uncommitted\nrun\n"]);
    assert.match(notices[0], new RegExp(`pi ended while it applied ${name}.*Your files are back as they were`));
    assert.deepEqual([versions(), fs.readdirSync(box.path("many")).length], [["100644 uncommitted\n"], 1000]);
  });
}
