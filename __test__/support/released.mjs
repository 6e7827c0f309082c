// One session that uses every tool and leaves every stored format. A release goes through it once, to be recorded in
// `__test__/released`, and each later build goes through it again, to be compared.
import fs from "node:fs";
import { dirname, join } from "node:path";
import { ROOT } from "../../scripts/toolchain.mjs";
import { claudeSays } from "./harnesses.mjs";
import { never } from "./model-server.mjs";
import { call, printMode } from "./pi.mjs";
import { ended, results, scriptChildren } from "./subagents.mjs";
import { Controller, teamBox } from "./team.mjs";

export const RECORDS = join(ROOT, "__test__/released");
/** Stored files hold absolute paths and digests of them, so they are restored to the place where they were written. */
const PLACE = "/var/tmp/pi-deputy-released";
const STORED = /^(project|home\/\.pi\/agent\/(delegate|sessions))\//;

/** Stands in for Claude Code, whose own session files are not ours to keep. It answers with the session that it got. */
const CLAUDE = `#!/bin/sh
id=$(echo "$*" | sed -n 's/.*--resume[ =]\\([-0-9a-f]*\\).*/\\1/p')
answer=\${id:+RESUMED-$id}
echo '${claudeSays.init}' | sed "s/11111111-1111-4111-8111-111111111111/\${id:-$(cat /proc/sys/kernel/random/uuid)}/"
case $PWD in */worktrees/*) echo "\${id:+more }work" >> made ;; esac
echo '${claudeSays.text("ANSWER")}' | sed "s/ANSWER/\${answer:-Done}/"
echo '${claudeSays.result}'
`;

/** `root` is the pi-deputy that pi loads. */
export async function releaseBox(t, root = ROOT) {
  const agents = { coder: "model: scripted/small\nthink: low\nartifact: notes" };
  const settings = { extraTools: ["claude_delegate", "delegate_modes"] };
  const options = {
    dir: PLACE,
    emptyHome: true,
    emptyProject: true,
    harnesses: [],
    settings,
    pi: { packages: [root] },
  };
  const box = await teamBox(t, agents, options);
  box.fake("claude", CLAUDE);
  // pi's own prompt names the folder that pi is installed in.
  box.write("~/.pi/agent/SYSTEM.md", "You are a test.\n");
  return box;
}

/** The path of every key, with the type of its value. The items of a list count as one. */
function shape(value, path = "") {
  if (value === null || value === undefined) return [path];
  if (typeof value !== "object") return [path, `${path}: ${typeof value}`];
  const name = (key) => (Array.isArray(value) ? `${path}[]` : `${path}.${key}`);
  return [path, ...Object.entries(value).flatMap(([key, inner]) => shape(inner, name(key)))];
}

/** A JSON schema's facts, one a line, without its wording. */
function facts(schema, path = "") {
  if (Array.isArray(schema)) return schema.flatMap((item) => facts(item, path));
  if (schema === null || typeof schema !== "object") return [`${path} = ${schema}`];
  const fields = Object.entries(schema).filter(([key, value]) => key !== "description" || typeof value !== "string");
  return fields.flatMap(([key, inner]) => facts(inner, `${path}.${key}`));
}

/** Returns, by topic, the lines that a program may rely on. It leaves pi killed in the middle of a run. */
export async function useEverything(box, root = ROOT) {
  const seen = {};
  const note = (topic, lines) => {
    seen[topic] = [...new Set(lines)].filter(Boolean).sort();
  };
  box.sh("git init -q --template=; echo one > file; git add file; git commit -qm Begin; echo two >> file");
  scriptChildren(box, { Remember: [{ text: "SUBAGENT-ANSWER" }], Unfinished: [never] });
  box.model.script("pi harness", { text: "HARNESS-ANSWER" });
  box.model.script("coder", { text: "STUDIED" }, call("split_artifact", { content: "NOTE" }), { text: "CODER-ANSWER" });
  const controller = await Controller.start(box);
  const { pi } = controller;
  await pi.type("/split off");

  const use = async (topic, name, input) => note(topic, shape((await pi.tool(name, input)).details));
  await use("a harness run", "delegate", { task: "Ask", mode: "ask", maxBudgetUsd: 1 });
  await use("a run on pi", "delegate", { task: "Ask", mode: "ask", harness: "pi" });
  await use("a run in a worktree", "delegate", { task: "Edit", worktree: true });
  await use("a started subagent", "subagent", { task: "Remember" });
  note("a subagent's result", shape((await results(pi, 1))[0].details));
  await use("a fan-out", "delegate", { task: "Ask", mode: "ask", harness: "claude,pi" });
  await use("a refusal", "delegate", { task: "Ask", mode: "none" });
  await use("a list of runs", "subagent_list", {});
  await use("a list of modes", "delegate_modes", {});
  for (const text of ["status", "history", "worktrees", "list", "config"])
    note(`/delegate ${text}`, shape(JSON.parse((await printMode(box, "-p", `/delegate ${text} --json`)).stdout)));

  await pi.type("/split on");
  const study = await controller.do("base_prepare", { base: "docs", name: "coder", instructions: "Read." });
  await controller.event(1);
  note("a published base", shape(await controller.do("base_publish", { id: study.task })));
  const id = await controller.create("Work");
  await controller.do("requirement", { id, content: "A REQUIREMENT" });
  note("a task's result", shape((await controller.run(id, "coder")).details));
  for (const action of ["status", "context"]) note(`a task's ${action}`, shape(await controller.do(action, { id })));
  await pi.type("/split off");
  await ended(box, 8);
  await pi.tool("subagent", { task: "Unfinished" });
  await pi.until("its request", () => box.model.from("Unfinished").length);

  const tools = box.model.from("pi").flatMap(({ body }) => body.tools.map((tool) => tool.function));
  const ours = tools.filter(({ name }) => /delegate|subagent|split/.test(name));
  note(
    "tools",
    ours.flatMap(({ name, parameters }) => facts(parameters, name)),
  );
  note(
    "commands",
    (await pi.send("get_commands")).commands.map(({ name }) => name),
  );
  await pi.kill();
  const helps = await Promise.all([printMode(box, "-p", "/delegate help"), printMode(box, "--help")]);
  note("flags", [...helps[0].stdout.match(/--[a-z][a-z-]*/g), ...helps[1].stdout.match(/--[a-z-]*delegation/g)]);
  const read = (name) => fs.readFileSync(join(root, name), "utf8");
  note("settings", facts(JSON.parse(read("settings.schema.json"))));
  const declarations = read("index.d.ts").replace(/\/\*[\s\S]*?\*\/|\/\/.*/g, "");
  note(
    "index.d.ts",
    declarations.split("\n").map((line) => line.trim()),
  );
  return seen;
}

/** By path: a file's text, its bytes as `{ base64 }`, or `null` for a folder. */
export function storedFiles(box) {
  const stored = (path) => {
    if (fs.statSync(path).isDirectory()) return null;
    const bytes = fs.readFileSync(path);
    return Buffer.from(bytes.toString()).equals(bytes) ? bytes.toString() : { base64: bytes.toString("base64") };
  };
  const names = fs.readdirSync(box.dir, { recursive: true }).filter((name) => STORED.test(name));
  return Object.fromEntries(names.sort().map((name) => [name, stored(join(box.dir, name))]));
}

export function restore(box, files) {
  for (const [name, content] of Object.entries(files)) {
    const path = join(box.dir, name);
    fs.mkdirSync(content === null ? path : dirname(path), { recursive: true });
    if (content !== null) fs.writeFileSync(path, content.base64 ? Buffer.from(content.base64, "base64") : content);
  }
}
