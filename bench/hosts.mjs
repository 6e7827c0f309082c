// What a run on an ssh host costs beside a local copy, and what many of them cost pi. `docs/performance.md` has the method.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { claudeSays } from "../__test__/support/harnesses.mjs";
import { configure, farMachine, sshHost } from "../__test__/support/hosts.mjs";
import { Sandbox, until } from "../__test__/support/sandbox.mjs";
import { Terminal } from "../__test__/support/terminal.mjs";
import { contextOf } from "../__test__/support/worktrees.mjs";
import { Engine } from "../index.cjs";
import { judge, spread } from "./figures.mjs";

const [ROUNDS, LIVE_RUNS, WATCHED_MS] = [7, 200, 20_000];
const { init, text, result } = claudeSays;

async function onMachines(script, measure) {
  const near = await Sandbox.create(undefined, { emptyHome: true, emptyProject: true });
  const far = await farMachine(undefined, { emptyHome: true });
  for (const box of [near, far])
    box.fake("claude", `#!/bin/bash\n[ "$1" = --version ] && exit\necho '${init}'\n${script(far)}\n`);
  const wire = await sshHost(undefined, near, far);
  try {
    await measure(near, far, wire);
  } finally {
    wire.close();
    await Promise.all([near.close(), far.close()]);
  }
}

await onMachines(
  () => `echo more >> src/0/0/0.txt; echo '${text("Done")}'; echo '${result}'`,
  async (near, _, wire) => {
    for (let index = 0; index < 50_000; index++)
      near.write(`src/${index % 50}/${index % 1000}/${index}.txt`, `${randomBytes(20).toString("hex")}\n`.repeat(50));
    near.sh("git init -q; git config gc.auto 0; git add .; git commit -qm all; git gc -q; sleep 1; git status");
    const [engine, seconds, kilobytes] = [new Engine(near.agentDir), { here: [], box: [] }, []];
    async function run(host) {
      near.sh("echo mine >> src/1/1/1.txt");
      const [start, sent] = [performance.now(), wire.sentBytes];
      const { text } = await engine.delegate(contextOf(near), { task: "x", worktree: true, host });
      seconds[host ?? "here"].push((performance.now() - start) / 1000);
      if (host) kilobytes.push((wire.sentBytes - sent) / 1000);
      assert.match(text, /done.*1 file \+1 -0/s);
      await engine.command(contextOf(near), `discard ${text.match(/discard (w\w{8})/)[1]}`);
    }
    await run("box");
    console.log(`The first run: ${spread(seconds.box.splice(0))} s, ${spread(kilobytes.splice(0))} kB`);
    for (let round = 0; round < ROUNDS; round++)
      for (const host of round % 2 ? ["box", undefined] : [undefined, "box"]) await run(host);
    console.log(`In a local copy ${spread(seconds.here)} s, on the host ${spread(seconds.box)} s`);
    judge("Sent to a warm host, kB", kilobytes, { atMost: 1000 });
    judge(
      "Seconds more than in a local copy",
      seconds.box.map((time, round) => time - seconds.here[round]),
      { atMost: 1 },
    );
  },
);

await onMachines(
  (far) =>
    `touch ${far.home}/live.$RANDOM$RANDOM; exec 3<> <(:); while :; do echo '${text("Working. ")}'; read -t 1 -u 3; done`,
  async (near, far) => {
    near.sh("git init -q; touch a; git add a; git commit -qm a");
    configure(near, { hosts: { box: { ssh: "box", maxConcurrent: 0, startTimeoutMs: 300_000 } } });
    const terminal = await Terminal.start(near);
    const input = { harness: "claude", mode: "ask", task: "Look", host: "box", background: true };
    near.model.script("pi", { calls: Array(LIVE_RUNS).fill({ name: "delegate", input }) });
    await terminal.enter("Go on.");
    const live = () => fs.globSync(`${far.home}/live.*`).length;
    await until(
      () => `all runs to be live, not ${live()}:\n${terminal.screen}`,
      () => sleep(500).then(() => live() === LIVE_RUNS),
      300_000,
    );
    await until("the calls to return", () => near.model.from("pi").length > 1);
    await sleep(3000);
    const { pid } = near.processes().find(({ command }) => command === "pi");
    const busyMs = () => Number(fs.readFileSync(`/proc/${pid}/task/${pid}/schedstat`, "utf8").split(" ")[0]) / 1e6;
    const before = busyMs();
    await sleep(WATCHED_MS);
    judge(
      `pi's JavaScript thread with ${LIVE_RUNS} live runs, % of a core`,
      [(100 * (busyMs() - before)) / WATCHED_MS],
      { atMost: 5 },
    );
    assert.equal(far.processes().filter(({ command }) => command.endsWith("pi-deputy worker")).length, LIVE_RUNS);
  },
);
