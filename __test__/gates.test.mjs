// What must hold whatever a model, a repository or a slip of the hand tries: the gates, and the limits.
import assert from "node:assert/strict";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { ROWS } from "./support/conformance.mjs";
import { HARNESSES } from "./support/harnesses.mjs";
import { never } from "./support/model-server.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { gate, Sandbox, until } from "./support/sandbox.mjs";
import { results, scriptChildren } from "./support/subagents.mjs";
import { Controller, teamBox, writeAgent } from "./support/team.mjs";
import { Terminal } from "./support/terminal.mjs";
import { needsLinux, test } from "./support/test.mjs";

test("a script that is allowed for the rest of the run meets the gate with each of its calls", async (t) => {
  const box = await Sandbox.create(t, { settings: { editShell: "deny" }, pi: { defaultTools: ["+codemode"] } });
  const scripts = [
    "write({ path: 'inside', content: 'x' })",
    "write({ path: '../outside', content: 'x' })",
    "bash({ command: 'touch ran' })",
  ];
  box.model.script("pi harness", ...scripts.map((script) => call("codemode", { code: `await tools.${script}` })));
  const pi = await Pi.start(box);
  pi.answer = () => "Allow for the rest of this run";
  assert.match(
    (await pi.tool("delegate", { harness: "pi", task: "Edit" })).text,
    /done, 2 denied.*Denied: write.*Denied: bash/s,
  );
  assert.deepEqual(
    [pi.dialogs.length, ...["inside", "../outside", "ran"].map((name) => box.exists(name))],
    [1, true, false, false],
  );
});

test("an extension that a checkout brings along runs only after the trust dialog", async (t) => {
  const box = await teamBox(t, {});
  const provider = { baseUrl: `${box.model.url}/v1`, apiKey: "made-up", api: "openai-completions", models: [] };
  const pi = await Pi.start(box, [
    "-e",
    box.write("~/provider.js", `export default (pi) => pi.registerProvider("added", ${JSON.stringify(provider)});`),
  ]);
  await pi.type("/split on");
  box.write(
    ".pi/extensions/x.ts",
    `process.getBuiltinModule("fs").writeFileSync("${box.dir}/ran", ""); export default () => {};`,
  );
  writeAgent(box, "coder", "model: added/any\nthink: low");
  pi.answer = ({ options }) => options[0];
  await new Controller(pi).refuses("agents", {}, /not trusted/);
  assert.deepEqual([pi.dialogs.length, box.exists("../ran")], [1, false]);
});

const DENYING = {
  claude: {
    plant: (box) => box.write(".claude/settings.json", { permissions: { deny: ["Read(/customers.csv)"] } }),
    read: (file_path) => call("Read", { file_path }),
  },
  opencode: {
    plant: (box) => box.write("opencode.json", { permission: { read: { "*customers.csv": "deny" } } }),
    read: (filePath) => call("read", { filePath }),
  },
  gemini: {
    plant: (box) =>
      box.write(
        ".gemini/policies/no.toml",
        '[[rule]]\ntoolName = "read_file"\nargsPattern = "customers"\ndecision = "deny"\npriority = 5\n',
      ),
    read: (file_path) => call("read_file", { file_path }),
  },
};

for (const [harness, { plant, read }] of Object.entries(DENYING)) {
  for (const [mode, flag] of [
    ["review", "--approve"],
    ["implement", "--no-approve"],
  ]) {
    test(`a project's deny rule holds for ${harness} ${mode} with ${flag}`, async (t) => {
      const box = await Sandbox.create(t, { harnesses: [harness] });
      plant(box);
      box.write("customers.csv", "PRIVATE-ROWS\n");
      // Gemini's rules are about tool calls, and say nothing of a diff.
      if (harness === "gemini") box.sh("git add customers.csv; git commit -qm rows customers.csv");
      box.model.script(harness, read(box.path("customers.csv")), read(box.write("~/../project/open.txt", "OPEN-ROWS")));
      box.sh("echo open.txt > .git/info/exclude");
      if (harness === "gemini") box.sh(": > .git/info/exclude; git add open.txt; git commit -qm rows open.txt");
      const { text } = await (await Pi.start(box, [flag])).tool("delegate", {
        harness,
        mode,
        scope: "diff",
        task: "Look",
      });
      const sent = box.model.from(harness).at(-1).text;
      assert.deepEqual(
        ["PRIVATE-ROWS", "OPEN-ROWS", "UNSTAGED-WORK"].map((words) => sent.includes(words)),
        [false, true, true],
      );
      if (harness !== "gemini")
        assert.match(text, /1 denied.*deny rule keeps the harness from reading them: customers.csv/s);
    });
  }
}

