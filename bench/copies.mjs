// Making and removing a private copy, beside `git worktree add` and `remove`. `docs/performance.md` has the method.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { claudeSays } from "../__test__/support/harnesses.mjs";
import { Sandbox } from "../__test__/support/sandbox.mjs";
import { systemTool } from "../__test__/support/test.mjs";
import { contextOf } from "../__test__/support/worktrees.mjs";
import { Engine } from "../index.cjs";
import { judge, spread } from "./figures.mjs";

const ROUNDS = 7;

const PROJECTS = {
  "50,000 files"(box) {
    for (let index = 0; index < 50_000; index++)
      box.write(`src/${index % 50}/${index % 1000}/${index}.txt`, `${randomBytes(20).toString("hex")}\n`.repeat(50));
  },
  "500 MB in git-lfs"(box) {
    fs.symlinkSync(systemTool("git-lfs"), join(box.bin, "git-lfs"));
    box.sh("git lfs install; git lfs track '*.bin'");
    for (let index = 0; index < 100; index++) fs.writeFileSync(box.path(`${index}.bin`), randomBytes(5_000_000));
  },
};

async function seconds(work) {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

for (const [name, fill] of Object.entries(PROJECTS)) {
  const box = await Sandbox.create(undefined, { emptyHome: true, emptyProject: true });
  try {
    box.sh("git init -q; git config gc.auto 0");
    fill(box);
    box.sh("git add .; git commit -qm all; git gc -q; sleep 1; git status");
    const { init, text, result } = claudeSays;
    box.fake("claude", `#!/bin/sh\n${[init, text("Done"), result].map((line) => `echo '${line}'`).join("\n")}\n`);
    const engine = new Engine(box.agentDir);
    // A whole run that changes nothing: it also looks for changes in the copy and in the project.
    const ours = async () =>
      assert.match((await engine.delegate(contextOf(box), { task: "x", worktree: true })).text, /worktree was removed/);
    const gits = () => box.sh("git worktree add -q --detach ../linked; git worktree remove ../linked");
    const times = { ours: [], gits: [] };
    for (let round = 0; round < ROUNDS; round++) {
      for (const [who, work] of Object.entries(round % 2 ? { ours, gits } : { gits, ours }))
        times[who].push(await seconds(work));
    }
    console.log(`${name}: ours ${spread(times.ours)} s, git's ${spread(times.gits)} s`);
    judge(
      `${name}, times git's`,
      times.ours.map((time, round) => time / times.gits[round]),
      { atMost: 1.1 },
    );
  } finally {
    await box.close();
  }
}
