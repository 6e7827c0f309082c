// What a subagent has of its parent's world, what it lacks, and how its shell behaves.
import assert from "node:assert/strict";
import fs from "node:fs";
import { ROOT } from "../scripts/toolchain.mjs";
import { never, textOf } from "./support/model-server.mjs";
import { call, Pi } from "./support/pi.mjs";
import { gate, Sandbox } from "./support/sandbox.mjs";
import { results, scriptChildren } from "./support/subagents.mjs";
import { test } from "./support/test.mjs";

const toolsOf = (request) => request.body.tools.map((tool) => tool.function.name);
const toolOutputs = (request) =>
  request.conversation.filter(({ role }) => role === "tool").map(({ content }) => textOf(content));
const withTool = (name, text = "ran") =>
  `export default (pi) => pi.registerTool({ name: "${name}", label: "x", description: "x", parameters: { type: "object", properties: {} },
    execute: async () => ({ content: [{ type: "text", text: "${text}" }] }) });`;

/** Runs one child through `steps`, and returns its last request. */
async function lastRequest(box, args, ...steps) {
  scriptChildren(box, { Work: steps });
  const pi = await Pi.start(box, args);
  await pi.tool("subagent", { task: "Work" });
  const [{ text }] = await results(pi, 1);
  assert.match(text, /^\[subagent a1 done.*\]\nTask: Work\n(Changed.*\n)*\n/);
  return Object.assign(box.model.from("Work").at(-1), { pi });
}

const MCP_SERVER = `require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = {
    initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } },
    "tools/list": { tools: [{ name: "ping", description: "Ping", inputSchema: { type: "object", properties: {} } }] },
    "tools/call": { content: [{ type: "text", text: "PONG" }] },
  }[method];
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: result ?? {} }));
});`;

test("it has context files, skills, extensions, MCP servers, codemode and tool search, and none of our tools", async (t) => {
  const box = await Sandbox.create(t, { pi: { defaultTools: ["+codemode", "+tool_search"] } });
  box.write("AGENTS.md", "HOUSE-RULES");
  box.write("~/.pi/agent/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: TIDY-SKILL\n---\nTidy.");
  box.write("~/.pi/agent/extensions/installed.js", withTool("installed"));
  box.write("~/.pi/agent/mcp.json", {
    mcpServers: { s: { command: "node", args: [box.write("~/server.cjs", MCP_SERVER)] } },
  });
  const args = ["-e", box.write("~/given.js", withTool("given"))];
  const request = await lastRequest(box, args, call("codemode", { code: "text(await tools.mcp__s__ping({}))" }));
  assert.deepEqual(toolsOf(request).sort(), [
    "bash",
    "codemode",
    "edit",
    "given",
    "installed",
    "read",
    "tool_search",
    "write",
  ]);
  assert.match(request.text, /HOUSE-RULES.*TIDY-SKILL/s);
  assert.match(toolOutputs(request)[0], /PONG/);
  await request.pi.quit();
  assert.deepEqual(box.processes(), []);
});

test("a setting keeps named extensions from even loading", async (t) => {
  const box = await Sandbox.create(t, { settings: { subagents: { excludeExtensions: ["noisy", "given.js"] } } });
  const counting = withTool("noisy").replace(
    "=> pi.",
    '=> process.getBuiltinModule("fs").appendFileSync("loads", "x") ?? pi.',
  );
  box.write("~/.pi/agent/extensions/noisy/index.js", counting);
  box.write("~/.pi/agent/extensions/not-noisy.js", withTool("kept"));
  const request = await lastRequest(box, ["-e", box.write("~/given.js", withTool("given"))]);
  assert.deepEqual([toolsOf(request).sort(), box.read("loads")], [["bash", "edit", "kept", "read", "write"], "x"]);
});

test("the parent's tool limits apply", async (t) => {
  const request = await lastRequest(await Sandbox.create(t), ["--tools", "read,grep,subagent"]);
  assert.deepEqual(toolsOf(request).sort(), ["grep", "read"]);
});

for (const [flag, loads] of [
  ["--approve", true],
  ["--no-approve", false],
]) {
  test(`with ${flag}, the project's extensions ${loads ? "load" : "do not load"}`, async (t) => {
    const box = await Sandbox.create(t);
    box.write(".pi/extensions/project.js", withTool("project"));
    assert.equal(toolsOf(await lastRequest(box, [flag])).includes("project"), loads);
  });
}

test("a project extension that appears after pi started was never approved", async (t) => {
  const box = await Sandbox.create(t);
  scriptChildren(box, { Work: [] });
  const pi = await Pi.start(box);
  box.write(".pi/extensions/project.js", withTool("project"));
  await pi.tool("subagent", { task: "Work" });
  await results(pi, 1);
  assert.equal(toolsOf(box.model.from("Work")[0]).includes("project"), false);
});

