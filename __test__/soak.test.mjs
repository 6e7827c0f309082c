// Mixed runs, jobs, fallbacks and applies under random steering, stops, Esc, reloads, session switches and kill -9. `npm run soak` does 1,000.
import assert from "node:assert/strict";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { ROWS } from "./support/conformance.mjs";
import { textOf, USAGE } from "./support/model-server.mjs";
import { limitFor } from "./support/outages.mjs";
import { Pi } from "./support/pi.mjs";
import { Sandbox, until } from "./support/sandbox.mjs";
import { idOf, newTask, work, writeAgent } from "./support/team.mjs";
import { needsLinux, test } from "./support/test.mjs";

const RUNS = Number(process.env.SOAK_RUNS ?? 40);
const SEED = Number(process.env.SOAK_SEED ?? 1);
const DEADLINE_MS = 120_000 + RUNS * 2000;
/** How often each is chosen. */
const WORKERS = { subagent: 12, pi: 2, devin: 2, amp: 2, claude: 1, codex: 1 };
/** The model that has met its usage limit. */
const LIMITED = "small-fast";
/** pi reads a whole session at each switch and restart, so a long soak moves on to new ones. */
const NEW_SESSIONS_EVERY_ROUNDS = 40;
const MAY_BE_GONE = { throwIfNoEntry: false };
const UPSETS = { none: 3, steer: 3, stop: 2, escape: 2, reload: 1, switch: 1, kill: 1 };

function generator(seed) {
  let state = seed;
  const below = (limit) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * limit);
  };
  const pick = (weights) => {
    const lots = Object.entries(weights).flatMap(([name, weight]) => Array(weight).fill(name));
    return lots[below(lots.length)];
  };
  return { below, pick };
}

const linesOf = (path) =>
  fs
    .readFileSync(path, "utf8")
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));

/** Returns a function that gives all journals' records. It parses only the lines that are new since its last call. */
function journalReader(box) {
  const [records, bytesRead] = [[], {}];
  return () => {
    for (const path of fs.globSync(`${box.agentDir}/delegate/sessions/*/journal.jsonl`)) {
      if (fs.statSync(path).size === bytesRead[path]) continue;
      const bytes = fs.readFileSync(path);
      const added = bytes.subarray(bytesRead[path] ?? 0, bytes.lastIndexOf("\n") + 1);
      bytesRead[path] = (bytesRead[path] ?? 0) + added.length;
      for (const line of added.toString().split("\n").filter(Boolean)) records.push(JSON.parse(line));
    }
    return records;
  };
}

const resultKeys = (mark) => (mark?.marks ? mark.marks.flatMap(resultKeys) : mark?.mark === "result" ? [mark.key] : []);

/** A job calls a tool or two and then answers. Returns the output tokens charged so far, by job. */
function scriptJobs(box) {
  const charged = {};
  const jobOf = ({ conversation }) =>
    !textOf(conversation).includes("Go on.") && textOf(conversation).match(/JOB-(\d+)-(\w+)/);
  box.model.clientOf = (request) => (jobOf(request) ? "job" : request.client);
  box.model.otherwise = async (request) => {
    const [, job, worker] = jobOf(request) || [];
    if (!job) return { text: "ok" };
    if (request.model === LIMITED) return limitFor("pi", Date.now() + 3_600_000);
    charged[job] = (charged[job] ?? 0) + USAGE.output;
    await sleep((job % 4) * 40);
    const { shell } = ROWS[worker] ?? ROWS.pi;
    if (request.text.includes("# Your verdict"))
      return { text: `VERDICT: ${request.text.includes("the last review") ? "approve" : "revise"}` };
    if (worker === "rounds" && request.conversation.at(-1).role !== "tool")
      return shell(`mkdir -p made; for half in a b; do echo ${charged[job]} > made/${job}-$half; done`);
    if (worker === "rounds") return { text: `Answer ${job}` };
    return charged[job] <= (job % 3) * USAGE.output ? shell("sleep 0.2") : { text: `Answer ${job}` };
  };
  return charged;
}

