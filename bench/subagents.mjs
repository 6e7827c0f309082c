// pi-deputy's subagents beside both peers, in the real pi. `docs/performance.md` has the method.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { never } from "../__test__/support/model-server.mjs";
import { call } from "../__test__/support/pi.mjs";
import { until } from "../__test__/support/sandbox.mjs";
import { Terminal } from "../__test__/support/terminal.mjs";
import { Comparison, EXTENSIONS, fillCompileCache, inSandbox, ORDINARY, rssMiB, start } from "./extensions.mjs";
import { judge, median } from "./figures.mjs";

const ROUNDS = 3;
const SPAWNS = 5;
/** V8 collects garbage once, some seconds after any work. The window holds that, and is long enough not to be all that. */
const WAITING_MS = 45_000;
const HOMES = { alone: [], "with five extensions": ORDINARY };

/** Summed over every process in the sandbox. */
const total = (box, read) =>
  box.processes().reduce((sum, { pid, command }) => (command.includes("tmux") ? sum : sum + read(pid)), 0);
const cpuMs = (pid) =>
  fs
    .globSync(`/proc/${pid}/task/*/schedstat`)
    .reduce((sum, path) => sum + fs.readFileSync(path, "utf8").split(" ")[0] / 1e6, 0);

async function latencies(box) {
  const pi = await start(box);
  const [toChild, toParent] = [[], []];
  for (let index = 0; index <= SPAWNS; index++) {
    const marker = `FINDING-${index}-`;
    const asking = box.model.from("pi").length;
    box.model.script("child", () => sleep(500, { text: marker }));
    await pi.turn(box.spawning(1));
    const woken = await pi.until("the wake-up", () => box.model.from("pi").find(({ text }) => text.includes(marker)));
    const child = box.model.from("child").at(-1);
    toChild.push(child.at - box.model.from("pi")[asking].answeredAt);
    toParent.push(woken.at - child.answeredAt);
    await sleep(400);
  }
  // The first spawn also loads code.
  return { firstSpawn: toChild[0], toChild: toChild.slice(1), toParent: toParent.slice(1) };
}

async function memory(box) {
  box.model.script("child", ...Array(10).fill(never));
  await (await start(box)).turn(box.spawning(10));
  await until("10 children", () => box.model.from("child").length === 10, 180_000);
  await sleep(2000);
  return total(box, rssMiB);
}

async function waitingCpu(box) {
  box.model.script("pi", box.spawning(3));
  box.model.script("child", ...Array(3).fill(call("bash", { command: "sleep 300" })));
  const terminal = await Terminal.start(box);
  await terminal.enter("Go on.");
  const sleepers = () => box.processes().filter(({ command }) => command === "sleep 300").length;
  await until(
    "3 waiting children",
    () => sleepers() === 3 || (/take the work/.test(terminal.screen) && terminal.press("Enter")),
    60_000,
  );
  await sleep(3000);
  const before = total(box, cpuMs);
  await sleep(WAITING_MS);
  return (100 * (total(box, cpuMs) - before)) / WAITING_MS;
}

const figures = new Comparison();
for (const [, extension] of EXTENSIONS) await inSandbox(extension, fillCompileCache, ORDINARY);
for (let round = 0; round < ROUNDS; round++) {
  for (const [home, others] of Object.entries(HOMES)) {
    for (const [name, extension] of EXTENSIONS) {
      // Its figures are many times the others', and each round of them takes minutes.
      if (name === "nico" && round > 0) continue;
      const { firstSpawn, toChild, toParent } = await inSandbox(extension, latencies, others);
      figures.add(`Call to child ${home}, ms`, name, ...toChild);
      figures.add(`Call to the first child ${home}, ms`, name, firstSpawn);
      figures.add("Child's end to parent, ms", name, ...toParent);
      figures.add(`10 children ${home}, MiB`, name, await inSandbox(extension, memory, others));
    }
  }
}
for (const [name, extension] of EXTENSIONS)
  figures.add("CPU while 3 wait, %", name, await inSandbox(extension, waitingCpu));
figures.print();

function judgeBesideTintin(row, atMost) {
  const ratios = figures.of(row).map((value) => value / median(figures.of(row, "tintin")));
  judge(`${row}, times tintin`, ratios, { atMost });
}
for (const home of Object.keys(HOMES)) {
  judgeBesideTintin(`Call to child ${home}, ms`, 0.7);
  judgeBesideTintin(`10 children ${home}, MiB`, 1);
}
judgeBesideTintin("Child's end to parent, ms", 0.15);
judge("CPU while children wait, % of a core", figures.of("CPU while 3 wait, %"), { atMost: 1 });
