// Drives the engine from plain Node, without pi: `node examples/compare.mjs claude,codex "Why is the build slow?"`
import { homedir } from "node:os";
import { join } from "node:path";
import { Engine } from "../index.cjs";

const [harness, task] = process.argv.slice(2);
const engine = new Engine(join(homedir(), ".pi/agent"), (signal) => {
  if (signal.type === "changed")
    for (const run of signal.runs) console.error(`${run.id} ${run.label}: ${run.activity}`);
});
process.once("SIGINT", () => engine.cancel("compare"));

const caller = { id: "compare", cwd: process.cwd(), env: { ...process.env } };
const report = await engine.delegate(caller, { harness, mode: "ask", task: task ?? "" });
console.log(report.text);
process.exitCode = report.details.ok ? 0 : 1;