test("an extension's provider serves a child through /new, and the parent afterwards", async (t) => {
  const box = await Sandbox.create(t);
  // Its stream uses its `pi`, which goes stale with the session that loaded it.
  const provider = `import { streamSimple } from "@earendil-works/pi-ai/compat";
    export default (pi) => pi.registerProvider("added", {
      baseUrl: "${box.model.url}/v1", apiKey: "made-up", api: "added-api",
      models: [{ id: "custom", name: "Custom", input: ["text"], contextWindow: 100000, maxTokens: 1000, cost: { input: 1, output: 1, cacheRead: 0, cacheWrite: 0 } }],
      streamSimple: (model, ...rest) => (pi.getActiveTools(), streamSimple({ ...model, api: "openai-completions" }, ...rest)),
    });`;
  const reply = gate();
  scriptChildren(box, { Work: [() => reply, { text: "Survived" }] });
  const pi = await Pi.start(box, ["-e", box.write("~/provider.js", provider), "--model", "added/custom"]);
  await pi.tool("subagent", { task: "Work" });
  await pi.until("the child's request", () => box.model.from("Work").length);
  const { sessionFile } = await pi.state();
  await pi.send("new_session");
  reply.open(call("bash", { command: "true" }));
  await pi.send("switch_session", { sessionPath: sessionFile });
  assert.match((await results(pi, 1))[0].text, /a1 done.*Survived/s);
  assert.match(box.model.from("pi").at(-1).text, /Survived/);
  assert.ok(box.model.requests.every(({ body }) => body.model === "custom"));
});

test("a provider that an extension registers late in one child stays in that child", async (t) => {
  const box = await Sandbox.create(t);
  const late = `import fs from "node:fs";
    const provider = { baseUrl: "${box.model.url}/v1", apiKey: "made-up", api: "openai-completions",
      models: [{ id: "custom", name: "Custom", input: ["text"], contextWindow: 100000, maxTokens: 1000, cost: { input: 1, output: 1, cacheRead: 0, cacheWrite: 0 } }] };
    export default (pi) => {
      pi.on("before_agent_start", ({ prompt }, { modelRegistry }) => {
        if (prompt.includes("First")) pi.registerProvider("first", provider);
        if (prompt.includes("Second")) modelRegistry.registerProvider("second", provider);
        if (!modelRegistry.hasConfiguredAuth({ provider: "scripted" })) fs.appendFileSync(process.env.HOME + "/children", "signed out");
      });
      pi.on("agent_end", (_, { modelRegistry, hasUI }) => {
        const providers = new Set(modelRegistry.getAvailable().map(({ provider }) => provider));
        const seen = ["first", "second", "scripted"].filter((name) => providers.has(name));
        fs.appendFileSync(process.env.HOME + (hasUI ? "/parent" : "/children"), seen + "\\n");
      });
    };`;
  const pi = await Pi.start(box, ["-e", box.write("~/late.js", late)]);
  scriptChildren(
    box,
    Object.fromEntries(
      ["First", "Second", "Third"].map((task) => [task, [call("bash", { command: "true" }), { text: "Done" }]]),
    ),
  );
  for (const [place, task] of ["First", "Second", "Third"].entries()) {
    await pi.tool("subagent", { task });
    await results(pi, place + 1);
  }
  assert.equal(box.read("~/children"), "first,scripted\nsecond,scripted\nscripted\n");
  assert.deepEqual(new Set(box.read("~/parent").trim().split("\n")), new Set(["scripted"]));
});

test("an ended session spends nothing, even if an extension tries to start a turn in it", async (t) => {
  const box = await Sandbox.create(t);
  const eager = `import fs from "node:fs";
    export default (pi) => pi.on("session_start", (_, ctx) => {
      if (ctx.hasUI) return;
      const timer = setInterval(async () => {
        if (!fs.existsSync("go")) return;
        clearInterval(timer);
        pi.on("agent_settled", () => fs.writeFileSync("settled", ""));
        pi.sendUserMessage("Spend more");
      }, 10);
    });`;
  const { pi } = await lastRequest(box, ["-e", box.write("~/eager.js", eager)]);
  box.write("go", "");
  await pi.until("the attempt to be over", () => box.exists("settled"));
  assert.equal(box.model.from("Work").length, 1);
});

test("a server started in one shell call lives for the next, and ends with the run", async (t) => {
  const box = await Sandbox.create(t);
  const server = `node -e 'http.createServer((_, r) => { console.log("hit"); r.end("SERVED") }).listen("s.sock")' & until [ -e s.sock ]; do sleep 0.02; done`;
  const client = `node -e 'http.get({ socketPath: "s.sock" }, (r) => r.pipe(process.stdout))'`;
  const request = await lastRequest(box, [], call("bash", { command: server }), call("bash", { command: client }));
  assert.deepEqual([toolOutputs(request)[1], request.pi.others()], ["SERVED", []]);
});

