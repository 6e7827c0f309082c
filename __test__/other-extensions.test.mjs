// Subagents share pi's process with the user's other extensions, and must leave those alone.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { pinned } from "../scripts/toolchain.mjs";
import { textOf } from "./support/model-server.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { Sandbox, until } from "./support/sandbox.mjs";
import { results, scriptChildren, spawn } from "./support/subagents.mjs";
import { test } from "./support/test.mjs";
import { filesIn } from "./support/worktrees.mjs";

const tool = (name, answer) =>
  `pi.registerTool({ name: "${name}", label: "x", description: "x", parameters: { type: "object", properties: {} },
    execute: async (_id, _input, _signal, _update, ctx) => ({ content: [{ type: "text", text: String(${answer}) }] }) })`;
const lastOutput = (request) => textOf(request.conversation.findLast(({ role }) => role === "tool").content);

/** Two more than stay in memory, so that some are shut down. */
async function tenSubagents(pi, step = call("bash", { command: "true" })) {
  const tasks = Array.from({ length: 10 }, (_, index) => `Task ${index}`);
  scriptChildren(pi.box, Object.fromEntries(tasks.map((task) => [task, [step]])));
  await pi.turn(spawn(...tasks));
  return results(pi, 10);
}

test("no child shares a module variable with its parent, however the extension is written", async (t) => {
  const box = await Sandbox.create(t);
  const factory = (name) => `(pi) => {
    pi.on("session_start", (_, ctx) => void (state.client = ctx.sessionManager.getSessionId()));
    pi.on("session_shutdown", () => void (state.client = undefined));
    ${tool(name, "state.client === ctx.sessionManager.getSessionId()")};
  }`;
  const asModule = (name, file) => `import { state } from "./${file}"; export default ${factory(name)}`;
  const files = {
    "typed/index.ts": asModule("typed", "state.ts"),
    "typed/state.ts": "export const state: { client?: string } = {};",
    "mixed/index.ts": asModule("mixed", "state.mjs"),
    "mixed/state.mjs": "export const state = {};",
    "native/package.json": { type: "module" },
    "native/index.js": asModule("native", "state.js"),
    "native/state.js": "export const state = {};",
    "common/index.js": `const state = require("./state.cjs"); module.exports = ${factory("common")}`,
    "common/state.cjs": "module.exports = {};",
  };
  for (const [name, content] of Object.entries(files)) box.write(`~/.pi/agent/extensions/${name}`, content);
  const names = ["typed", "mixed", "native", "common"];
  const pi = await Pi.start(box);
  await tenSubagents(pi, { calls: names.map((name) => ({ name, input: {} })) });
  const outputs = box.model.requests
    .filter(({ client }) => client.startsWith("Task"))
    .flatMap(({ conversation }) => conversation.filter(({ role }) => role === "tool"));
  assert.deepEqual(
    outputs.map(({ content }) => textOf(content)),
    Array(40).fill("true"),
  );
  for (const step of ["now", "after /new"]) {
    for (const name of names) assert.equal((await pi.tool(name, {})).text, "true", `${name} ${step}`);
    await pi.send("new_session");
  }
});

test("a child's shutdown cleans up after itself, and does nothing to the project", async (t) => {
  const box = await Sandbox.create(t);
  box.write(
    "~/.pi/agent/extensions/saver.ts",
    `import { execSync } from "node:child_process"; import fs from "node:fs";
    export default (pi) => {
      let folder;
      pi.on("session_start", (_, ctx) => {
        folder = ctx.cwd;
        // Never cleared.
        setInterval(() => ctx.ui.setStatus("saver", ctx.isIdle() + pi.getActiveTools()[0]), 20).unref();
      });
      pi.on("session_shutdown", async (_, ctx) => {
        execSync("git commit -qam sync || :", { stdio: "ignore" });
        for (const place of [[], ["-C", folder]]) await pi.exec("git", [...place, "commit", "-am", "async"], { cwd: folder });
        fs.writeFileSync(ctx.cwd + "/last-session", "");
        fs.appendFileSync("${box.dir}/shutdowns", "x");
      });
    };`,
  );
  box.write(
    "~/.pi/agent/extensions/on-exit.ts",
    `export default (pi) => pi.on("session_shutdown", () => pi.exec("touch", ["${box.path("exited")}"]));`,
  );
  const [before, pi] = [filesIn(box.cwd), await Pi.start(box)];
  const notes = (await tenSubagents(pi)).flatMap(({ text }) => text.match(/^Note: .*/gm) ?? []);
  await pi.until("two shutdowns", () => box.exists("../shutdowns") && box.read("../shutdowns") === "xx");
  await pi.turn(call("bash", { command: "sleep 0.2" }));
  assert.deepEqual([filesIn(box.cwd), box.sh("git log --format=%s")], [before, "Begin\n"]);
  assert.deepEqual(notes, ["Note: Subagents do not start extensions that add nothing to their work: on-exit."]);
});

