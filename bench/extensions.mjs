// The extensions that the benchmarks compare, and the world in which each is measured.
import fs from "node:fs";
import { join } from "node:path";
import { textOf } from "../__test__/support/model-server.mjs";
import { Pi } from "../__test__/support/pi.mjs";
import { Sandbox } from "../__test__/support/sandbox.mjs";
import { pinned, ROOT } from "../scripts/toolchain.mjs";
import { spread } from "./figures.mjs";

const { encode } = await import(pinned("peers", "gpt-tokenizer/esm/encoding/o200k_base.js"));

export const tokensIn = (text) => encode(text).length;

const ALL = {
  "pi-deputy": { path: ROOT, spawn: (task) => ({ name: "subagent", input: { task } }) },
  tintin: {
    path: pinned("peers", "@tintinweb/pi-subagents"),
    spawn: (prompt) => ({
      name: "Agent",
      input: { subagent_type: "general-purpose", description: "Job", prompt, run_in_background: true },
    }),
  },
  nico: {
    path: pinned("peers", "pi-subagents"),
    spawn: (task) => ({ name: "subagent", input: { agent: "delegate", task, async: true } }),
  },
};

/** `BENCH_WITHOUT=nico` leaves out the slowest. */
export const EXTENSIONS = Object.entries(ALL).filter(([name]) => name !== process.env.BENCH_WITHOUT);

/** From pi's own examples: two guards, a tool with state, a prompt addition and a status line. */
export const ORDINARY = ["permission-gate", "protected-paths", "todo", "claude-rules", "status-line"];

/** Measures in a home that has `extension`, and of pi's examples those named in `others`. */
export async function inSandbox(extension, measure, others = []) {
  // They stay where they are, because pi caches what it has compiled by the path.
  const examples = pinned("host", "@earendil-works/pi-coding-agent/examples/extensions");
  const box = await Sandbox.create(undefined, {
    emptyHome: true,
    emptyProject: true,
    harnesses: [],
    pi: { packages: extension ? [extension.path] : [], extensions: others.map((name) => join(examples, `${name}.ts`)) },
  });
  box.model.clientOf = ({ conversation }) =>
    conversation.some(({ content }) => /^Go on\.$/m.test(textOf(content))) ? "pi" : "child";
  box.spawning = (count) => ({
    calls: Array.from({ length: count }, (_, index) => extension.spawn(`Report on part ${index}.`)),
  });
  try {
    return await measure(box);
  } finally {
    await box.close();
  }
}

export async function start(box, args) {
  const pi = await Pi.start(box, args);
  pi.answer = ({ options }) => options?.find((option) => /take the work/.test(option)) ?? options?.[0] ?? true;
  return pi;
}

/** Code that an extension loads on first use is compiled only once after it changes. */
export async function fillCompileCache(box) {
  box.model.script("child", { text: "FINDING" });
  const pi = await start(box);
  await pi.turn(box.spawning(1));
  await pi.until("the wake-up", () => box.model.from("pi").some(({ text }) => text.includes("FINDING")));
}

export const rssMiB = (pid) =>
  (fs.readFileSync(`/proc/${pid}/status`, "utf8").match(/VmRSS:\s*(\d+)/)?.[1] ?? 0) / 1024;

/** Samples, by row and extension. */
export class Comparison {
  #rows = {};

  add(row, name, ...values) {
    this.#rows[row] ??= {};
    this.#rows[row][name] = [...this.of(row, name), ...values];
  }

  of(row, name = "pi-deputy") {
    return this.#rows[row][name] ?? [];
  }

  print() {
    const mapValues = (object, map) => Object.fromEntries(Object.entries(object).map(([key, one]) => [key, map(one)]));
    console.table(mapValues(this.#rows, (row) => mapValues(row, spread)));
  }
}
