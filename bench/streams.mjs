// The supervisor beside one in plain Node, on 10 streams of Claude Code output. `docs/performance.md` has the method.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { judge, median, spread } from "./figures.mjs";
import { writeStream } from "./stream.mjs";

const STREAMS = 10;
const STREAM_BYTES = 100e6;
const ROUNDS = 3;

const folder = fs.mkdtempSync(join(tmpdir(), "pi-deputy-bench-"));
process.on("exit", () => fs.rmSync(folder, { recursive: true }));
const { bytes, lines, requests } = writeStream(folder, STREAM_BYTES);
console.log(
  `${STREAMS} streams of ${(bytes / 1e6).toFixed(0)} MB and ${lines} lines each, ${ROUNDS} interleaved rounds\n`,
);

/** Each measurement is a process of its own, so that its peak memory is its own. */
function measure(supervisor, repeats) {
  const output = join(folder, "output");
  const args = [join(import.meta.dirname, "supervise.mjs"), supervisor, folder, output, STREAMS, repeats];
  const figures = JSON.parse(execFileSync(process.execPath, args.map(String), { encoding: "utf8" }));
  // Proves that every line of every stream was read.
  assert.deepEqual(figures.turns, Array(STREAMS).fill(requests * repeats));
  const transcripts = fs.globSync(`${output}/**/*.md`);
  figures.transcriptMB = transcripts.reduce((sum, path) => sum + fs.statSync(path).size, 0) / 1e6;
  fs.rmSync(output, { recursive: true });
  return figures;
}

const rounds = Array.from({ length: ROUNDS }, () => ({ node: measure("node", 1), deputy: measure("deputy", 1) }));
const long = measure("deputy", 10);
const row = (runs) =>
  Object.fromEntries(
    Object.entries({
      "wall s": "seconds",
      "JS thread CPU ms": "threadMs",
      "peak RSS MB": "peakMB",
      "transcripts MB": "transcriptMB",
    }).map(([title, name]) => [title, spread(runs.map((run) => run[name]))]),
  );
console.table({
  "plain Node": row(rounds.map(({ node }) => node)),
  "pi-deputy": row(rounds.map(({ deputy }) => deputy)),
  "pi-deputy, 10× longer": row([long]),
});

judge(
  "Throughput, times plain Node's",
  rounds.map(({ node, deputy }) => node.seconds / deputy.seconds),
  { atLeast: 4 },
);
judge(
  "JavaScript-thread CPU, % of plain Node's",
  rounds.map(({ node, deputy }) => (100 * deputy.threadMs) / node.threadMs),
  { atMost: 2 },
);
judge("Peak memory on 10× longer streams, times", [long.peakMB / median(rounds.map(({ deputy }) => deputy.peakMB))], {
  atMost: 1.25,
});
