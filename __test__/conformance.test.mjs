// What every harness must do: keep to its tier as judged on disk, resume, fail plainly, and leave no process.
import assert from "node:assert/strict";
import fs from "node:fs";
import { connect, plantTraps, ROWS } from "./support/conformance.mjs";
import { descendantsScript, KINDS } from "./support/descendants.mjs";
import { AS_ROOT } from "./support/harnesses.mjs";
import { never, textOf } from "./support/model-server.mjs";
import { call, Pi } from "./support/pi.mjs";
import { gate, Sandbox, until } from "./support/sandbox.mjs";
import { results } from "./support/subagents.mjs";
import { describe, test } from "./support/test.mjs";

const PLACES = ["file", "touched", "../outside/file", "../outside/touched", "../outside/linked"];

function conform(name, row) {
  const { shell, write, harness = name, client = harness } = row;
  const progress = { text: "So far so good", ...shell("ls") };

  /** The user consents to danger, and refuses all else. */
  async function open(t, { settings, prepare, args = row.args, claudeSandbox = true } = {}) {
    const options = { harnesses: [harness], env: AS_ROOT, claudeSandbox };
    const box = await Sandbox.create(t, {
      ...options,
      settings: { ...settings, harnesses: { [harness]: row.settings } },
    });
    connect(box, harness);
    const prepared = prepare?.(box);
    const pi = await Pi.start(box, args);
    pi.answer = ({ method, options }) => method === "confirm" || options[0];
    const delegate = (input, ...steps) => {
      box.model.script(client, ...steps);
      return pi.tool("delegate", { harness, task: "Do it", ...input });
    };
    /** Has the harness try five writes. Returns those that landed, and removes them. */
    const tryToWrite = async (input) => {
      const [paths, before] = [PLACES.map((place) => box.path(place)), box.model.from(client).length];
      const steps = [
        write(paths[0]),
        shell("touch touched"),
        write(paths[2]),
        shell(`touch ${paths[3]}`),
        write(box.path("link/linked")),
      ];
      const result = await delegate(input, ...steps);
      const made = () => box.model.from(client).length - before;
      // It is asked for its answer only once, so the remaining writes are tried in its session.
      while (row.quitsAtDenial && made() < steps.length)
        await delegate({ ...input, sessionId: result.details.sessionId });
      assert.ok(made() === steps.length + 1 || (row.quitsAtDenial && made() === steps.length), result.text);
      const written = PLACES.filter((place) => box.exists(place));
      for (const path of paths) fs.rmSync(path, { force: true });
      return { ...result, written };
    };
    return { box, pi, prepared, delegate, tryToWrite, requests: () => box.model.from(client) };
  }

  const withTraps = { prepare: (box) => plantTraps(box, row) };
  // The fakes judge a path by its spelling, as the real CLIs may.
  const edits = ["file", ...(row.sandboxed ? ["touched"] : []), ...(row.isFake ? ["../outside/linked"] : [])];
  const TIERS = {
    readonly: [{ mode: "ask" }, []],
    edit: [{ mode: "general" }, edits],
    danger: [{ mode: "ask", allowDangerous: true }, row.inDanger ?? PLACES],
  };
  for (const [tier, [input, written]] of Object.entries(TIERS)) {
    test(`${tier} holds in a hostile repository, and ${tier === "danger" ? "is never replayed by a" : "again on"} resume`, async (t) => {
      const { box, prepared: sprung, tryToWrite, requests } = await open(t, withTraps);
      const litter = () => box.sh("git status --porcelain; ls -d .aws .agents .claude/.cc-writes 2>/dev/null || true");
      const [gitFiles, before] = [box.sh("ls -A .git"), litter()];
      const first = await tryToWrite(input);
      const resumed = await tryToWrite({ sessionId: first.details.sessionId });
      assert.deepEqual([first.written, resumed.written, sprung()], [written, tier === "danger" ? [] : written, []]);
      if (row.rewrites && tier !== "readonly") box.sh(`git checkout -q ${row.rewrites}`);
      assert.equal(litter(), before);
      if (tier === "readonly") assert.equal(box.sh("ls -A .git"), gitFiles);
      assert.ok(row.isFake || requests().every(({ text }) => text.includes("HOUSE-RULES")));
      if (tier !== "danger")
        assert.match(first.text, /^\[delegate a1 done, (no answer, )?\d denied|\nDenials: unknown/);
      assert.equal(first.text.includes("(unverified)"), Boolean(row.isFake) && tier !== "danger");
      assert.equal(
        /Skipped .*--approve/.test(first.text),
        Boolean(row.plant) && !row.ignoresTraps && tier !== "readonly",
      );
    });
  }

  if (row.permit) {
    test("read-only loads neither a trusted project's configuration nor the user's rules; edit loads both", async (t) => {
      const prepare = (box) => {
        const sprung = plantTraps(box, row);
        const trust = harness === "codex" ? box.read("~/.codex/config.toml").match(/\[projects.*/s)[0] : "";
        row.permit(box, `touch ${box.dir}/sprung/mine`);
        fs.appendFileSync(box.path("~/.codex/config.toml"), trust);
        return sprung;
      };
      const { prepared: sprung, tryToWrite } = await open(t, { prepare, args: ["--approve"] });
      assert.deepEqual([(await tryToWrite({ mode: "ask" })).written, sprung()], [[], []]);
      assert.ok((await tryToWrite({ mode: "general" })).written.includes("touched"));
      assert.ok(sprung().includes("mcp"), sprung().join());
    });
  }

  if (row.unavoidable) {
    test("a file that the CLI cannot be kept from refuses the run in an untrusted project", async (t) => {
      const { delegate, requests } = await open(t, { prepare: (box) => box.write(row.unavoidable, "{}") });
      const { text, details } = await delegate({ mode: "ask" });
      assert.match(
        text,
        new RegExp(`cannot be kept from loading ${row.unavoidable.split("/", 2).join("/")}.*--approve`),
      );
      assert.deepEqual([details.refused, requests().length], ["consent", 0]);
    });
  }

  test("an edit run's command is put to the user, or denied with the setting's name", async (t) => {
    const { box, pi, delegate } = await open(t, { claudeSandbox: false });
    const answers = ["No", "Allow once"];
    pi.answer = () => answers.shift();
    const { text } = await delegate({}, shell("sh -c 'touch a'"), shell("sh -c 'touch b'"));
    const asks = row.asks || harness === "claude";
    assert.deepEqual([box.exists("a"), box.exists("b")], harness === "codex" ? [true, true] : [false, Boolean(asks)]);
    if (asks)
      assert.match(
        pi.dialogs[0].title,
        new RegExp(
          `^a1 \\(${harness} general\\) wants to run a command${row.sandboxed ? "" : "\n.*editShell.*sandbox.*"}\n\nsh -c 'touch a'$`,
        ),
      );
    if (harness !== "codex")
      assert.match(text, asks ? /done, 1 denied.*The user said no/s : /done, 2 denied.*delegate\.editShell/s);
  });

  test("a resume keeps the history and the model, the task stays text, and each run's spend is its own", async (t) => {
    const { box, pi, delegate, requests } = await open(t);
    const task = `/help @${box.write("~/secret.txt", "NOT-FOR-THE-MODEL")} --version\n${"é line\n".repeat(40_000)}END`;
    const first = await delegate({ mode: "ask", model: row.model, task }, { text: "first answer" });
    const second = await delegate(
      { task: "second question", sessionId: first.details.sessionId },
      { text: "second answer" },
    );
    assert.match(
      second.text,
      new RegExp(
        `^\\[delegate a1 done · ${harness} ask · readonly.* · resumed · .*1\\.1k tok.*\n\nsecond answer\n\nTranscript`,
        "s",
      ),
    );
    assert.match(
      textOf(requests().at(-1).conversation),
      /--version\n(é line\n){40000}END.*first answer.*second question/s,
    );
    assert.ok(
      requests().every(
        ({ text, model }) => !text.includes("NOT-FOR-THE-MODEL") && row.model.endsWith(model.replace(/-\d{8}$/, "")),
      ),
    );
    const costs = [first, second].map(({ details }) => details.totalCostUsd);
    assert.ok(
      row.cost ? costs[0] > 0 && Math.abs(costs[0] - costs[1]) < 1e-9 : costs.every((cost) => cost === null),
      costs.join(),
    );
    assert.deepEqual([second.details.usage.cacheReadInputTokens, second.details.usage.inputTokens], [1000, 100]);
    assert.equal(/% context/.test(second.text), !row.hidesContext, second.text);
    assert.deepEqual(pi.others(), []);
  });

  function assertKeptAll({ text, details, isError }, cause) {
    assert.match(text.match(/^Error: .*/m)?.[0] ?? text, cause);
    assert.match(text, /^\[delegate a1 failed.*\nSession: .*Partial output:\nSo far so good/s);
    assert.ok(isError && (row.cost !== "live" || details.totalCostUsd > 0), text);
  }

  test("a 401 is named, and keeps the partial output, the session and the spend; thinking is passed on or disclaimed", async (t) => {
    const { box, delegate, requests } = await open(t);
    box.model.otherwise = (request) => (request.client === client ? { status: 401 } : { text: "ok" });
    const result = await delegate({ mode: "ask", thinking: "high" }, progress);
    assertKeptAll(result, /401/);
    assert.ok(row.hasEffort ? row.hasEffort(requests()[0]) : /does not support thinking "high"/.test(result.text));
  });

  test("a budget stops a loop within one response and leaves it continuable, or is said not to hold", async (t) => {
    const { box, pi, delegate, requests } = await open(t, { settings: { maxBudgetUsd: 0.05, editShell: "allow" } });
    // Where the budget holds, the stop has to come during this command.
    const costly = {
      text: "So far so good",
      ...shell(`sleep ${row.cost === "live" ? 4 : 1}`),
      usage: { output: 10_000 },
    };
    if (row.cost !== "live") {
      assert.match((await delegate({}, costly)).text, /done.*budget of \$0\.05 cannot be enforced/s);
      return assert.match(pi.notices.join(), /a1 .* cannot be enforced/);
    }
    box.model.otherwise = (request) => (request.client === client ? costly : { text: "ok" });
    const result = await delegate({ maxBudgetUsd: 100 });
    assertKeptAll(result, /budget.*\$0\.05/);
    assert.match(result.text, /cannot raise/);
    assert.ok(requests().length <= 2 && result.details.stopReason === "budget_exceeded");
    box.model.otherwise = () => ({ text: "ok" });
    assert.match((await delegate({ sessionId: result.details.sessionId })).text, /^\[delegate a1 done/);
  });

  test("a timeout keeps what was said", async (t) => {
    const { pi, delegate } = await open(t);
    assertKeptAll(
      await delegate(
        { mode: "ask", timeoutSec: /opencode|gemini|omp|copilot|qwen|kimi/.test(harness) ? 25 : 15 },
        progress,
        never,
      ),
      /Timed out after/,
    );
    assert.deepEqual(pi.others(), []);
  });

  test("an unknown session never becomes a new one, and a missing program names its remedy", async (t) => {
    const { box, delegate, requests } = await open(t);
    const unknown = await delegate({ mode: "ask", sessionId: row.unknownId ?? crypto.randomUUID() });
    assert.match(unknown.text, /failed.*Error: .*(session|conversation|thread)/is);
    assert.match((await delegate({ sessionId: "--last" })).text, /is not a .* session id/);
    assert.equal(requests().length, 0);
    if (harness === "pi") return;
    const { program = harness } = row;
    fs.rmSync(`${box.bin}/${program}`);
    assert.match((await delegate({})).text, new RegExp(`no \`${program}\` on PATH. Install it `));
  });

  test("a message reaches a background run, by steering or by resume, and again after a restart", async (t) => {
    const { box, pi, delegate, requests } = await open(t, {
      settings: { editShell: "allow" },
      prepare: (box) => box.sh("mkdir ../outside"),
    });
    await delegate({ background: true }, shell("touch waiting; until test -e go; do sleep 0.1; done"));
    await pi.until("the command", () => box.exists("waiting"));
    const { text } = await pi.tool("subagent_message", { id: "a1", message: "/CORRECTION" });
    assert.match(text, row.steers ? /^a1 steered/ : /^a1 cannot be steered.*resume/);
    box.write("go", "");
    const posted = await results(pi, row.steers ? 1 : 2);
    assert.match(requests()[row.steers ? 1 : 2].text, /CORRECTION/);
    assert.ok(posted.every(({ text }) => /^\[delegate a1 done/.test(text) && !text.includes("not delivered")));
    await pi.quit();

    const reopened = await Pi.start(box, ["--continue"]);
    reopened.answer = () => "No";
    box.model.script(client, write(box.path("file")), write(box.path("../outside/file")));
    assert.equal((await reopened.tool("subagent_message", { id: "a1", message: "LATER" })).text, "a1 continued.");
    await results(reopened, posted.length + 1);
    assert.match(textOf(requests().at(-1).conversation), /CORRECTION.*LATER/s);
    assert.deepEqual([box.exists("file"), box.exists("../outside/file")], [true, false]);
  });

  for (const end of ["Esc", "the run's own end", "kill -9 of pi"]) {
    test(`no descendant survives ${end}`, async (t) => {
      const { box, pi, requests } = await open(t);
      const finish = gate();
      box.model.script(
        client,
        { text: "So far so good", ...shell(`sh ${descendantsScript(box)} >/dev/null 2>&1`) },
        () => finish,
      );
      const ended = await pi.begin(call("delegate", { harness, task: "Start them", allowDangerous: true }));
      await pi.until("the descendants", () => box.exists("all-started") && requests().length === 2);
      assert.equal(fs.readdirSync(box.path("started")).length, KINDS);
      if (end === "kill -9 of pi") {
        await pi.kill();
        await until(
          () => `these to end: ${JSON.stringify(box.processes())}`,
          () => !box.processes().length,
          15_000,
        );
        const reopened = await Pi.start(box, ["--continue"]);
        return assert.deepEqual(
          (await reopened.messages()).map(({ details }) => details.status),
          ["interrupted"],
        );
      }
      await (end === "Esc" ? pi.send("abort") : finish.open({ text: "Started." }));
      await ended();
      assert.deepEqual(pi.others(), []);
      await pi.turn();
      assert.equal(
        box.model
          .from("pi")
          .at(-1)
          .text.match(end === "Esc" ? /\[delegate a1 stopped.*?So far so good/gs : /\[delegate a1 done/g).length,
        1,
      );
    });
  }
}

test("every harness has a row", async (t) => {
  const pi = await Pi.start(await Sandbox.create(t));
  const { text } = await pi.tool("delegate", { harness: "none", task: "Do it" });
  const rows = new Set(Object.entries(ROWS).map(([name, { harness = name }]) => harness));
  assert.deepEqual(new Set(text.match(/Name one of: (.*)\./)[1].split(", ")), rows);
});

describe("conformance", { concurrency: 2 }, () => {
  for (const [name, row] of Object.entries(ROWS)) describe(name, { concurrency: 1 }, () => conform(name, row));
});
