// Drives the engine from plain Node, without pi: `node examples/compare.mjs claude,codex "Why is the build slow?"`
import { homedir } from "node:os";
import { join } from "node:path";
import { Engine } from "../index.cjs";

const [harness, task] = process.argv.slice(2);
const engine = new Engine(join(homedir(), ".pi/agent"), (news) => {
  if (news.type === "notice") console.error(news.text);
  else for (const run of news.runs) console.error(`${run.id} ${run.label}: ${run.activity}`);
});
process.once("SIGINT", () => engine.cancel("compare"));

const context = { id: "compare", cwd: process.cwd(), env: { ...process.env } };
const report = await engine.delegate(context, { harness, mode: "ask", task: task ?? "" });
console.log(report.text);
process.exitCode = report.details.ok ? 0 : 1;
