// pi-deputy's subagents beside both peers, in the real pi. `docs/performance.md` has the method.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { never, textOf } from "../__test__/support/model-server.mjs";
import { call, Pi } from "../__test__/support/pi.mjs";
import { Sandbox, until } from "../__test__/support/sandbox.mjs";
import { Terminal } from "../__test__/support/terminal.mjs";
import { pinned, ROOT } from "../scripts/toolchain.mjs";
import { judge, median, spread } from "./figures.mjs";

const { encode } = await import(pinned("peers", "gpt-tokenizer/esm/encoding/o200k_base.js"));

const SPAWNS = 9;
const STARTS = { warm: 11, cold: 11 };
const TICK_MS = 10;
/** V8 collects garbage once, some seconds after any work. The window holds that, and is long enough not to be all that. */
const WAITING_MS = 45_000;
const EXTENSIONS = {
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

async function inSandbox(extension, measure, { emptyHome = true } = {}) {
  const box = await Sandbox.create(undefined, {
    emptyHome,
    emptyProject: true,
    harnesses: [],
    pi: { packages: extension ? [extension.path] : [] },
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

async function start(box) {
  const pi = await Pi.start(box);
  pi.answer = ({ options }) => options?.find((option) => /take the work/.test(option)) ?? options?.[0] ?? true;
  return pi;
}

/** Summed over every process in the sandbox. */
function total(box, read) {
  return box
    .processes()
    .reduce((sum, { pid, command }) => (command.includes("tmux") ? sum : sum + read(`/proc/${pid}`)), 0);
}
const rssMiB = (proc) => (fs.readFileSync(`${proc}/status`, "utf8").match(/VmRSS:\s*(\d+)/)?.[1] ?? 0) / 1024;
const cpuMs = (proc) =>
  fs
    .globSync(`${proc}/task/*/schedstat`)
    .reduce((sum, path) => sum + fs.readFileSync(path, "utf8").split(" ")[0] / 1e6, 0);

async function requestTokens(box) {
  const pi = await start(box);
  await pi.turn();
  await pi.quit();
  const { conversation, body } = box.model.from("pi")[0];
  const prompt = conversation.map(({ content }) => textOf(content)).join("\n");
  return encode(prompt.replaceAll(box.dir, "")).length + encode(JSON.stringify(body.tools)).length;
}

/** pi's CPU time until it answers its first command. Cold is without any compile cache. */
async function startUp(box, isCold) {
  if (isCold) for (const cache of ["jiti", "node-compile-cache"]) fs.rmSync(`${box.dir}/tmp/${cache}`);
  const pi = await start(box);
  const [utime, stime] = fs.readFileSync(`/proc/${pi.process.pid}/stat`, "utf8").split(") ")[1].split(" ").slice(11);
  await pi.quit();
  return (Number(utime) + Number(stime)) * TICK_MS;
}

/** Code that an extension loads on first use is compiled only once after it changes. */
async function fillCompileCache(box) {
  box.model.script("child", { text: "FINDING" });
  const pi = await start(box);
  await pi.turn(box.spawning(1));
  await pi.until("the wake-up", () => box.model.from("pi").some(({ text }) => text.includes("FINDING")));
}

async function latencies(box) {
  const pi = await start(box);
  const [toChild, toParent] = [[], []];
  for (let index = 0; index <= SPAWNS; index++) {
    const marker = `FINDING-${index}-`;
    const asking = box.model.from("pi").length;
    box.model.script("child", () => sleep(700, { text: marker }));
    await pi.turn(box.spawning(1));
    const woken = await pi.until("the wake-up", () => box.model.from("pi").find(({ text }) => text.includes(marker)));
    const child = box.model.from("child").at(-1);
    toChild.push(child.at - box.model.from("pi")[asking].answeredAt);
    toParent.push(woken.at - child.answeredAt);
    await sleep(600);
  }
  // The first spawn also loads code.
  return { firstSpawn: toChild[0], toChild: toChild.slice(1), toParent: toParent.slice(1) };
}

async function memory(box) {
  box.model.script("child", ...Array(10).fill(never));
  await (await start(box)).turn(box.spawning(10));
  await until("10 children", () => box.model.from("child").length === 10, 180_000);
  await sleep(2000);
  return total(box, rssMiB);
}

async function waitingCpu(box) {
  box.model.script("pi", box.spawning(3));
  box.model.script("child", ...Array(3).fill(call("bash", { command: "sleep 300" })));
  const terminal = await Terminal.start(box);
  await terminal.enter("Go on.");
  const sleepers = () => box.processes().filter(({ command }) => command === "sleep 300").length;
  await until(
    "3 waiting children",
    () => sleepers() === 3 || (/take the work/.test(terminal.screen) && terminal.press("Enter")),
    60_000,
  );
  await sleep(3000);
  const before = total(box, cpuMs);
  await sleep(WAITING_MS);
  return (100 * (total(box, cpuMs) - before)) / WAITING_MS;
}

const bareTokens = await inSandbox(undefined, requestTokens);
const figures = {};
for (const [name, extension] of Object.entries(EXTENSIONS)) {
  await inSandbox(extension, fillCompileCache);
  figures[name] = {
    tokens: (await inSandbox(extension, requestTokens)) - bareTokens,
    ...(await inSandbox(extension, latencies)),
    besideOthers: (await inSandbox(extension, latencies, { emptyHome: false })).toChild,
    rss: [],
    warm: [],
    cold: [],
  };
  figures[name].cpu = await inSandbox(extension, waitingCpu);
}
for (let round = 0; round < 3; round++) {
  for (const [name, extension] of Object.entries(EXTENSIONS))
    figures[name].rss.push(await inSandbox(extension, memory));
}

for (const [kind, rounds] of Object.entries(STARTS)) {
  for (let round = 0; round < rounds; round++) {
    const measure = (box) => startUp(box, kind === "cold");
    const bare = await inSandbox(undefined, measure);
    for (const [name, extension] of Object.entries(EXTENSIONS))
      figures[name][kind].push((await inSandbox(extension, measure)) / bare);
  }
}

const rows = {
  "Warm start CPU, times bare pi": ({ warm }) => warm,
  "Cold start CPU, times bare pi": ({ cold }) => cold,
  "Tokens added to a request": ({ tokens }) => [tokens],
  "Call to child's request, ms": ({ toChild }) => toChild,
  "The same, first spawn, ms": ({ firstSpawn }) => [firstSpawn],
  "The same, with two other extensions, ms": ({ besideOthers }) => besideOthers,
  "Child's end to parent's request, ms": ({ toParent }) => toParent,
  "RSS with 10 children, MiB": ({ rss }) => rss,
  "CPU while 3 wait, % of a core": ({ cpu }) => [cpu],
};
const cells = (pick) => Object.fromEntries(Object.entries(figures).map(([name, own]) => [name, spread(pick(own))]));
console.table(Object.fromEntries(Object.entries(rows).map(([title, pick]) => [title, cells(pick)])));

const { "pi-deputy": ours, tintin } = figures;
const timesTintin = (name) => ours[name].map((value) => value / median(tintin[name]));
judge("Warm start CPU, times bare pi", ours.warm, { atMost: 1.2 });
judge("Cold start CPU, times bare pi", ours.cold, { atMost: 1.8 });
judge("Tokens added", [ours.tokens], { atMost: 700 });
judge("Call to child's request, times tintin", timesTintin("toChild"), { atMost: 0.9 });
judge("Child's end to parent's request, times tintin", timesTintin("toParent"), { atMost: 0.15 });
judge("Memory, times tintin", timesTintin("rss"), { atMost: 1 });
judge("CPU while children wait, % of a core", [ours.cpu], { atMost: 1 });
