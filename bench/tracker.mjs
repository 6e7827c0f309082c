// Controller mode's `status` and widget refresh, with a small archive and a large one.
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { PiEngine } from "../npm/addon.cjs";
import { judge, median, spread } from "./figures.mjs";

const ARCHIVES = [20, 2000];
const OPEN_TASKS = 5;
const [ROUNDS, CALLS] = [9, 200];

const folder = fs.mkdtempSync(join(tmpdir(), "pi-deputy-tracker-"));
process.on("exit", () => fs.rmSync(folder, { recursive: true }));
const engine = new PiEngine(join(folder, "agent"), () => {});

async function project(archived) {
  const cwd = join(folder, `project-${archived}`);
  for (let number = 0; number < archived + OPEN_TASKS; number++) {
    const id = `20260101T000000000Z-task-${String(number).padStart(6, "0")}`;
    const runs = [
      { session: `split-${number}`, agent: "coder", revision: 0, status: "done", overview: "Done. ".repeat(100) },
    ];
    const state = { id, title: `Task ${number}`, status: number < archived ? "archived" : "review", revision: 0, runs };
    fs.mkdirSync(join(cwd, ".pi/tracker", id), { recursive: true });
    for (const [name, text] of Object.entries({
      "state.json": JSON.stringify(state, null, 2),
      "instructions.md": "Do it.\n",
      "acceptance.md": "Done.\n",
    }))
      fs.writeFileSync(join(cwd, ".pi/tracker", id, name), text);
  }
  const caller = { id: "bench", cwd, env: {} };
  const status = { name: "split_work", known: ["action"], params: { action: "status" } };
  const started = performance.now();
  await engine.command(caller, { name: "split", text: "on" }, "text");
  const openingMs = performance.now() - started;
  const steps = {
    status: async () => (await engine.callTool(caller, status)).details.result,
    "widget refresh": async () => (await engine.team(cwd)).rows,
  };
  for (const step of Object.values(steps))
    if ((await step()).length !== OPEN_TASKS) throw new Error("Tasks are missing.");
  return { archived, openingMs, steps };
}

async function microseconds(step) {
  const started = performance.now();
  for (let call = 0; call < CALLS; call++) await step();
  return (1000 * (performance.now() - started)) / CALLS;
}

const [small, large] = [await project(ARCHIVES[0]), await project(ARCHIVES[1])];
await sleep(200);
for (const { archived, openingMs } of [small, large])
  console.log(`Opening a tracker of ${archived}, once in a process: ${spread([openingMs])} ms`);
for (const name of Object.keys(small.steps)) {
  const [few, many] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    few.push(await microseconds(small.steps[name]));
    many.push(await microseconds(large.steps[name]));
  }
  console.log(`${name}: ${spread(few)} µs with ${small.archived} archived, ${spread(many)} µs with ${large.archived}`);
  judge(
    `${name}, times that with ${small.archived}`,
    many.map((time) => time / median(few)),
    { atMost: 2 },
  );
}