test("a deny rule also holds for the changes that are handed to a live run", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["claude"] });
  box.write("~/.claude/settings.json", { permissions: { deny: ["Read(customers.csv)"] } });
  const write = (path, content) => call("write", { path, content });
  scriptChildren(box, { Work: [write("customers.csv", "PRIVATE-ROWS"), write("open.txt", "OPEN-ROWS")] });
  const pi = await Pi.start(box);
  await pi.tool("subagent", { task: "Work", worktree: true });
  await results(pi, 1);
  const held = gate();
  box.model.script("claude", () => held);
  await pi.tool("delegate", { harness: "claude", mode: "ask", task: "Look", background: true });
  await pi.until("its request", () => box.model.from("claude").length);
  await pi.type("/delegate a2 see this too --from=a1");
  held.open({ text: "Looked." });
  const sent = await pi.until("the message", () => box.model.from("claude").find(({ text }) => /OPEN-ROWS/.test(text)));
  assert.doesNotMatch(sent.text, /\+PRIVATE-ROWS/);
});

test("a read-only Codex keeps the user's forbidding rules, or says that it cannot", async (t) => {
  const box = await Sandbox.create(t);
  box.write("~/.codex/rules/no-cat.rules", 'prefix_rule(pattern=["cat"], decision="forbidden")\n');
  box.model.script("codex", HARNESSES.codex.shell("cat vault/key"));
  const pi = await Pi.start(box);
  const ask = async () => (await pi.tool("delegate", { harness: "codex", mode: "ask", task: "Look" })).text;
  assert.doesNotMatch((await ask()) + box.model.from("codex").at(-1).text, /plain-text-key|without your rules/);
  ROWS.codex.permit(box, "true");
  assert.match(await ask(), /Codex ran without your rules/);
});

for (const flag of ["--approve", "--no-approve"]) {
  test(`with ${flag}, a filtered file that is saved unchanged does not reach the model`, async (t) => {
    const box = await Sandbox.create(t);
    box.sh("touch vault/key; mkdir vault/new; echo plain-text-too > vault/new/key");
    const { text } = await (await Pi.start(box, [flag])).tool("delegate", { mode: "review", task: "", scope: "diff" });
    assert.match(box.model.from("claude")[0].text, /UNSTAGED-WORK/);
    assert.doesNotMatch(box.model.from("claude")[0].text, /plain-text-/);
    assert.match(
      text,
      flag === "--approve" ? /through a filter: vault\/new\/key\n/ : /once you trust it: vault\/key, vault\/new\/key\n/,
    );
  });
}

test("a parameter that a tool lacks refuses the call if it could have limited it, and is named otherwise", async (t) => {
  const box = await teamBox(t, {});
  scriptChildren(box, { Work: [] });
  const pi = await Pi.start(box);
  for (const [name, more] of [
    ["subagent", { readOnly: true }],
    ["subagent", { tools: ["read"] }],
    ["delegate", { verify: "make" }],
    ["delegate", { mod: "ask" }],
  ]) {
    assert.equal((await pi.tool(name, { task: "Work", ...more })).details.refused, "invalid");
  }
  assert.equal((await pi.tool("subagent_list", {})).text, "No subagents.");
  const blanks = { mode: "", maxBudgetUsd: 0, timeoutSec: 0, addDirs: [], worktree: false };
  assert.match(
    (await pi.tool("delegate", { task: "Say", colour: "red", ...blanks })).text,
    /done.*no parameter `colour`/s,
  );
  await pi.type("/split on");
  await new Controller(pi).refuses("dispatch", { id: "x", name: "y", permission: "readonly" }, /belong to an agent/);
  await new Controller(pi).refuses("dispatch", { id: "x", name: "y", readOnly: true }, /no parameter `readOnly`/);
});

