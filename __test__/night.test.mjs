// A backlog that runs unattended, through all that can go wrong in a night.
import assert from "node:assert/strict";
import { backlogBox, CHECK, commits, ORDER, task } from "./support/backlog.mjs";
import { limitFor, overloadFor } from "./support/outages.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { until } from "./support/sandbox.mjs";
import { test } from "./support/test.mjs";

const NIGHT_MS = 280_000;
const once = (reply) => {
  const left = [reply];
  return () => left.pop()?.();
};

test("30 tasks end as one checked commit each, or in the report with a reason, and the total is the footer's", async (t) => {
  const ids = Array.from({ length: 30 }, (_, place) => `t${String(place + 1).padStart(2, "0")}`);
  const tasks = ids.map((id, place) =>
    task(id, { agent: place % 4 === 3 ? "claudia" : "coder", after: place < 10 ? [] : [ids[place - 10]] }),
  );
  const failsOnce = (id) => (text) => `echo ${text.includes("Mend the cause") ? id : "BROKEN"} > src/${id}`;
  const conflicts = (id) => (text) =>
    `echo ${id} > src/${id}; echo ${text.includes("conflicts with") ? "t05 t06" : id} > src/shared`;
  const clashes = (id, side) => (text) =>
    `echo ${id} > src/${id}; ${text.includes("fails the check") ? "rm -f" : "touch"} src/${side}`;
  const ask = call("split_report", { kind: "question", content: "Tabs or spaces?" });
  let tries = 0;
  let outages = 2;
  const script = {
    tasks,
    answers: { t03: "USE-SPACES" },
    coders: {
      t01: failsOnce("t01"),
      t04: failsOnce("t04"),
      t02: (text) => `echo ${text.includes("NEEDS-A-TITLE") ? "titled" : "bare"} > src/t02`,
      t03: (text) => (text.includes("USE-SPACES") ? undefined : ask),
      t05: conflicts("t05"),
      t06: conflicts("t06"),
      t09: clashes("t09", "left"),
      t10: clashes("t10", "right"),
      t11: () => "cp src/t01 src/t11",
      t17: () => `echo BROKEN ${++tries} > src/t17`,
      t29: () => ask,
    },
    reviews: {
      t02: (text) => (text.includes("+bare") ? { text: "NEEDS-A-TITLE\nVERDICT: revise" } : undefined),
      t07: once(() => limitFor("codex", Date.now() + 3000)),
      t30: () => ({ text: "It may be fine." }),
    },
    controller: ({ text }) => (text.includes("now review") && outages-- > 0 ? overloadFor("pi") : undefined),
  };
  const box = await backlogBox(t, script, { settings: { onLimit: "wait", split: { maxBudgetUsd: 100 } } });
  const [stagedBefore, started] = [box.sh("git status --short"), Date.now()];

  const evening = await Pi.start(box, ["--approve"]);
  await evening.send("prompt", { message: ORDER });
  await evening.until("the first commits", () => commits(box).length >= 12, NIGHT_MS);
  const { sessionFile } = await evening.state();
  await evening.kill();
  assert.match(evening.notices.join("\n"), /The controller's model failed \(overloaded\)\. It is asked again after 5s/);
  assert.match(evening.notices.join("\n"), /usage limit.* on codex; goes on at/);
  await until("no process to be left", () => !box.processes().length);

  const night = await printMode(box, "--approve", "--session", sessionFile, "-p", "/split continue");
  t.diagnostic(`${Math.round((Date.now() - started) / 1000)} s, ${box.model.from("pi").length} controller requests`);
  assert.equal(night.code, 1, night.stderr);
  const morning = await Pi.start(box, ["--approve", "--session", sessionFile]);
  const { cost: footer } = await morning.stats();
  await morning.quit();
  const report = await reportAsJson(box, sessionFile);
  assert.ok(Math.abs(report.totalCostUsd - footer) < 1e-9, `${report.totalCostUsd} and ${footer}`);
  assert.ok(night.stdout.includes(`$${footer.toFixed(3)}`) && night.stdout.split("\n").length <= 45, night.stdout);

  const unfinished = report.tasks.filter(({ outcome }) => outcome !== "accepted");
  assert.deepEqual(
    unfinished.map(({ name, outcome }) => `${name} ${outcome}`),
    ["t29 question", "t17 failed", "t30 failed", "t27 notStarted"],
    night.stdout,
  );
  for (const [place, reason] of [/Tabs or spaces/, /check failed.*BROKEN/, /no verdict/, /waits for t17/].entries())
    assert.match(unfinished[place].reason, reason);

  const accepted = report.tasks.filter(({ outcome }) => outcome === "accepted");
  assert.deepEqual(
    accepted.map(({ commit }) => commit).sort(),
    box.sh("git rev-list start..").trim().split("\n").sort(),
  );
  for (const [subject, ...files] of commits(box)) {
    const own = files.filter((file) => !/^src\/(shared|left|right)$/.test(file));
    assert.deepEqual(own, [`src/${subject.split(" ").at(-1)}`]);
  }
  box.sh(`git clone -q . ../clone; cd ../clone
    for commit in $(git rev-list start..); do git checkout -q $commit; { ${CHECK}; } || exit 1; done`);
  assert.equal(box.sh("cat src/shared src/t02 src/t11"), "t05 t06\ntitled\nt01\n");
  assert.ok(box.exists("src/left") !== box.exists("src/right"));
  assert.equal(box.sh("git status --short"), stagedBefore);
  assert.ok(box.model.from("pi").length <= 2 * ids.length);
  assert.deepEqual(box.processes(), []);
});

async function reportAsJson(box, session) {
  const { stdout } = await printMode(box, "--approve", "--session", session, "--mode", "json", "-p", "/split report");
  const lines = stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  return lines.find(({ type }) => type === "deputy-shown").details;
}
