// A controller's agents as runs of the engine: its queue, its tiers, and what outlives a session.
import assert from "node:assert/strict";
import fs from "node:fs";
import { PI } from "../scripts/toolchain.mjs";
import { never } from "./support/model-server.mjs";
import { call, Pi } from "./support/pi.mjs";
import { gate, PROGRAMS } from "./support/sandbox.mjs";
import { Controller, lastMessage, stateOf, teamBox } from "./support/team.mjs";
import { needsLinux, test } from "./support/test.mjs";

test("agents queue, outlive /reload and /new, and write their state only when it changes", async (t) => {
  const box = await teamBox(t, undefined, { byTask: true, env: { PI_SIDEKICKS_CONCURRENCY: "1" } });
  const reloader = box.write(
    "~/again.js",
    'export default (pi) => pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });',
  );
  const [begin, busy] = [gate(), Array(20).fill({ text: "Looking", ...call("read", { path: reloader }) })];
  box.model.script("coder One", () => begin, ...busy, { text: "Done" });
  box.model.script("coder Two", call("split_report", { kind: "progress", content: "Begun" }), never);
  const controller = await Controller.start(box, ["-e", reloader]);
  const [one, two] = [await controller.create("One"), await controller.create("Two")];
  await controller.do("dispatch", { id: one, name: "coder" });
  assert.equal((await controller.do("dispatch", { id: two, name: "coder" })).queued, true);
  assert.match((await controller.do("steer", { id: two, content: "EARLY" })).note, /joins its prompt/);
  await controller.pi.type("/again");
  assert.deepEqual(
    (await controller.do("tasks")).map(({ status, activity }) => [status, activity === "queued"]),
    [
      ["running", true],
      ["running", false],
    ],
  );

  let writes = 0;
  const watcher = fs.watch(box.path(`.pi/tracker/${one}`), (_, name) => {
    if (name === "state.json") writes++;
  });
  t.after(() => watcher.close());
  begin.open(busy[0]);
  assert.equal((await controller.event(1)).details.taskStatus, "review");
  // Its first answer, and its end.
  assert.equal(writes, 2);

  assert.match(lastMessage(await controller.asked("coder Two")), /Do Two\..*EARLY/s);
  await controller.asked("coder Two", 2);
  await controller.pi.send("new_session");
  const { progress, lastSteering } = await controller.do("status", { id: two });
  assert.deepEqual([progress, lastSteering.status], ["Begun", "delivered"]);
  assert.equal((await controller.do("pause", { id: two })).status, "paused");
  assert.deepEqual(controller.pi.others(), []);
});

test("an agent's tier holds: danger needs consent, and a permission alone means the harness pi", async (t) => {
  const box = await teamBox(t, {
    wild: "harness: codex\npermission: danger",
    editor: "permission: edit",
    reader: "permission: readonly",
    silent: undefined,
  });
  const write = (path) => [call("write", { path, content: "x" }), { text: "Tried" }];
  box.model.script("pi harness", ...write("edited.txt"), ...write("read.txt"));
  box.model.script("silent", call("bash", { command: "true" }), {});
  const { clientOf } = box.model;
  box.model.clientOf = (request) => (request.client === "pi harness" ? request.client : clientOf(request));
  const controller = await Controller.start(box);
  const id = await controller.create("Job");
  controller.pi.answer = () => false;
  await controller.refuses("dispatch", { id, name: "wild" }, /did not consent/);
  assert.match(controller.pi.dialogs[0].message, /codex wild · danger.*Do Job\./s);
  assert.deepEqual([stateOf(box, id).status, box.model.from("codex")], ["open", []]);
  await controller.run(id, "editor");
  assert.match((await controller.run(id, "reader")).text, /done, 1 denied/);
  assert.deepEqual([box.exists("edited.txt"), box.exists("read.txt")], [true, false]);
  assert.match((await controller.run(id, "silent")).text, /ended without a report.*now failed/s);
});

test("an agent is the running pi's own executable, and gets a provider whose extension cannot be told", async (t) => {
  const box = await teamBox(t, { coder: "model: late/special\nthink: off" });
  fs.rmSync(`${box.bin}/pi`);
  const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const models = [
    { id: "special", name: "x", reasoning: false, input: ["text"], cost, contextWindow: 100_000, maxTokens: 1000 },
  ];
  const provider = JSON.stringify({
    baseUrl: `${box.model.url}/v1`,
    api: "openai-completions",
    apiKey: "made-up",
    models,
  });
  const late = box.write(
    "~/late.js",
    `export default (pi) => pi.on("session_start", () => pi.registerProvider("late", ${provider}));`,
  );
  needsLinux();
  box.model.script("coder", call("bash", { command: "ls -l /proc/$PPID/exe" }), { text: "Done" });
  const controller = new Controller(await Pi.start(box, ["--approve", "-e", late], PI, PROGRAMS.omp.bun));
  const settings = box.read("~/.pi/agent/settings.json");
  await controller.pi.type("/split on");
  assert.match(
    (await controller.run(await controller.create("Job"), "coder")).text,
    /^\[split coder completed .* \$— /,
  );
  assert.match(lastMessage(box.model.from("coder")[1]), /\/bun$/m);
  assert.deepEqual([box.model.from("coder")[0].model, box.read("~/.pi/agent/settings.json")], ["special", settings]);
});
