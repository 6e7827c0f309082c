// Time and memory at the usual size and at ten times that. `docs/performance.md` has the method.
import assert from "node:assert/strict";
import fs from "node:fs";
import { claudeSays } from "../__test__/support/harnesses.mjs";
import { Pi } from "../__test__/support/pi.mjs";
import { Sandbox } from "../__test__/support/sandbox.mjs";
import { results, spawn } from "../__test__/support/subagents.mjs";
import { judge } from "./figures.mjs";

const { init, text, result } = claudeSays;

/** Each prepares `times` its usual size, and returns the work to time. */
const WORK = {
  "50 tasks": (_box, pi, times) => async () => {
    await pi.turn(spawn(...Array(50 * times).fill("Say ok")));
    await results(pi, 50 * times);
  },
  async "1,000 past runs"(box, pi, times) {
    const { file } = (await pi.tool("delegate", { task: "x" })).details;
    for (let index = 0; index < 1000 * times; index++) {
      const copy = file.replace(".md", `-${index}.md`);
      fs.copyFileSync(file, copy);
      box.write(copy.replace(".md", ".json"), {
        ...JSON.parse(box.read(file.replace(".md", ".json"))),
        transcript: copy,
      });
    }
    return async () => {
      for (const command of ["history", "status pi", "ask and prune"]) await pi.type(`/delegate ${command}`);
    };
  },
  "a 0.5 MB diff"(box, pi, times) {
    box.sh("git init -q");
    for (let index = 0; index < 50 * times; index++) box.write(`${index}.txt`, "a line of text here\n".repeat(500));
    return async () =>
      assert.equal((await pi.tool("delegate", { mode: "review", scope: "diff", task: "x" })).isError, false);
  },
};

async function measure(prepare, times) {
  const box = await Sandbox.create(undefined, { emptyHome: true, emptyProject: true });
  box.fake("claude", `#!/bin/sh\nhead -n 1 >/dev/null; echo '${init}'; echo '${text("ok")}'; echo '${result}'`);
  const pi = await Pi.start(box);
  const work = await prepare(box, pi, times);
  const began = performance.now();
  await work();
  const ms = performance.now() - began;
  const peakMiB = fs.readFileSync(`/proc/${pi.process.pid}/status`, "utf8").match(/VmHWM:\s*(\d+)/)[1] / 1024;
  await box.close();
  return { ms, peakMiB };
}

for (const [name, prepare] of Object.entries(WORK)) {
  const [usual, large] = [await measure(prepare, 1), await measure(prepare, 10)];
  console.log(
    `${name}: ${Math.round(usual.ms)} ms, ${Math.round(usual.peakMiB)} MiB; ten times that: ${Math.round(large.ms)} ms, ${Math.round(large.peakMiB)} MiB`,
  );
  judge("Time, times the usual", [large.ms / usual.ms], { atMost: 10 });
  judge("Peak memory, times the usual", [large.peakMiB / usual.peakMiB], { atMost: 10 });
}