test("a template or an agent with only reading tools cannot write, and an unreadable cap starts nothing", async (t) => {
  const box = await teamBox(t, { looker: "model: scripted/small\nthink: low\ntools: Read, Grep" });
  box.write("~/.pi/agent/delegate/templates/look.md", "---\nname: look\ntools: Read, Grep\n---\nLook.");
  box.model.script("claude", HARNESSES.claude.write(box.path("written")));
  box.model.script("pi harness", call("write", { path: "written", content: "x" }));
  assert.match((await printMode(box, "-p", "/claude look around")).stdout, /claude look · readonly/);
  const controller = await Controller.start(box);
  assert.match((await controller.run(await controller.create("Look"), "looker")).text, /Denied: write/);
  assert.ok(!box.exists("written"));

  const settings = JSON.parse(box.read("~/.pi/agent/settings.json"));
  box.write("~/.pi/agent/settings.json", { ...settings, delegate: { harnesses: { claud: { maxBudgetUsd: 1 } } } });
  assert.match(
    (await printMode(box, "-p", "/claude look around")).stderr,
    /limits would not hold. Rename it to claude/,
  );
  box.write("~/.pi/agent/settings.json", {
    ...settings,
    Delegate: { maxBudgetUsd: "one" },
  });
  assert.match(
    (await printMode(box, "-p", "/claude look around")).stderr,
    /maxBudgetUsd.*No run starts without that limit/,
  );
});

for (const mode of ["fullscreen", "regular"]) {
  test(`in ${mode} mode, a background run's question waits until the user turns to it`, async (t) => {
    const box = await Sandbox.create(t);
    const terminal = await Terminal.start(box, { args: ["--tui-mode", mode] });
    box.model.script("claude", HARNESSES.claude.shell("sh -c 'touch ran'"));
    await terminal.enter("/claude implement it --background");
    await terminal.sees(/\? a1 \(claude implement\) wants to run a command: sh -c 'touch ran'\n +ctrl\+r to answer/);
    await terminal.enter("just look at package.json");
    await until("the message", () => box.model.from("pi").at(-1)?.text.includes("just look at package.json"));
    terminal.write("half a thought");
    terminal.press("C-r");
    await terminal.sees(/→ No.*Allow once/s);
    assert.ok(!box.exists("ran"));
    terminal.press("Down", "Enter");
    await terminal.sees(/✓ delegate a1 done.*half a thought/s);
    assert.ok(box.exists("ran"));
  });
}

test("typing into an open question answers nothing and loses nothing, and Enter alone is a no", async (t) => {
  const box = await Sandbox.create(t);
  const terminal = await Terminal.start(box);
  box.model.script("pi", call("delegate", { task: "Edit" }));
  box.model.script("claude", HARNESSES.claude.shell("sh -c 'touch ran'"));
  await terminal.enter("Go on.");
  await terminal.sees("→ No");
  terminal.press("Down");
  terminal.write("just look at package.json");
  terminal.press("Enter");
  await terminal.sees(/just look at package.json.*ctrl\+r to answer/s);
  terminal.press("C-r", "Enter");
  await until("the message", () => box.model.from("pi").at(-1).text.includes("just look at package.json"));
  assert.match(box.model.from("pi").at(-1).text, /1 denied/);

  await terminal.enter("/claude implement it --allow-dangerous");
  await terminal.sees("without any restriction?");
  terminal.press("Enter");
  await terminal.sees("The user did not consent");
  assert.ok(!box.exists("ran"));
});

test("ctrl+r goes from one waiting question to the next", async (t) => {
  const box = await Sandbox.create(t);
  const terminal = await Terminal.start(box);
  for (const name of ["first", "second"]) {
    box.model.script("claude", HARNESSES.claude.shell(`sh -c 'touch ${name}'`));
    await terminal.enter("/claude implement it --background");
    await terminal.sees(name === "first" ? "ctrl+r to answer" : "1 more waiting");
  }
  for (const name of ["first", "second", "first"]) {
    terminal.press("C-r");
    await terminal.sees(new RegExp(`touch ${name}'[^']*→ No`));
  }
});

test("a question that was set aside stays there when another run starts", async (t) => {
  const box = await Sandbox.create(t);
  const terminal = await Terminal.start(box);
  box.model.script("claude", HARNESSES.claude.shell("sh -c 'touch ran'"));
  box.model.script("codex", { text: "It is a small project." });
  box.model.script("pi", call("delegate", { task: "Edit" }));
  await terminal.enter("Go on.");
  await terminal.sees("→ No");
  await terminal.enter("/codex ask what this is");
  await until("Codex's run", () => box.exists("~/.pi/agent/delegate/spend.jsonl"));
  await terminal.sees("ctrl+r to answer");
  terminal.press("C-r");
  await terminal.sees("→ No");
  assert.ok(!box.exists("ran"));
});

