// For scripts and other extensions: structured output, run events, the plain Node example; and forked subagents.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { NODE, ROOT } from "../scripts/toolchain.mjs";
import { textOf } from "./support/model-server.mjs";
import { call, Pi } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { REPLY_USD, results } from "./support/subagents.mjs";
import { test } from "./support/test.mjs";

test("a codemode script fans out and joins, and another extension hears of each run", async (t) => {
  const box = await Sandbox.create(t);
  box.write(
    "~/.pi/agent/extensions/listen.ts",
    `import fs from "node:fs";
    export default (pi) => pi.events.on("pi-deputy:run", (run) => fs.appendFileSync("${box.dir}/heard", run.label + " " + run.status + "\\n"));`,
  );
  const pi = await Pi.start(box, ["--tools", "+codemode"]);
  box.model.script("claude", { text: "left" });
  box.model.script("codex", { text: "right" });
  const code = `const runs = await Promise.all(["claude", "codex"].map((harness) => tools.delegate({ harness, mode: "ask", task: "x" })));
    return runs.map((run) => run.status + ":" + run.answer).join("+") + "/" + (await tools.subagent_list({})).runs.length;`;
  assert.match((await pi.tool("codemode", { code })).text, /done:left\+done:right\/2/);
  const heard = () => box.read("../heard").trim().split("\n").sort();
  await pi.until("the events", () => heard().length === 4);
  assert.deepEqual(heard(), ["claude ask done", "claude ask running", "codex ask done", "codex ask running"]);
  assert.deepEqual(await pi.messages(), []);
});

test("the example drives a fan-out from plain Node", async (t) => {
  const box = await Sandbox.create(t);
  const { stdout, stderr } = await promisify(execFile)(NODE, [`${ROOT}/examples/compare.mjs`, "claude,codex", "Why?"], {
    cwd: box.cwd,
    env: box.env,
  });
  assert.match(stdout, /^\[delegate fan-out done, 2\/2 ok/);
  assert.match(stderr, /a2 codex ask: /);
});

test("a forked subagent has the conversation, but neither its cost nor our tools", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  box.model.clientOf = ({ client, text }) => (text.includes("background copy") ? "fork" : client);
  await pi.turn(call("subagent_list", {}), { text: "THE-SHARED-FACT" });
  await pi.tool("subagent", { task: "Use the fact", fork: true });
  const [{ text, details }] = await results(pi, 1);
  const [{ conversation, body }] = box.model.from("fork");
  assert.match(textOf(conversation), /THE-SHARED-FACT.*Use the fact/s);
  assert.doesNotMatch(textOf(conversation), /No result provided/);
  assert.deepEqual(
    body.tools.map((tool) => tool.function.name),
    ["read", "bash", "edit", "write"],
  );
  assert.deepEqual([/done · 1\.1k tok/.test(text), details.totalCostUsd], [true, REPLY_USD]);
});

test("all our tools stay within their share of a request, however many templates there are", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["claude", "codex", "opencode", "omp", "amp", "devin", "gemini"] });
  for (let index = 0; index < 200; index++)
    box.write(`~/.pi/agent/delegate/templates/${index}.md`, `---\nname: a-rather-long-name-${index}\n---\nx`);
  await (await Pi.start(box)).turn();
  const ours = box.model.from("pi")[0].body.tools.filter((tool) => /delegate|subagent/.test(tool.function.name));
  // The benchmark counts the tokens. Schemas take over four bytes for each, so this keeps them under its 700.
  assert.ok(JSON.stringify(ours).length <= 2650, `${JSON.stringify(ours).length} bytes`);
});
