// Knowledge bases, and files in pi-split-work's formats, in the real pi. Those fixtures follow its documented formats.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { call } from "./support/pi.mjs";
import { Controller, lastMessage, newTask, stateOf, teamBox } from "./support/team.mjs";
import { test } from "./support/test.mjs";

test("two clones of a base share its history and not each other's, and a version cannot rot", async (t) => {
  const box = await teamBox(t, { coder: undefined, other: undefined });
  box.model.script(
    "coder",
    call("write", { path: "no.txt", content: "x" }),
    { text: "STUDIED" },
    { text: "ONLY-ONE" },
    { text: "ONLY-TWO" },
  );
  const controller = await Controller.start(box);
  const { task: study } = await controller.do("base_prepare", {
    base: "docs",
    name: "coder",
    instructions: "Read the docs.",
  });
  await controller.event(1);
  assert.ok(!box.exists("no.txt"));
  assert.equal((await controller.do("base_publish", { id: study })).version, 1);
  assert.equal((await controller.do("base_publish", { id: study })).alreadyPublished, true);
  await controller.refuses("dispatch", { id: study, name: "coder", guidance: "More" }, /published as version 1/);
  fs.rmSync(stateOf(box, study).runs[0].sessionFile);
  assert.deepEqual(Object.keys((await controller.do("bases"))[0]), [
    "name",
    "version",
    "task",
    "agent",
    "session",
    "createdAt",
    "model",
    "think",
  ]);

  const [one, two, three] = [
    await controller.create("One"),
    await controller.create("Two"),
    await controller.create("Three"),
  ];
  await controller.refuses("dispatch", { id: one, name: "other", base: "docs" }, /only that agent/);
  await controller.refuses(
    "dispatch",
    { id: one, name: "coder", base: "docs", baseVersion: 2 },
    /no base docs with version 2/,
  );
  for (const id of [one, two])
    assert.match((await controller.run(id, "coder", { base: "docs" })).text, /· 1\.1k tok ·/);
  await controller.run(one, "coder", { guidance: "Again" });
  const marks = ({ text }) => text.match(/STUDIED|ONLY-\w+|Do (One|Two)/g).join();
  assert.deepEqual(box.model.from("coder").slice(2).map(marks), [
    "STUDIED,Do One",
    "STUDIED,Do Two",
    "STUDIED,Do One,ONLY-ONE",
  ]);
  assert.deepEqual(stateOf(box, one).runs[1].base, { name: "docs", version: 1 });
  assert.equal((await controller.do("dispatch", { id: one, name: "coder", guidance: "Again" })).alreadyCompleted, true);

  const copy = box.path(".pi/split-bases/docs/000001.jsonl");
  assert.equal(fs.statSync(copy).mode & 0o777, 0o600);
  fs.appendFileSync(copy, "\n");
  await controller.refuses(
    "dispatch",
    { id: three, name: "coder", base: "docs" },
    /has changed since it was published/,
  );
  fs.rmSync(copy);
  await controller.refuses("dispatch", { id: three, name: "coder", base: "docs" }, /is missing/);
  assert.deepEqual([stateOf(box, three).status, stateOf(box, three).runs], ["open", []]);
});

test("a new version of a base leaves clones on theirs, and an older one can be chosen", async (t) => {
  const box = await teamBox(t);
  const controller = await Controller.start(box);
  const publish = async (text) => {
    const count = (await controller.events()).length;
    box.model.script("coder", { text });
    const { task } = await controller.do("base_prepare", { base: "docs", name: "coder", instructions: "Read." });
    await controller.event(count + 1);
    return (await controller.do("base_publish", { id: task })).version;
  };
  const studyOf = async (id, more) => {
    await controller.run(id, "coder", { base: "docs", ...more });
    return box.model
      .from("coder")
      .at(-1)
      .text.match(/STUDY-\d/g)
      .join();
  };
  const [early, late, chosen] = [
    await controller.create("A"),
    await controller.create("B"),
    await controller.create("C"),
  ];
  assert.deepEqual([await publish("STUDY-1"), await studyOf(early), await publish("STUDY-2")], [1, "STUDY-1", 2]);
  assert.deepEqual(
    [await studyOf(early, { guidance: "More" }), await studyOf(late), await studyOf(chosen, { baseVersion: 1 })],
    ["STUDY-1", "STUDY-2", "STUDY-1"],
  );
});

/** A session among pi's own, where pi-split-work's children kept theirs. */
function oldSession(box, id, said) {
  const timestamp = "2026-10-05T12:00:00.000Z";
  const lines = [
    { type: "session", version: 3, id, timestamp, cwd: "/where/the/project/was" },
    {
      type: "message",
      id: "00000001",
      parentId: null,
      timestamp,
      message: { role: "user", content: [{ type: "text", text: said }], timestamp: 1 },
    },
  ];
  return box.write(
    `~/.pi/agent/sessions/--old--/2026-10-05T12-00-00-000Z_${id}.jsonl`,
    lines.map((line) => `${JSON.stringify(line)}\n`).join(""),
  );
}

function oldTask(box, slug, state, texts = {}) {
  const id = `20261005T120000123Z-${slug}-a1b2c3`;
  const files = { "instructions.md": `Old ${slug}.\n`, "acceptance.md": "It works.\n", ...texts };
  files["state.json"] = JSON.stringify({ id, title: slug, revision: 0, ...state }, null, 2);
  for (const [name, text] of Object.entries(files)) box.write(`.pi/tracker/${id}/${name}`, text);
  return id;
}