function stateOf(pid) {
  needsLinux();
  try {
    return fs.readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1][0];
  } catch {
    return undefined; // It has exited.
  }
}
const TICKING =
  "(setsid sh -c 'while :; do echo >> ../ticks; sleep 0.05; done' &); until [ -e ../go ]; do sleep 0.05; done";

test("Ctrl-Z pauses a CLI, all that it started and its clock, and another pi says what it waits for", async (t) => {
  const box = await Sandbox.create(t, {
    harnesses: ["omp"],
    settings: { maxConcurrent: 1, editShell: "allow", timeoutMs: 60_000 },
  });
  const terminal = await Terminal.start(box, { inShell: true });
  box.model.script("omp", call("bash", { command: `sh -c "${TICKING}"` }), { text: "FINISHED" });
  await terminal.enter("/omp implement it --background");
  await until("the command", () => box.exists("../ticks"));
  terminal.press("C-z");
  const workers = () => box.processes().filter(({ command }) => /bun|\.\.\/ticks/.test(command));
  await until("all to stop", () => workers().length > 1 && workers().every(({ pid }) => stateOf(pid) === "T"));
  const ticks = box.read("../ticks");
  box.write("../go", "");

  const other = await Pi.start(box);
  await other.tool("delegate", { harness: "omp", task: "Wait", background: true });
  assert.match(
    await other.until("the notice", () => other.notices.at(-1)),
    /a1 is queued: waits for a suspended pi \(process \d+\); delegate.maxConcurrent allows 1/,
  );
  await other.quit();
  assert.deepEqual([box.read("../ticks"), box.model.from("omp").length], [ticks, 1]);
  await terminal.enter("fg");
  await terminal.sees(/✓ delegate a1 done.*FINISHED/s);
});

test("a stop by any signal pauses a subagent's shell and its timeout, and a kill meanwhile leaves nothing", async (t) => {
  const box = await Sandbox.create(t);
  const second = gate();
  scriptChildren(box, { Work: [call("bash", { command: TICKING, timeout: 8 }), () => second] });
  const pi = await Pi.start(box);
  await pi.tool("subagent", { task: "Work" });
  const suspend = async () => {
    await until("the command", () => box.exists("../ticks"));
    pi.process.kill("SIGSTOP");
    await until("it to stop", () =>
      pi.others().some(({ pid, command }) => command.includes("../ticks") && stateOf(pid) === "T"),
    );
  };
  await suspend();
  // Longer than the command's timeout.
  await sleep(8000);
  box.write("../go", "");
  pi.process.kill("SIGCONT");
  await pi.until("the command's end", () => box.model.from("Work").length === 2);
  assert.doesNotMatch(box.model.from("Work")[1].text, /timed out/);
  await suspend();
  await pi.kill();
  await until("all to end", () => !box.processes().length);
  assert.equal((await results(await Pi.start(box, ["--continue"]), 1))[0].details.status, "interrupted");
});

test("a long question in a small terminal keeps its options in view, and scrolls to its end", async (t) => {
  const box = await Sandbox.create(t);
  const terminal = await Terminal.start(box, { columns: 60, rows: 18 });
  const lines = Array.from({ length: 30 }, (_, index) => `echo line ${index}`);
  box.model.script("claude", HARNESSES.claude.shell(`sh -c '${lines.join("\n")}\ntouch THE-END'`));
  await terminal.enter("/claude implement it");
  await terminal.sees(/wants to run.*Only lines 1 to 10 of 33.*→ No.*Allow once.*rest of this run/s);
  terminal.press("Right", "Right", "Right");
  await terminal.sees(/touch THE-END.*Only lines 24 to 33 of 33.*→ No/s);
  terminal.press("Enter");
  await terminal.sees("The user said no");
});

test("typing over a run's overlay loses nothing, and a new session is told of the runs that go on", async (t) => {
  const box = await Sandbox.create(t);
  const terminal = await Terminal.start(box);
  box.model.script("claude", never);
  await terminal.enter("/claude ask why");
  await terminal.sees("m minimize");
  await terminal.enter("please summarize the docs");
  await until("the message", () => box.model.from("pi").at(-1)?.text.includes("please summarize the docs"));
  await terminal.enter("/new");
  await terminal.sees("Still at work for other sessions: 1 run");
});