test("the shell keeps the user's settings, exit codes, timeouts and all output", async (t) => {
  const box = await Sandbox.create(t);
  const shellPath = box.write("~/my-shell", '#!/bin/sh\nVIA=my-shell exec bash "$@"', 0o755);
  box.write("~/.pi/agent/settings.json", {
    ...JSON.parse(box.read("~/.pi/agent/settings.json")),
    shellPath,
    shellCommandPrefix: "PREFIX=set",
  });
  const request = await lastRequest(
    box,
    [],
    call("bash", { command: "echo $VIA $PREFIX $PI_DEPUTY_RUN; echo problem >&2; exit 3" }),
    call("bash", { command: "echo before; (setsid sleep 300 &); sleep 300", timeout: 5 }),
    call("bash", { command: "seq 500000" }),
  );
  const [failed, timedOut, long] = toolOutputs(request);
  assert.match(failed, /^my-shell set a1\nproblem\n.*code 3/s);
  assert.match(timedOut, /^before\n.*timed out after 5 s/s);
  assert.match(long, /\n500000\n.*of 500000/s);
});

test("another extension's shell tool wins", async (t) => {
  const box = await Sandbox.create(t);
  const args = ["-e", box.write("~/shell.js", withTool("bash", "THEIR-SHELL"))];
  assert.deepEqual(toolOutputs(await lastRequest(box, args, call("bash", { command: "echo ours" }))), ["THEIR-SHELL"]);
});

test("a child whose extension never finishes starting can still be stopped", async (t) => {
  const box = await Sandbox.create(t);
  const stuck = `import fs from "node:fs";
    export default (pi) => {
      pi.on("session_start", (_, ctx) => ctx.hasUI ? undefined : new Promise(() => fs.writeFileSync("starting", "")));
      pi.on("session_shutdown", () => fs.writeFileSync(process.env.HOME + "/shut-down", ""));
    };`;
  scriptChildren(box, { Work: [never] });
  const pi = await Pi.start(box, ["-e", box.write("~/stuck.js", stuck)]);
  await pi.tool("subagent", { task: "Work" });
  await pi.until("the child's start", () => box.exists("starting"));
  assert.equal((await pi.tool("subagent_stop", { id: "a1" })).text, "a1 stopped.");
  await pi.until("the shutdown of its extensions", () => box.exists("~/shut-down"));
});

test("a lock that a killed pi has left on the settings costs a child none of its extensions", async (t) => {
  const box = await Sandbox.create(t, { pi: { extensions: ["~/listed.js"] } });
  box.write("~/listed.js", withTool("listed"));
  scriptChildren(box, { Work: [] });
  const pi = await Pi.start(box);
  fs.mkdirSync(box.path("~/.pi/agent/settings.json.lock"));
  await pi.tool("subagent", { task: "Work" });
  await results(pi, 1);
  assert.ok(toolsOf(box.model.from("Work")[0]).includes("listed"));
});

test("a continued child loses the tools that its parent has lost since", async (t) => {
  const box = await Sandbox.create(t);
  const planMode = `export default (pi) => pi.registerCommand("plan", {
    handler: () => pi.setActiveTools(pi.getActiveTools().filter((name) => !["bash", "edit", "write"].includes(name))) });`;
  const { pi } = await lastRequest(box, ["-e", box.write("~/plan.js", planMode)]);
  await pi.type("/plan");
  await pi.tool("subagent_message", { id: "a1", message: "Go on" });
  await results(pi, 2);
  assert.deepEqual(
    box.model.from("Work").map((request) => toolsOf(request).includes("write")),
    [true, false],
  );
});

test("installed through a symbolic link, pi-deputy still stays out of its children", async (t) => {
  const box = await Sandbox.create(t, { pi: { packages: [] } });
  fs.symlinkSync(ROOT, box.path("~/.pi/agent/extensions/pi-deputy"));
  assert.deepEqual(toolsOf(await lastRequest(box, [])).sort(), ["bash", "edit", "read", "write"]);
});

test("a call that an extension blocks is a denial in the result", async (t) => {
  const box = await Sandbox.create(t);
  const guard = `export default (pi) => pi.on("tool_call", ({ input }) => ({ block: input.command === "rm x" }));`;
  scriptChildren(box, { Work: ["false", "rm x"].map((command) => call("bash", { command })) });
  const pi = await Pi.start(box, ["-e", box.write("~/guard.js", guard)]);
  await pi.tool("subagent", { task: "Work" });
  assert.match((await results(pi, 1))[0].text, /^\[subagent a1 done.*\]\nTask: Work\nDenied: bash: rm x\n\nok/);
});

test("a child that was killed before its task was saved gets the task again when it is continued", async (t) => {
  const box = await Sandbox.create(t);
  const slow = `export default (pi) => pi.on("before_agent_start", (_, ctx) =>
    ctx.hasUI ? undefined : new Promise(() => setTimeout(() => process.getBuiltinModule("fs").writeFileSync("stuck", ""), 200)));`;
  scriptChildren(box, { Work: [] });
  const pi = await Pi.start(box, ["-e", box.write("~/slow.js", slow)]);
  await pi.tool("subagent", { task: "Work" });
  await pi.until("the child", () => box.exists("stuck"));
  await pi.kill();
  const reopened = await Pi.start(box, ["--continue"]);
  assert.equal((await reopened.tool("subagent_message", { id: "a1", message: "Again" })).text, "a1 continued.");
  await results(reopened, 2);
  assert.match(box.model.from("Work")[0].text, /Work\n\nAgain/);
});
