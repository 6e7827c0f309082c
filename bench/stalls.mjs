// The longest time for which pi's event loop does not turn, in the terminal UI, while pi-deputy does heavy work.
import assert from "node:assert/strict";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { claudeSays } from "../__test__/support/harnesses.mjs";
import { call, printMode } from "../__test__/support/pi.mjs";
import { Sandbox, until } from "../__test__/support/sandbox.mjs";
import { scriptChildren } from "../__test__/support/subagents.mjs";
import { Terminal } from "../__test__/support/terminal.mjs";
import { ROOT } from "../scripts/toolchain.mjs";
import { judge, spread } from "./figures.mjs";

const ROUNDS = 3;
const { init, text, result } = claudeSays;

/** `/stall` adds the longest stall since its last use to a file. */
const PROBE = `import { appendFileSync } from "node:fs";
import { monitorEventLoopDelay } from "node:perf_hooks";
export default (pi) => {
  const delay = monitorEventLoopDelay({ resolution: 2 });
  delay.enable();
  pi.registerCommand("stall", { handler() {
    appendFileSync(process.env.HOME + "/stalls", delay.max / 1e6 + "\\n");
    delay.reset();
  } });
};`;

const fakeClaude = (box, work) =>
  box.fake("claude", `#!/bin/sh\necho '${init}'\n${work}\necho '${text("Finished")}'; echo '${result}'\n`);
const endedRuns = (box) =>
  box.exists("~/.pi/agent/delegate/spend.jsonl")
    ? box.read("~/.pi/agent/delegate/spend.jsonl").split("\n").length - 1
    : 0;

function largeProject(box) {
  for (let index = 0; index < 20_000; index++) box.write(`src/${index % 100}/${index}.txt`, `${index}\n`.repeat(100));
  box.sh("git init -q; git config gc.auto 0; git add .; git commit -qm all");
  fakeClaude(box, "for file in src/[0-9]/*; do echo $$ >> $file; done");
}

const contest = ({ run }) => run("/delegate claude:a,claude:b,claude:c implement the change", 3);

/** pi compiles each file of the shim on its first use after an install or a change, and keeps the result. */
async function compileShim(box) {
  const loads = fs.globSync(`${ROOT}/extension/**/*.ts`).map((file) => `require(${JSON.stringify(file)});`);
  const loader = box.write("~/compile.ts", `${loads.join("\n")}\nexport default () => {};`);
  assert.equal((await printMode(box, "-e", loader, "-p", "/delegate help")).code, 0);
}

/** Each has what it prepares, and what is timed. `run` types a command and waits until `count` more runs have ended. */
const WORK = {
  "A contest of three, each changing 2,000 of 20,000 files": {
    prepare: largeProject,
    work: contest,
  },
  "The same as the first use after an install": {
    prepare(box) {
      largeProject(box);
      fs.unlinkSync(box.path("../tmp/jiti"));
    },
    work: contest,
  },
  "A diff, an apply and an undo of 2,000 files": {
    prepare: largeProject,
    before: ({ run }) => run("/claude implement the change --worktree", 1),
    async work({ box, terminal, round }) {
      const isApplied = () => box.read("src/9/9.txt") !== "9\n".repeat(100);
      await terminal.enter(`/delegate diff a${round + 1}`);
      await terminal.sees("@@");
      terminal.press("Escape");
      await terminal.loses("@@");
      await terminal.enter(`/delegate apply a${round + 1}`);
      await terminal.sees(`Applied a${round + 1}`);
      assert.ok(isApplied());
      await terminal.enter("/delegate undo");
      await terminal.sees(`Undid a${round + 1}`);
    },
  },
  "200 MB from a harness": {
    prepare: (box) => fakeClaude(box, `yes '${text("a flood of words ".repeat(10))}' | head -n 750000`),
    work: ({ run }) => run("/claude ask for a flood", 1),
  },
  "200 MB from a subagent's command": {
    async work({ box, run, round }) {
      scriptChildren(box, {
        [`Flood ${round}`]: [call("bash", { command: "yes a flood of words | head -c 200000000" })],
      });
      box.model.script("pi", call("subagent", { task: `Flood ${round}` }));
      await run("Go on.", 1);
    },
  },
  "history, status, prune and a run, with 20,000 past runs": {
    async prepare(box) {
      fakeClaude(box, "");
      const { file } = JSON.parse((await printMode(box, "-p", "/claude ask once --json")).stdout);
      const record = JSON.parse(box.read(file.replace(".md", ".json")));
      for (let index = 0; index < 20_000; index++) {
        const transcript = file.replace(".md", `-${index}.md`);
        fs.copyFileSync(file, transcript);
        box.write(transcript.replace(".md", ".json"), { ...record, transcript });
      }
    },
    async work({ terminal, run, round }) {
      await terminal.enter("/delegate history --limit=1000");
      await terminal.sees("esc close");
      terminal.press("Escape");
      await terminal.loses("esc close");
      await terminal.enter(`/delegate prune ${round + 2}h`);
      await terminal.sees(`older than ${round + 2} hours`);
      await terminal.enter("/delegate status claude");
      await until("the status", () => terminal.screen.split(" hours").at(-1).includes("Disk in use"));
      await run("/claude ask once more", 1);
    },
  },
};

for (const [name, { prepare, before, work }] of Object.entries(WORK)) {
  const settings = { maxTranscripts: 100_000 };
  const box = await Sandbox.create(undefined, { emptyHome: true, emptyProject: true, harnesses: [], settings });
  try {
    box.write("~/.pi/agent/extensions/stall.js", PROBE);
    box.write("~/stalls", "");
    await compileShim(box);
    await prepare?.(box);
    const terminal = await Terminal.start(box, { rows: 50 });
    // A list of completions that is still open would take the Enter.
    terminal.enter = async (command) => {
      terminal.write(command);
      await sleep(500);
      terminal.press("Enter");
    };
    // pi loads its model client with the first request of a process, which is no stall on our account.
    box.model.script("pi", { text: "Good morning." });
    await terminal.enter("Hello.");
    await terminal.sees("Good morning.");
    const run = async (command, count) => {
      const expected = endedRuns(box) + count;
      await terminal.enter(command);
      await until(
        () => `${command}: ${terminal.screen}`,
        () => endedRuns(box) >= expected,
        180_000,
      );
      await terminal.loses("⏱");
    };
    const stalls = () => box.read("~/stalls").split("\n").slice(0, -1).map(Number);
    const longestStall = async () => {
      const known = stalls().length;
      await terminal.enter("/stall");
      return until(
        () => `the probe: ${terminal.screen}`,
        () => stalls()[known],
      );
    };
    const longest = [];
    for (let round = 0; round < ROUNDS; round++) {
      await before?.({ run });
      await longestStall();
      await work({ box, terminal, run, round });
      longest.push(await longestStall());
    }
    judge(`${name}, the longest of ${spread(longest)} ms`, [Math.max(...longest)], { atMost: 50 });
  } finally {
    await box.close();
  }
}
