// A short delegated Claude Code run beside the same CLI run directly. `docs/performance.md` has the method.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { call, Pi } from "../__test__/support/pi.mjs";
import { Sandbox } from "../__test__/support/sandbox.mjs";
import { judge, spread } from "./figures.mjs";

const ROUNDS = 61;
const FLAGS =
  "-p --verbose --output-format stream-json --permission-mode dontAsk --restricted --strict-mcp-config --tools Read,Grep,Glob,Bash";

const box = await Sandbox.create(undefined, { emptyHome: true, emptyProject: true });
box.sh("git init -q");
const pi = await Pi.start(box);

async function direct() {
  const began = performance.now();
  const claude = spawn("claude", FLAGS.split(" "), { cwd: box.cwd, env: box.env });
  claude.stdin.end("Say ok");
  const [output] = await Promise.all([text(claude.stdout), once(claude, "exit")]);
  assert.match(output, /"is_error":false/);
  return performance.now() - began;
}

/** From the end of the parent's reply with the call, to its request with the result. */
async function delegated() {
  await pi.turn(call("delegate", { harness: "claude", mode: "ask", task: "Say ok" }));
  assert.equal(pi.lastToolResult.isError, false);
  const [asking, answered] = box.model.from("pi").slice(-2);
  return answered.at - asking.answeredAt;
}

const rounds = [];
for (let round = 0; round <= ROUNDS; round++) rounds.push({ direct: await direct(), delegated: await delegated() });
await box.close();
// The first round fills the caches.
const measured = rounds.slice(1);
for (const name of ["direct", "delegated"]) console.log(`${name}, ms: ${spread(measured.map((round) => round[name]))}`);
judge(
  "A short Claude run, times the CLI alone",
  measured.map((round) => round.delegated / round.direct),
  { atMost: 1.1 },
);
