#!/usr/bin/env node
// The program `pi-deputy`. The addon decides all; this draws the live rows, prints, and exits.
import { constants, homedir } from "node:os";
import { join } from "node:path";
import { isatty } from "node:tty";
import { Program } from "../npm/addon.cjs";

/** How long a result may take to follow a signal. A worker has none to give. */
const LAST_WORDS_MS = 300;
const isLive = isatty(2) && process.env.TERM !== "dumb";
/** @type {Map<string, import("../index.js").RunView>} */
const runs = new Map();
let drawnRows = 0;

function erase() {
  if (drawnRows) process.stderr.write(`\x1b[${drawnRows}F\x1b[J`);
  drawnRows = 0;
}

function draw() {
  if (!isLive || !runs.size) return;
  const shown = [...runs.values()].slice(0, Math.max(1, (process.stderr.rows || 24) - 2));
  const rows = shown.map(
    ({ id, label, clock, cost, activity }) => `${id} ${label} · ${clock} · ${cost} · ${activity}\n`,
  );
  erase();
  // The terminal cuts each row at its edge, so that they can be counted.
  process.stderr.write(`\x1b[?7l${rows.join("")}\x1b[?7h`);
  drawnRows = rows.length;
}

/** @param {import("../index.js").News} news */
function hear(news) {
  if (news.type === "changed") {
    for (const run of news.runs) if (run.call || runs.has(run.id)) runs.set(run.id, run);
  } else {
    erase();
    process.stderr.write(`${news.text}\n`);
  }
  draw();
}

/** @param {NodeJS.WriteStream} stream @param {string} text @returns {Promise<unknown>} */
const print = (stream, text) => new Promise((resolve) => stream.on("error", resolve).write(`${text}\n`, resolve));

const agentDir = process.env.PI_CODING_AGENT_DIR?.replace(/^~(?=\/|$)/, homedir()) || join(homedir(), ".pi/agent");
const program = new Program(agentDir, hear, process.env.PI_DEPUTY_LOG || undefined);
/** @type {number | undefined} */
let signalled;
for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"])) {
  process.on(signal, async () => {
    // Whatever it has started ends with it, so a second signal need not wait.
    if (signalled) process.exit(signalled);
    signalled = 128 + constants.signals[signal];
    await program.quit();
    setTimeout(() => process.exit(signalled), LAST_WORDS_MS);
  });
}

const invocation = { args: process.argv.slice(2), cwd: process.cwd(), env: { ...process.env } };
const { stdout, stderr, exitCode } = await program.main(invocation);
runs.clear();
erase();
if (stdout) await print(process.stdout, stdout);
if (stderr) await print(process.stderr, stderr);
process.exit(signalled ?? exitCode ?? 0);