test(`${RUNS} runs with seed ${SEED}: each outcome arrives once, the spend is true, and nothing is left`, {
  timeout: DEADLINE_MS,
}, async (t) => {
  needsLinux();
  const box = await Sandbox.create(t, {
    harnesses: ["claude", "codex", "amp", "devin"],
    settings: { editShell: "allow", maxTranscripts: 5, fallbacks: { [`scripted/${LIMITED}`]: ["scripted/small"] } },
  });
  box.write(
    "~/.pi/agent/extensions/again.ts",
    `import v8 from "node:v8";
    export default (pi) => {
      pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });
      pi.registerCommand("heap", { async handler(_, ctx) {
        // Counting objects collects all garbage first.
        v8.queryObjects(WeakMap);
        await new Promise((resolve) => setTimeout(resolve, 1000));
        ctx.ui.notify(String(process.memoryUsage().heapUsed));
      } });
    };`,
  );
  const { below, pick } = generator(SEED);
  const charged = scriptJobs(box);
  const records = journalReader(box);
  const submitted = () => records().filter(({ type }) => type === "submitted");
  const runCount = () => submitted().filter(({ key }) => key.endsWith("/1")).length;

  writeAgent(box, "coder");
  let pi = await Pi.start(box, ["--approve"]);
  /** The last two are in use. */
  const sessions = [];
  const openSessions = async () => {
    for (const _session of [1, 2]) {
      await pi.send("new_session");
      await pi.turn();
      sessions.push((await pi.state()).sessionFile);
    }
  };
  await openSessions();
  const ask = (...calls) => {
    box.model.script("pi", { calls });
    return pi.send("prompt", { message: "Go on.", streamingBehavior: "followUp" });
  };
  const isIdle = async () => !(await pi.state()).isStreaming;
  let [jobs, rounds] = [0, 0];
  const job = () => {
    const worker = pick(WORKERS);
    const task = `JOB-${++jobs}-${worker}`;
    return worker === "subagent"
      ? { name: worker, input: { task } }
      : { name: "delegate", input: { task, harness: worker, background: below(3) > 0 } };
  };
  const special = () =>
    rounds % 2
      ? {
          name: "delegate",
          input: { task: `JOB-${++jobs}-rounds`, harness: "pi", reviewer: "pi", worktree: true, background: true },
        }
      : { name: "subagent", input: { task: `JOB-${++jobs}-fallback`, model: `scripted/${LIMITED}` } };
  /** A copy that a run works in refuses. */
  const applyOldest = () => {
    const patches = fs.globSync(`${box.agentDir}/delegate/worktrees/*/*/changes.patch`);
    const [oldest] = patches.sort(
      (a, b) => (fs.statSync(a, MAY_BE_GONE)?.mtimeMs ?? 0) - (fs.statSync(b, MAY_BE_GONE)?.mtimeMs ?? 0),
    );
    return oldest && `/delegate apply ${oldest.split("/").at(-2)}`;
  };
  const recentId = () =>
    submitted()
      .slice(-200)
      .sort((a, b) => a.transcript.split("/").at(-1).localeCompare(b.transcript.split("/").at(-1)))
      .at(-1 - below(4))
      ?.key.split("/")[1] ?? "a1";
  const upsets = {
    none: () => {},
    steer: () => ask({ name: "subagent_message", input: { id: recentId(), message: "One more thing" } }),
    stop: () => ask({ name: "subagent_stop", input: { id: recentId() } }),
    escape: () => pi.send("abort"),
    reload: () => pi.until("a pause", isIdle).then(() => pi.type("/again")),
    switch: () => pi.send("switch_session", { sessionPath: sessions.at(below(2) - 2) }),
    async kill() {
      if (applyOldest()) pi.post("prompt", { message: applyOldest() });
      await sleep(below(200));
      await pi.kill();
      // pi's own locks go stale only after ten seconds. An agent's pi that is still ending may remove its own.
      for (const lock of fs.globSync(`${box.agentDir}/*.json.lock`)) fs.rmSync(lock, { recursive: true, force: true });
      pi = await Pi.start(box, ["--approve", "--session", sessions.at(below(2) - 2)]);
    },
  };
  const settle = async () => {
    const allEnded = () => records().filter(({ type }) => type === "delivered").length >= submitted().length;
    await until(
      "every result to be delivered",
      async () => {
        for (const sessionPath of sessions.slice(-2)) {
          await pi.send("switch_session", { sessionPath });
          await sleep(300);
          await pi.until("a pause", isIdle);
        }
        return allEnded();
      },
      120_000,
    );
  };
  const create = async (title) => {
    const before = pi.events.length;
    await ask(...work("create_task", newTask(title)).calls);
    const isIt = ({ type, toolName }) => type === "tool_execution_end" && toolName === "split_work";
    const { isError, result } = await pi.until("the task", () => pi.events.slice(before).find(isIt));
    // A wake-up that began before `/split on` takes the scripted call, and lacks the tool.
    if (isError && /Tool split_work not found/.test(result.content[0].text)) return create(title);
    assert.ok(!isError, result.content[0].text);
    return pi.until(`the folder of ${title}`, () => idOf(box, title));
  };
  const moveOn = async () => {
    await settle();
    await openSessions();
    // The test's own records would grow with the square of the conversation.
    box.model.requests.length = pi.events.length = 0;
    console.error(`${runCount()} of ${RUNS} runs`);
  };
  const round = async (weights) => {
    const isControlled = rounds++ % 5 === 1;
    await pi.type(`/split ${isControlled ? "on" : "off"}`);
    if (isControlled) {
      const title = `JOB-${++jobs}-agent`;
      await ask(...work("dispatch", { id: await create(title), name: "coder" }).calls);
    } else await ask(...Array.from({ length: 1 + below(5) }, job), special());
    await sleep(below(500));
    const upset = pick(weights);
    await upsets[upset]();
    const { commands } = await pi.send("get_commands");
    const complaints = [pi.stderr, pi.notices.slice(-3), pi.events.filter(({ type }) => type === "extension_error")];
    assert.ok(
      commands.some(({ name }) => name === "split"),
      `After ${upset}: ${JSON.stringify(complaints)}`,
    );
    await pi.until("a pause", isIdle);
    if (applyOldest()) await pi.type(applyOldest());
    if (rounds % NEW_SESSIONS_EVERY_ROUNDS === 0) await moveOn();
  };
  const footprint = async () => {
    box.model.closeIdleConnections();
    await pi.type("/heap");
    const proc = `/proc/${pi.process.pid}`;
    return {
      files: fs.readdirSync(`${proc}/fd`).flatMap((fd) => {
        try {
          return fs.readlinkSync(`${proc}/fd/${fd}`).replace(/:\[\d+\]/, "");
        } catch {
          return []; // It has been closed.
        }
      }),
      heapMebibytes: pi.notices.at(-1) / 2 ** 20,
      mebibytes: fs.readFileSync(`${proc}/status`, "utf8").match(/VmRSS:\s*(\d+)/)[1] / 1024,
    };
  };

  // The last half is one process, in which a leak would show.
  while (runCount() < RUNS / 2) await round(UPSETS);
  while (runCount() < RUNS * 0.75) await round({ ...UPSETS, kill: 0 });
  await settle();
  const before = await footprint();
  while (runCount() < RUNS) await round({ ...UPSETS, kill: 0 });
  await settle();
  for (let left = RUNS; left && applyOldest(); left--) await pi.type(applyOldest());
  const after = await footprint();
  await pi.quit();

  const arrived = sessions
    .flatMap(linesOf)
    .flatMap((entry) => resultKeys((entry.type === "custom_message" ? entry : entry.message)?.details?.deputy));
  assert.deepEqual(
    arrived.sort(),
    submitted()
      .map(({ key }) => key)
      .sort(),
  );

  const outcomes = new Map(
    records()
      .filter(({ type }) => type === "ended")
      .map(({ key, outcome }) => [key, outcome]),
  );
  const runs = Object.values(Object.groupBy(submitted(), ({ key }) => key.replace(/\/\d+$/, "")));
  for (const attempts of runs) {
    const ends = attempts.map(({ key }) => outcomes.get(key));
    const counted = ends.reduce((sum, { standing }) => sum + standing.spend.tokens.output, 0);
    const expected = charged[JSON.stringify(attempts[0].spec).match(/JOB-(\d+)/i)[1]] ?? 0;
    const isExcused = ends.some(({ standing }) => standing.spend.incomplete) && counted <= expected;
    assert.ok(
      counted === expected || isExcused,
      `${expected} output tokens were charged: ${JSON.stringify([attempts[0], ends])}`,
    );
    assert.deepEqual(
      ends.filter(({ reason }) => !["completed", "stopped", "interrupted"].includes(reason)),
      [],
    );
  }

  const ended = [...outcomes.values()].map(({ standing }) => standing);
  const approved = ended.filter(({ review }) => review?.verdict === "approve");
  for (const { rounds } of approved) assert.equal(rounds.at(-1).steps.at(-1), "pi approved");
  const applied = fs.readdirSync(box.path("made")).filter((name) => name.endsWith("-a"));
  for (const name of applied) assert.equal(box.read(`made/${name}`), box.read(`made/${name.replace("-a", "-b")}`));
  for (const { changes } of approved) assert.ok(box.exists(changes.files[0]), changes.files[0]);
  const covered = {
    approved: approved.length,
    fallbacks: ended.filter(({ hops }) => hops).length,
    applies: applied.length,
  };
  assert.ok(Object.values(covered).every(Boolean), JSON.stringify(covered));
  t.diagnostic(JSON.stringify(covered));

  assert.deepEqual([box.processes(), fs.readdirSync(`${box.agentDir}/delegate/owners`)], [[], []]);
  for (const path of fs.globSync(`${box.cwd}/.pi/tracker/*/state.json`))
    assert.notEqual(JSON.parse(box.read(path)).status, "running");
  for (const path of fs.globSync(`${box.agentDir}/delegate/**/*.{json,jsonl}`)) assert.ok(linesOf(path).length, path);
  const reasons = Object.entries(Object.groupBy(outcomes.values(), ({ reason }) => reason)).map(
    ([reason, all]) => `${all.length} ${reason}`,
  );
  const sizes = [before, after].map(
    ({ files, heapMebibytes, mebibytes }) =>
      `${files.length} files, ${Math.round(heapMebibytes)} MiB of heap, ${Math.round(mebibytes)} MiB resident`,
  );
  t.diagnostic(`${runs.length} runs; attempts: ${reasons.join(", ")}; from ${sizes.join(" to ")}`);
  const footprints = JSON.stringify({ before, after });
  assert.ok(after.files.length <= before.files.length + 2, footprints);
  assert.ok(after.heapMebibytes <= before.heapMebibytes * 1.25, footprints);
  assert.ok(after.mebibytes <= before.mebibytes * 1.25 + 30, footprints);
});
