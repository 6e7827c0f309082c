// One measurement: supervises the streams with pi-deputy or with plain Node, and prints what it cost.
import fs from "node:fs";
import { join } from "node:path";

const [supervisor, streamFolder, output, streams, repeats] = process.argv.slice(2);

const claude = join(output, "bin/claude");
fs.mkdirSync(join(output, "bin"), { recursive: true });
fs.writeFileSync(claude, `#!/bin/sh\ncd ${streamFolder}\nexec /bin/cat head ${"body ".repeat(repeats)}foot\n`, {
  mode: 0o755,
});
fs.writeFileSync(join(output, "settings.json"), JSON.stringify({ delegate: { maxConcurrent: 0 } }));

let snapshots = 0;
const listener = () => {
  snapshots++;
};

/** Each gives a function that supervises one stream and resolves to the number of turns in it. */
const SUPERVISORS = {
  async deputy() {
    const { Engine } = await import("../index.cjs");
    const engine = new Engine(output, listener);
    return async (id) => {
      const caller = { id: `${id}`, cwd: output, env: { PATH: join(output, "bin"), HOME: output } };
      const { isError, text, details } = await engine.delegate(caller, { task: "Stream" });
      if (isError) throw new Error(text);
      return details.numTurns;
    };
  },
  async node() {
    const { plainSupervisor } = await import("./plain-supervisor.mjs");
    const supervise = plainSupervisor(listener);
    return async (id) => (await supervise(claude, join(output, `${id}.md`))).turns;
  },
};

const supervise = await SUPERVISORS[supervisor]();
const [began, cpuBefore] = [performance.now(), process.threadCpuUsage()];
const turns = await Promise.all(Array.from({ length: streams }, (_, id) => supervise(id)));
const { user, system } = process.threadCpuUsage(cpuBefore);
const seconds = (performance.now() - began) / 1000;
// Not `maxRSS`, which a process inherits from the one that forked it.
const peakMB = (fs.readFileSync("/proc/self/status", "utf8").match(/VmHWM:\s*(\d+)/)[1] * 1024) / 1e6;
console.log(JSON.stringify({ turns, snapshots, seconds, threadMs: (user + system) / 1000, peakMB }));
