// Records what the pinned CLIs print for one scripted conversation, as the dialects' fixtures in `__test__/recordings`.
import fs from "node:fs";
import { join } from "node:path";
import { HARNESSES } from "../__test__/support/harnesses.mjs";
import { Sandbox } from "../__test__/support/sandbox.mjs";
import { Engine } from "../index.cjs";
import { pinned, ROOT } from "./toolchain.mjs";

const box = await Sandbox.create(undefined, { emptyHome: true, emptyProject: true });
const save = (name, text) =>
  fs.writeFileSync(join(ROOT, "__test__/recordings", name), text.replaceAll(box.dir, "/sandbox"));
box.write("notes.txt", "the cache is stale\n");

for (const [harness, { shell, write }] of Object.entries(HARNESSES)) {
  // Through the engine, so that the CLI gets the flags that it gets in use.
  const copy = box.path(`~/${harness}.jsonl`);
  box.fake(harness, `#!/bin/sh\n${pinned("harnesses", ".bin", harness)} "$@" | /usr/bin/tee ${copy}\n`);
  box.model.script(
    harness,
    { thinking: "Where to look", text: "Reading the notes.", ...shell("cat notes.txt") },
    shell("cat missing.txt"),
    write(box.path("new.txt")),
    { text: "It is the cache." },
  );
  const report = await new Engine(box.agentDir).delegate(
    { id: harness, cwd: box.cwd, env: box.env },
    { harness, mode: "ask", task: "Look" },
  );
  if (report.isError) throw new Error(report.text);
  save(`${harness}.jsonl`, box.read(copy));
}

// The rest of Codex's log holds its vendor's prompts, and is not read.
const log = box.read(fs.globSync(`${box.home}/.codex/sessions/**/*.jsonl`)[0]).split("\n");
save(
  "codex-log.jsonl",
  `${log.filter((line) => /"type":"(token_usage_record|token_count|task_started)"/.test(line)).join("\n")}\n`,
);
await box.close();