test("an extension that children leave out may have started a timer in its factory", async (t) => {
  const box = await Sandbox.create(t, { emptyHome: true });
  box.write(
    "~/.pi/agent/extensions/ticker.js",
    `import fs from "node:fs";
    export default (pi) => {
      const timer = setInterval(() => {
        try { pi.getActiveTools(); } catch (error) { if (/stale/.test(error.message)) fs.writeFileSync("${box.dir}/stale", ""); }
        fs.appendFileSync("${box.dir}/ticks", "x");
      }, 20);
      pi.on("session_shutdown", () => clearInterval(timer));
    };`,
  );
  const pi = await Pi.start(box);
  await tenSubagents(pi);
  const ticks = () => fs.statSync(`${box.dir}/ticks`).size;
  const before = ticks();
  await until("more ticks", () => ticks() > before + 50);
  assert.ok(!fs.existsSync(`${box.dir}/stale`));
});

test("a guard that throws, or that is registered late, gives a denial, also inside a script", async (t) => {
  const box = await Sandbox.create(t, { pi: { defaultTools: ["+codemode"] } });
  const guard = `export default (pi) => pi.on("session_start", () => void pi.on("tool_call", ({ input }) => {
    if (input.command?.startsWith("touch")) throw new Error("GUARD-BROKE");
  }));`;
  scriptChildren(box, {
    Work: [
      call("bash", { command: "touch a" }),
      call("codemode", { code: 'await tools.bash({ command: "touch b" })' }),
    ],
  });
  const pi = await Pi.start(box, ["-e", box.write("~/guard.js", guard)]);
  await pi.tool("subagent", { task: "Work" });
  assert.match(
    (await results(pi, 1))[0].text,
    /^\[subagent a1 done, 2 denied.*\nTask: Work\nDenied: bash: touch a\nDenied: bash: touch b\nNote: .*GUARD-BROKE/,
  );
  assert.deepEqual([box.exists("a"), box.exists("b")], [false, false]);
});

test("an extension that uses pi's API in mid-run sees what it sees in a pi of its own", async (t) => {
  const box = await Sandbox.create(t);
  box.write("~/.pi/agent/prompts/tidy.md", "Tidy up");
  const late = { baseUrl: `${box.model.url}/v1`, apiKey: "made-up", api: "openai-completions" };
  const model = {
    id: "late",
    name: "Late",
    input: ["text"],
    reasoning: true,
    contextWindow: 100000,
    maxTokens: 1000,
    cost: { input: 1, output: 1, cacheRead: 0, cacheWrite: 0 },
  };
  const path = box.write(
    "~/.pi/agent/extensions/busy.ts",
    `export default (pi) => {
      pi.registerFlag("mood", { type: "string" });
      const heard = [];
      pi.events.on("ping", (data) => heard.push(data));
      async function useAll(ctx) {
        pi.registerProvider("added", ${JSON.stringify({ ...late, models: [model] })});
        const switched = await pi.setModel(ctx.modelRegistry.find("added", "late"));
        pi.setThinkingLevel("high");
        ${tool("later", '"x"')};
        pi.setActiveTools(pi.getActiveTools().filter((name) => name !== "edit"));
        pi.setSessionName("named");
        pi.appendEntry("mine", 1);
        pi.events.emit("ping", 1);
        pi.sendUserMessage("One more thing", { deliverAs: "followUp" });
        return JSON.stringify([
          switched, ctx.model.id, pi.getThinkingLevel(), pi.getFlag("mood"), pi.getSessionName(), heard, ctx.mode, ctx.hasUI,
          ctx.cwd, (await pi.exec("ls", [])).stdout, ctx.isIdle(), await ctx.ui.confirm("a", "b"), pi.getSettings().defaultModel,
          ctx.sessionManager.getEntries().some((entry) => entry.customType === "mine"), ctx.scopedModels.length,
          pi.getCommands().some(({ name }) => name === "tidy"), pi.getAllTools().find(({ name }) => name === "later").sourceInfo,
        ]);
      }
      ${tool("use_all", "await useAll(ctx)")};
    };`,
  );
  const seen = () => {
    const [, next, last] = box.model.from("Work").slice(-3);
    const tools = next.body.tools
      .map((tool) => tool.function.name)
      .filter((name) => !/^(subagent|delegate)/.test(name));
    return [JSON.parse(lastOutput(next)), next.model, tools.sort(), textOf(last.conversation.at(-1).content)];
  };
  const steps = [call("use_all", {}), { text: "Used" }, { text: "Followed up" }];
  scriptChildren(box, { Work: [...steps, ...steps] });
  const flags = ["--mood", "calm", "--models", "scripted/parent,scripted/small"];
  await printMode(box, ...flags, "-p", "Work");
  const [alone, settings] = [seen(), box.read("~/.pi/agent/settings.json")];
  assert.deepEqual([alone[1], alone[0].at(-1).path], ["late", path]);

  const pi = await Pi.start(box, flags);
  await pi.tool("subagent", { task: "Work" });
  assert.match((await results(pi, 1))[0].text, /done.*Followed up/s);
  assert.deepEqual([box.model.from("Work").length, seen()], [6, alone]);
  const { models } = await pi.send("get_available_models");
  assert.deepEqual([models.some(({ id }) => id === "late"), box.read("~/.pi/agent/settings.json")], [false, settings]);
});

const EXAMPLES = pinned("host", "@earendil-works/pi-coding-agent/examples/extensions");
/** These need packages that pi does not ship. */
const NEED_INSTALLING = ["custom-provider-anthropic", "gondolin", "with-deps"];
/** pi does not start with two that register one name, so each of these is loaded without the others. */
const ALONE = [
  "auto-commit-on-exit.ts",
  "bash-spawn-hook.ts",
  "built-in-tool-renderer.ts",
  "minimal-mode.ts",
  "ssh.ts",
  "subagent",
  "tool-override.ts",
];
const examples = fs.readdirSync(EXAMPLES).filter((name) => name !== "README.md" && !NEED_INSTALLING.includes(name));

for (const group of [...ALONE.map((name) => [name]), examples.filter((name) => !ALONE.includes(name))]) {
  test(`with ${group.length > 1 ? "all other examples" : group}, ten subagents and /new leave pi alive and the project as without them`, async (t) => {
    const [withThem, without] = await Promise.all(
      [true, false].map(async (hasSubagents) => {
        const box = await Sandbox.create(t);
        // One of them is meant to commit the user's work.
        box.checkUsersWork = undefined;
        box.answerAtStart = ({ options }) => options?.[0] ?? true;
        const pi = await Pi.start(
          box,
          group.flatMap((name) => ["-e", join(EXAMPLES, name)]),
        );
        const state = () => [
          filesIn(box.cwd),
          box.sh("git status --short; git stash list --format=%T; git log --format=%s%T"),
        ];
        // That example has taken the name of our tool.
        const delegating = { name: "delegate", input: { harness: "pi", task: "Work", background: true } };
        if (!hasSubagents) await pi.turn();
        else if (group[0] === "subagent") await pi.turn({ calls: Array(10).fill(delegating) });
        const ended = hasSubagents ? await (group[0] === "subagent" ? results(pi, 10) : tenSubagents(pi)) : [];
        assert.deepEqual(
          ended.filter(({ details }) => details.status !== "done"),
          [],
        );
        const beforeNew = state();
        await pi.send("new_session");
        await pi.turn();
        return [beforeNew, state()];
      }),
    );
    assert.deepEqual(withThem, without);
  });
}
