// A run's next attempt: it passes the same checks as its first, and knows what it has to.
import assert from "node:assert/strict";
import { claudeSays } from "./support/harnesses.mjs";
import { never, textOf } from "./support/model-server.mjs";
import { call, Pi } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { results, scriptChildren } from "./support/subagents.mjs";
import { Controller, teamBox } from "./support/team.mjs";
import { test } from "./support/test.mjs";

const waitFor = (file) => `until [ -e ${file} ]; do sleep 0.02; done`;
/** A run of this Claude Code costs $0.25, which it tells only with its result. */
const answeringAfter = (script) =>
  `#!/bin/sh\necho '${claudeSays.init}'\n${script}\necho '${claudeSays.text("Done")}'; echo '${claudeSays.result}'\n`;

test("a message that comes too late starts no further attempt once the session's budget is spent", async (t) => {
  const box = await Sandbox.create(t, { settings: { sessionBudgetUsd: 0.2 } });
  box.fake("claude", answeringAfter(`echo >> ../starts; ${waitFor("../go")}`));
  const pi = await Pi.start(box);
  await pi.tool("delegate", { task: "Work", background: true });
  await pi.until("its start", () => box.exists("../starts"));
  await pi.tool("subagent_message", { id: "a1", message: "ONE-MORE" });
  box.write("../go", "");
  const [{ text }] = await results(pi, 1);
  assert.match(text, /a1 done.*not delivered: ONE-MORE.*sessionBudgetUsd is \$0.2/s);
  assert.doesNotMatch((await pi.tool("subagent_list", {})).text, /running|queued/);
  assert.equal(box.read("../starts"), "\n");
});

test("another run's spend does not stop a check", async (t) => {
  const box = await Sandbox.create(t, { settings: { sessionBudgetUsd: 0.4 } });
  box.fake("claude", answeringAfter(""));
  const pi = await Pi.start(box);
  await pi.type(`/claude implement it --background --verify="touch ../checking; ${waitFor("../go")}"`);
  await pi.until("the check", () => box.exists("../checking"));
  await pi.tool("delegate", { task: "Spend the rest" });
  box.write("../go", "");
  assert.match((await results(pi, 1))[0].text, /\nVerify: passed/);
});

test("the transcript of an agent that gave no report says that it failed", async (t) => {
  const box = await teamBox(t);
  box.model.script("coder", call("bash", { command: "true" }), { text: "" });
  const controller = await Controller.start(box);
  const { details } = await controller.run(await controller.create("Work"), "coder");
  assert.deepEqual([details.status, box.read(details.file).match(/- status: (\w+)/)[1]], ["failed", "failed"]);
});

test("a fork that was stopped in the queue is still told that it is one", async (t) => {
  const box = await Sandbox.create(t, { env: { PI_SIDEKICKS_CONCURRENCY: "1" } });
  scriptChildren(box, { Block: [never] });
  const pi = await Pi.start(box);
  await pi.tool("subagent", { task: "Block" });
  await pi.tool("subagent", { task: "FORKED-TASK", fork: true });
  for (const id of ["a2", "a1"]) await pi.tool("subagent_stop", { id });
  await pi.tool("subagent_message", { id: "a2", message: "AFTER-ALL" });
  await results(pi, 1);
  const prompts = box.model.requests.map(({ conversation }) => textOf(conversation.at(-1).content));
  assert.match(
    prompts.find((prompt) => prompt.includes("AFTER-ALL")),
    /You are a background copy.*FORKED-TASK.*AFTER-ALL/s,
  );
});

test("a harness agent is given its role again only after that was edited", async (t) => {
  const box = await teamBox(t, { coder: "harness: codex" });
  const controller = await Controller.start(box);
  const id = await controller.create("Work");
  const promptAfter = async (guidance) => {
    await controller.run(id, "coder", { guidance });
    return textOf(box.model.from("codex").at(-1).conversation.at(-1));
  };
  assert.match(await promptAfter("First"), /ROLE-coder/);
  assert.doesNotMatch(await promptAfter("Second"), /ROLE-coder/);
  box.write(".pi/my-agents/coder.md", `${box.read(".pi/my-agents/coder.md")}NEW-RULE\n`);
  assert.match(await promptAfter("Third"), /NEW-RULE.*Third/s);
});

test("an agent whose harness saves no session gets the whole task each time", async (t) => {
  const settings = { harnesses: { claude: { sessionPersistence: false } } };
  const box = await teamBox(t, { coder: "harness: claude" }, { settings });
  const controller = await Controller.start(box);
  const id = await controller.create("Work");
  for (const guidance of ["First", "Second"])
    assert.equal((await controller.run(id, "coder", { guidance })).details.status, "done");
  assert.match(box.model.from("claude").at(-1).text, /ROLE-coder.*Do Work.*Second/s);
});
