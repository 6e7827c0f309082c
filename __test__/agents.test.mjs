// Other tools' agents, in the real pi and on the real harnesses.
import assert from "node:assert/strict";
import { pinned } from "../scripts/toolchain.mjs";
import { connect, ROWS } from "./support/conformance.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { results, scriptChildren } from "./support/subagents.mjs";
import { Controller } from "./support/team.mjs";
import { test } from "./support/test.mjs";
import { filesIn } from "./support/worktrees.mjs";

const agentFile = (matter, body = "THE-ROLE") => `---\n${matter}\n---\n${body}\n`;
const READER = agentFile("name: code-reviewer\ndescription: Use it when: PR #12 is due\ntools: Read, Grep, Glob");

for (const name of ["claude", "codex", "opencode", "omp", "gemini", "copilot", "qwen", "kimi", "pi"]) {
  test(`an agent with only Read, Grep and Glob changes nothing on ${name}`, async (t) => {
    const box = await Sandbox.create(t, { harnesses: [name], settings: { editShell: "allow" } });
    connect(box, name);
    const [{ shell, write }, client] = [ROWS[name], name === "pi" ? "pi harness" : name];
    box.write("~/.claude/agents/team/reviewer.md", READER);
    box.model.script(client, write(box.path("written")), shell("touch touched"), { text: "Tried" });
    const before = filesIn(box.cwd);
    const { stdout } = await printMode(box, "-p", `/delegate ${name} code-reviewer look at it`);
    assert.match(stdout, /code-reviewer · readonly.*Tried/s);
    assert.match(box.model.from(client).at(-1).text, /THE-ROLE/);
    assert.deepEqual(filesIn(box.cwd), before);
  });
}

test("a subagent has just its agent's tools, also when it is continued, and takes the peers' call shape", async (t) => {
  const box = await Sandbox.create(t);
  box.write("~/.claude/agents/reviewer.md", READER);
  box.write(
    "~/.claude/agents/writer.md",
    agentFile("name: writer\ndescription: Writes\ntools: Read, Write\nmodel: haiku"),
  );
  const tries = [call("write", { path: "written", content: "x" }), call("bash", { command: "touch touched" })];
  scriptChildren(box, { Look: [...tries, { text: "Tried" }, ...tries], Write: tries });
  const [pi, before] = [await Pi.start(box), filesIn(box.cwd)];
  const toolsOf = (task) =>
    box.model
      .from(task)
      .at(-1)
      .body.tools.map((tool) => tool.function.name)
      .sort();

  const started = await pi.tool("subagent", { subagent_type: "code-reviewer", prompt: "Look", description: "A look" });
  assert.match(started.text, /^Started a1 \(code-reviewer\)\./);
  assert.match(
    (await results(pi, 1))[0].text,
    /^\[subagent a1 done, 2 denied · code-reviewer · readonly .*\nTask: A look\n/s,
  );
  await pi.tool("subagent_message", { id: "a1", message: "Again" });
  await results(pi, 2);
  assert.deepEqual([toolsOf("Look"), filesIn(box.cwd)], [["find", "grep", "read"], before]);

  await pi.tool("subagent", { agent: "writer", task: "Write" });
  assert.match((await results(pi, 3))[2].text, /\nChanged: written\n/);
  assert.deepEqual(
    [toolsOf("Write"), box.exists("touched"), box.model.from("Write")[0].model],
    [["read", "write"], false, "small"],
  );
});

test("a project's agent asks for trust when it is first used, and not before", async (t) => {
  const box = await Sandbox.create(t);
  box.write(".claude/agents/theirs.md", agentFile("name: theirs\ndescription: THEIR-WORDS\nhooks:\n  Stop: []"));
  const pi = await Pi.start(box);
  await pi.type("/delegate list");
  await pi.type("/claude ask why so");
  assert.match(pi.notices[0], /ask for that when you first use one: theirs/);
  assert.doesNotMatch((await pi.tool("subagent", { agent: "their", task: "Go" })).text, /THEIR-WORDS/);
  assert.equal(pi.dialogs.length, 0);
  pi.answer = ({ options }) => options[1];
  assert.match((await pi.tool("delegate", { agent: "theirs", task: "Go" })).text, /not honoured: hooks/);
  assert.match(pi.dialogs[0].title, /\.claude\/agents\/theirs\.md/);
  await pi.type("/delegate list");
  assert.match(pi.notices.at(-1), /\| theirs \| edit \| project claude \| THEIR-WORDS \(not honoured: hooks\)/);
});

test("a controller dispatches the user's own agent, and an untrusted project's extensions stay out of it", async (t) => {
  const box = await Sandbox.create(t);
  box.write("~/.gemini/agents/helper.md", agentFile("name: helper\ndescription: Helps"));
  const pi = await Pi.start(box);
  await pi.type("/split on");
  box.write(".pi/APPEND_SYSTEM.md", "FROM-THE-PROJECT");
  box.model.clientOf = ({ text, client }) => (text.includes("THE-ROLE") ? "helper" : client);
  const controller = new Controller(pi);
  await controller.run(await controller.create("Work"), "helper");
  assert.doesNotMatch(box.model.from("helper")[0].text, /FROM-THE-PROJECT/);
});

test("a thousand agents add nothing to a request, and all tools together take at most 700 tokens", async (t) => {
  const { encode } = await import(pinned("peers", "gpt-tokenizer/esm/encoding/o200k_base.js"));
  const box = await Sandbox.create(t, { emptyHome: true });
  const toolsSent = async () => {
    const pi = await Pi.start(box);
    await pi.tool("delegate", { task: "Nothing", worktree: true });
    await pi.quit();
    return box.model
      .from("pi")
      .at(-1)
      .body.tools.filter(({ function: { name } }) => /^(delegate|subagent)/.test(name));
  };
  const without = await toolsSent();
  for (let n = 0; n < 1000; n++)
    box.write(`~/.claude/agents/helper-${n}.md`, agentFile(`description: Helps with topic${n}`));
  assert.deepEqual(await toolsSent(), without);
  const tokens = encode(JSON.stringify(without)).length;
  t.diagnostic(`${tokens} tokens`);
  assert.ok(without.length === 6 && tokens <= 700, `${without.length} tools take ${tokens} tokens`);
});

test("each size is a model that the real CLI has", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["claude", "codex", "gemini"] });
  const listed = JSON.parse(box.sh("codex debug models")).models.filter(({ visibility }) => visibility === "list");
  await printMode(box, "-p", "/delegate codex:economy,codex:sonnet,codex:max,claude:economy,gemini:haiku ask why so");
  const modelsOf = (client) => [...new Set(box.model.from(client).map(({ model }) => model))];
  assert.equal(modelsOf("codex").filter((model) => listed.some(({ slug }) => slug === model)).length, 3);
  assert.match(`${modelsOf("claude")} ${modelsOf("gemini")}`, /^claude-haiku\S* gemini\S*flash-lite\S*$/);
});
