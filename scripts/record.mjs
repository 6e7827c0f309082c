// Records what the pinned CLIs print for one scripted conversation, as the dialects' fixtures in `__test__/recordings`.
// Amp needs its vendor's service, so `amp-fake.jsonl` comes from our fake, which follows Amp's documentation.
import { spawn } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { ROWS } from "../__test__/support/conformance.mjs";
import { PROGRAMS, Sandbox } from "../__test__/support/sandbox.mjs";
import { Engine } from "../index.cjs";
import { PI, ROOT } from "./toolchain.mjs";

/** Fields that no dialect reads, and that hold a vendor's prompts or describe this machine. */
const LEFT_OUT = ["systemPrompt", "dumpTools", "sections", "serverName", "installationId", "userAgent"];

function portable(recording, sandbox) {
  const trimmed = (line) =>
    LEFT_OUT.some((key) => line.includes(`"${key}":`))
      ? JSON.stringify(JSON.parse(line), (key, value) => (LEFT_OUT.includes(key) ? undefined : value))
      : line;
  // pi and omp also name a session's folder after the path, with dashes for its slashes.
  const text = recording
    .replace(/[^\n]+/g, trimmed)
    .replace(RegExp(sandbox.slice(1).replace(/\W/g, "."), "g"), "sandbox");
  if (text.includes(ROOT)) throw new Error(`A recording names ${ROOT}. Add its field to LEFT_OUT.`);
  return text;
}

/** `run` gets a new sandbox whose model is ready for `client`, and returns each recording's text by its name. */
async function record(client, { shell, write }, target, settings, run) {
  const box = await Sandbox.create(undefined, { harnesses: [client], settings, emptyHome: true, emptyProject: true });
  try {
    box.write("notes.txt", "the cache is stale\n");
    box.model.script(
      client,
      { thinking: "Where to look", text: "Reading the notes.", ...shell("cat notes.txt") },
      shell("cat missing.txt"),
      write(box.path(target)),
      { text: "It is the cache." },
    );
    for (const [name, text] of Object.entries(await run(box)))
      fs.writeFileSync(join(ROOT, "__test__/recordings", `${name}.jsonl`), portable(text, box.dir));
  } finally {
    await box.close();
  }
}

// Each run is refused its write: an `ask` run is read-only, and a `general` run may not write in `.git`.
for (const [name, harness, mode, transport] of [
  ["claude", "claude", "ask"],
  ["codex", "codex", "ask"],
  ["codex-server", "codex", "general"],
  ["opencode", "opencode", "general"],
  ["opencode-acp", "opencode", "general", "acp"],
  ["gemini-acp", "gemini", "general"],
  ["omp", "omp", "general"],
  ["amp-fake", "amp", "general"],
]) {
  const settings = { editShell: "allow", harnesses: { [harness]: { transport } } };
  await record(harness, ROWS[harness], mode === "ask" ? "new.txt" : ".git/new.txt", settings, async (box) => {
    // Through the engine, so that the CLI gets the flags that it gets in use.
    box.fake(harness, `#!/bin/sh\n${PROGRAMS[harness][harness]} "$@" | /usr/bin/tee ${box.path("~/stdout")}\n`);
    const caller = { id: name, cwd: box.cwd, env: box.env };
    const report = await new Engine(box.agentDir).delegate(caller, { harness, mode, task: "Look" });
    if (report.isError) throw new Error(report.text);
    return { [name]: box.read("~/stdout"), ...(name === "codex" && { "codex-log": codexLog(box) }) };
  });
}

// Only a controller starts pi in RPC mode, so the commands are sent from here. It is given no `write` tool.
await record("pi", ROWS.pi, "new.txt", undefined, async (box) => {
  const args = "--mode rpc --no-extensions --tools bash --model scripted/small --thinking low".split(" ");
  const session = ["--session-id", "11111111-1111-4111-8111-111111111111"];
  const pi = spawn(PI, [...args, ...session], { cwd: box.cwd, env: box.env, stdio: ["pipe", "pipe", "inherit"] });
  pi.stdin.write('{"id":"state","type":"get_state"}\n');
  let stdout = "";
  for await (const line of createInterface(pi.stdout)) {
    const { id, type } = JSON.parse(line);
    if (id === "state") pi.stdin.write('{"id":"prompt","type":"prompt","message":"Look"}\n');
    if (type === "agent_settled") pi.stdin.end();
    stdout += `${line}\n`;
  }
  return { pi: stdout };
});

/** The rest of Codex's log holds its vendor's prompts, and is not read. */
function codexLog(box) {
  const log = box.read(fs.globSync(`${box.home}/.codex/sessions/**/*.jsonl`)[0]).split("\n");
  return `${log.filter((line) => /"type":"(token_usage_record|token_count|task_started)"/.test(line)).join("\n")}\n`;
}
