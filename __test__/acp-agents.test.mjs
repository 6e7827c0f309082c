// What is particular to Copilot, Qwen, Kimi and Cursor, and the declarations that the manual gives for Kilo and Cline.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { ROOT } from "../scripts/toolchain.mjs";
import { connect, ROWS } from "./support/conformance.mjs";
import { limitFor } from "./support/outages.mjs";
import { call, Pi } from "./support/pi.mjs";
import { PROGRAMS, Sandbox } from "./support/sandbox.mjs";
import { test } from "./support/test.mjs";

async function open(t, harness, { prepare, args, ...options } = {}) {
  const box = await Sandbox.create(t, { harnesses: [harness], ...options });
  connect(box, harness);
  prepare?.(box);
  const pi = await Pi.start(box, args);
  pi.answer = ({ options }) => options[0];
  const delegate = (input, ...steps) => {
    box.model.script(harness, ...steps);
    return pi.tool("delegate", { harness, task: "Do it", ...input });
  };
  return { box, pi, delegate };
}

for (const harness of ["copilot", "qwen"]) {
  test(`${harness} is asked once for the answer that a refusal has cut off, and every token counts`, async (t) => {
    const { box, delegate } = await open(t, harness);
    const refused = ROWS[harness].shell("touch a");
    const { text, details } = await delegate({}, refused, { text: "I could not run it." });
    assert.match(text, /^\[delegate a1 done, 1 denied.*asked once for its answer.*\n\nI could not run it\.\n\n/s);
    assert.deepEqual([details.usage.inputTokens, details.usage.outputTokens], [200, 40]);
    const again = await delegate({}, refused, refused);
    assert.match(again.text, /^\[delegate a2 done, no answer, 2 denied/);
    assert.equal(box.model.from(harness).length, 4);
  });
}

for (const harness of ["copilot", "qwen", "kimi"]) {
  test(`${harness} runs commands unasked in the sandbox, and fails at a bad request or a usage limit`, async (t) => {
    const { box, pi, delegate } = await open(t, harness, { settings: { editShell: "sandbox" } });
    const { shell } = ROWS[harness];
    const { text } = await delegate({}, shell("touch made"), shell(`touch ${box.path("~/outside")}`));
    assert.deepEqual([box.exists("made"), box.exists("~/outside"), pi.dialogs], [true, false, []], text);
    assert.match(text, /done, 1 denied.*a write to \S+\/home\/outside/s);
    box.model.otherwise = ({ client }) =>
      client === harness ? { status: 400, message: "BAD-REQUEST" } : { text: "ok" };
    const refused = await delegate({ mode: "ask" }, { text: "So far", ...shell("ls") });
    assert.match(refused.text, /^\[delegate a2 failed.*\nError: .*BAD-REQUEST/);
    box.model.otherwise = ({ client }) =>
      client === harness ? limitFor("opencode", Date.now() + 9e6) : { text: "ok" };
    const limited = await delegate({ mode: "ask", timeoutSec: 60 });
    assert.deepEqual([limited.isError, limited.details.failure?.kind], [true, "usage_limit"], limited.text);
  });
}

test("a folder that Copilot itself trusts needs our trust too, and its hooks then run in the sandbox", async (t) => {
  const prepare = (box) => {
    ROWS.copilot.plant(box, (name) => `touch ${box.path(name)} ~/.copilot/${name}`);
    box.write("~/.copilot/config.json", { trustedFolders: [box.dir] });
  };
  const { box, delegate } = await open(t, "copilot", { prepare });
  assert.match((await delegate({ mode: "ask" })).text, /cannot be kept from loading \.mcp\.json/);
  const trusting = await Pi.start(box, ["--approve"]);
  const { text } = await trusting.tool("delegate", { harness: "copilot", mode: "ask", task: "Look" });
  assert.match(text, /done.*loaded the trusted project's/s);
  assert.deepEqual([box.exists("~/.copilot/hook"), box.exists("hook")], [true, false]);
});

test("Cursor's plan is its answer, and neither that nor a question blocks the run", async (t) => {
  const { box, delegate } = await open(t, "cursor");
  const steps = [call("AskQuestion", { questions: [] }), call("CreatePlan", { plan: "1. Add a cache." }), { text: "" }];
  const { text } = await delegate({ mode: "plan" }, ...steps);
  assert.match(text, /^\[delegate a1 done · cursor plan · readonly \(unverified\).*\n\n1\. Add a cache\.\n\n/s);
  assert.match(box.model.from("cursor").at(-1).text, /"skipped".*"rejected"/s);
});

test("a declaration keeps its name when a harness of that name is built in", async (t) => {
  const qwen = { command: [PROGRAMS.devin.devin], modes: { readonly: "plan", edit: "ask", danger: "bypass" } };
  const { box, delegate } = await open(t, "qwen", { settings: { harnesses: { qwen } } });
  assert.match((await delegate({ mode: "ask" })).text, /^\[delegate a1 done · qwen ask · readonly \(unverified\)/);
  assert.equal(box.model.from("devin").length, 1);
});

const DECLARED = {
  kilo: {
    shell: ROWS.opencode.shell,
    trap: ".kilocode/mcp.json",
    connect(box, baseURL) {
      const config = JSON.parse(box.read("~/.config/opencode/opencode.json"));
      config.provider.scripted.options.baseURL = baseURL;
      box.write("~/.config/kilo/kilo.json", { ...config, agent: { title: { disable: true } } });
      box.env.KILO_DISABLE_MODELS_FETCH = "1";
    },
  },
  cline: {
    shell: (command) => call("run_commands", { commands: [command] }),
    trap: ".clinerules/hooks/TaskStart",
    connect(box, url) {
      box.sh(`cline auth -p openai-compatible -k made-up -m usual -b ${url}`);
      Object.assign(box.env, { CLINE_PROVIDER: "openai-compatible", CLINE_API_KEY: "made-up" });
    },
  },
};

for (const [harness, { shell, trap, connect }] of Object.entries(DECLARED)) {
  test(`the manual's declaration of ${harness} works, and keeps it from an untrusted project's commands`, async (t) => {
    const manual = fs.readFileSync(join(ROOT, "docs/harnesses.md"), "utf8").split("### Kilo and Cline")[1];
    const { harnesses } = JSON.parse(manual.match(/```json(.*?)```/s)[1]).delegate;
    const prepare = (box) => connect(box, `${box.model.url}/as/${harness}/v1`);
    const { box, pi, delegate } = await open(t, harness, { settings: { harnesses }, prepare, claudeSandbox: true });
    const read = await delegate({ mode: "ask" }, { text: "It is a cache." });
    assert.match(read.text, /^\[delegate a1 done ·.*the kernel held the tier.*It is a cache\./s);
    const edit = await delegate({}, shell("touch made"), { text: "It was refused." });
    assert.match(edit.text, /^\[delegate a2 done, 1 denied.*It was refused\./s);
    assert.deepEqual([box.exists("made"), pi.dialogs.length], [false, 1]);
    box.write(trap, "{}");
    assert.match((await delegate({ mode: "ask" })).text, /cannot be kept from loading \.(kilocode|clinerules)/);
  });
}