test("pi-split-work's tracker, agents and bases open whole and go on; what is damaged is named", async (t) => {
  const box = await teamBox(t, {});
  const generated =
    '---\ndescription: "Codes: well"\nmodels: [{"model":"scripted/small","think":"low"},{"model":"scripted/small-fast","think":"off"}]\n---\nYou are ROLE-coder.\n';
  box.write(".pi/my-agents/coder.md", `\ufeff${generated.replaceAll("\n", "\r\n")}`);
  box.write(".pi/my-agents/broken.md", "---\ndescription: x\nmodel: scripted/small\nthink: hard\n---\nBody");
  const run = {
    agent: "coder",
    revision: 0,
    model: "scripted/small-fast",
    think: "off",
    startedAt: 1,
    recent: [{ activity: "read", durationMs: 5 }],
  };
  const steering = { id: "0123456789abcdef", content: "Hurry", revision: 0, sentAt: 2, status: "sending" };
  oldSession(box, "split-aaaaaaaaaaaaaaaaaaaaaaaa", "OLD-HISTORY");
  const running = oldTask(box, "running", {
    status: "running",
    theirs: { kept: true },
    runs: [{ ...run, session: "split-aaaaaaaaaaaaaaaaaaaaaaaa", status: "running", lastSteering: steering }],
  });
  // Too long for pi-split-work to dispatch, and stale, which it would not continue.
  const long = {
    "instructions.md": `${"i".repeat(63_999)}\n`,
    "requirements/0001.md": `${"r".repeat(63_999)}\n`,
    "reviews/0001.md": `${"v".repeat(60_000)}\n`,
    "reviews/0002.md": "NEWEST\n",
  };
  const stale = oldTask(
    box,
    "stale",
    { status: "stale", revision: 1, runs: [{ ...run, session: "split-bbbbbbbbbbbbbbbbbbbbbbbb", status: "paused" }] },
    long,
  );
  oldTask(box, "failed", {
    status: "blocked",
    runs: [{ session: "split-c", agent: "coder", revision: 0, status: "failed", overview: "Boom" }],
  });
  const done = oldTask(box, "done", {
    status: "archived",
    runs: [{ session: "split-d", agent: "coder", revision: 0, status: "done" }],
  });
  const damaged = oldTask(box, "damaged", { status: "open", runs: [] });
  box.write(`.pi/tracker/${damaged}/state.json`, '{"id": ');
  const sessionFile = oldSession(box, "split-base", "OLD-STUDY");
  const sha256 = createHash("sha256").update(fs.readFileSync(sessionFile)).digest("hex");
  box.write(".pi/split-bases/docs/000001.json", {
    name: "docs",
    version: 1,
    task: done,
    agent: "coder",
    session: "split-base",
    sessionFile,
    sha256,
    createdAt: "2026-10-05T12:00:00.000Z",
  });

  const controller = await Controller.start(box);
  const [broken, coder] = await controller.do("agents");
  assert.match(broken.invalid, /broken\.md is invalid: "hard" is not a thinking level/);
  assert.deepEqual([coder.description, coder.model, coder.models.length], ["Codes: well", "scripted/small", 2]);
  const tasks = await controller.do("tasks");
  assert.deepEqual(
    tasks.map(({ title, status }) => `${title} ${status}`),
    ["stale paused", "running paused", "failed failed", "undefined damaged"],
  );
  await controller.refuses("dispatch", { id: damaged, name: "coder" }, /is damaged: .*state\.json: EOF/);
  const holdsTheTask = (text) =>
    [long["instructions.md"], long["requirements/0001.md"]].every((part) => text.includes(part.trim()));
  const { context } = await controller.do("context", { id: stale });
  assert.ok(holdsTheTask(context));
  assert.match(context, /# reviews\/0001\.md\n\n\(Left out for length\. Read .*NEWEST/s);

  const fresh = (
    await controller.do("create_task", newTask("Fresh", { after: [done], acceptance: "💥".repeat(64_000) }))
  ).id;
  await controller.refuses("requirement", { id: fresh, content: "x".repeat(64_001) }, /over the limit of 64000/);
  await controller.do("dispatch", { id: fresh, name: "coder", base: "docs" });
  assert.deepEqual(
    (await controller.do("continue")).map(({ task, model }) => [task, model]),
    [
      [running, "scripted/small-fast"],
      [stale, "scripted/small-fast"],
    ],
  );
  await controller.event(3);
  const requestWith = (text) => box.model.from("coder").find((request) => request.text.includes(text));
  assert.match(requestWith("OLD-HISTORY").text, /OLD-HISTORY.*Old running\..*Hurry/s);
  assert.ok(holdsTheTask(lastMessage(requestWith("Task: stale"))));
  assert.ok(requestWith("OLD-STUDY").text.includes("💥".repeat(64_000)));
  assert.deepEqual(
    [stateOf(box, running).status, stateOf(box, running).theirs, stateOf(box, stale).status],
    ["review", { kept: true }, "review"],
  );
  assert.equal(box.read(`.pi/tracker/${damaged}/state.json`), '{"id": ');
  await controller.pi.type("/split status");
  assert.match(
    controller.pi.notices.at(-1),
    /4 open tasks, and 1 archived.*-damaged-a1b2c3 is damaged.*broken\.md is invalid/s,
  );
});
