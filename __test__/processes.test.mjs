// No process is left behind: eight kinds of descendant, against each way in which a run can end.
import assert from "node:assert/strict";
import fs from "node:fs";
import { descendantsScript, KINDS } from "./support/descendants.mjs";
import { AS_ROOT, HARNESSES } from "./support/harnesses.mjs";
import { call, Pi } from "./support/pi.mjs";
import { gate, Sandbox, until } from "./support/sandbox.mjs";
import { scriptChildren } from "./support/subagents.mjs";
import { describe, needsLinux, test } from "./support/test.mjs";

const nothingIsLeft = (box) =>
  until(
    () => `these to end: ${JSON.stringify(box.processes())}`,
    () => !box.processes().length,
    15_000,
  );

/** Each starts a run whose shell starts the descendants, and returns how to cancel it and how to see its end. */
const WORKERS = {
  async claude(pi, command, lastReply) {
    pi.answer = () => true;
    pi.box.model.script("claude", HARNESSES.claude.shell(command), lastReply);
    const ended = await pi.begin(call("delegate", { task: "Start them", allowDangerous: true }));
    return { cancel: () => pi.send("abort"), ended };
  },
  async subagent(pi, command, lastReply) {
    scriptChildren(pi.box, { "Start them": [call("bash", { command }), lastReply] });
    await pi.tool("subagent", { task: "Start them" });
    const ended = () =>
      pi.until("the run's end", async () => (await pi.messages()).length || /a1 stopped/.test(pi.lastToolResult.text));
    return { cancel: () => pi.tool("subagent_stop", { id: "a1" }), ended };
  },
};

for (const [worker, start] of Object.entries(WORKERS)) {
  describe(worker, () => {
    async function withDescendants(t) {
      needsLinux();
      const box = await Sandbox.create(t, { env: AS_ROOT });
      const pi = await Pi.start(box);
      const finish = gate();
      const run = await start(pi, `sh ${descendantsScript(box)}`, () => finish);
      await pi.until("the descendants", () => box.exists("all-started"));
      assert.equal(fs.readdirSync(box.path("started")).length, KINDS);
      await pi.until("the daemon", () => pi.others().some(({ command }) => command === "sleep 304"));
      return { box, pi, finish, ...run };
    }

    test("none survives a cancel", async (t) => {
      const { pi, cancel, ended } = await withDescendants(t);
      await cancel();
      await ended();
      assert.deepEqual(pi.others(), []);
    });

    test("none survives the run's own end", async (t) => {
      const { pi, finish, ended } = await withDescendants(t);
      finish.open({ text: "Started." });
      await ended();
      assert.deepEqual(pi.others(), []);
    });

    test("none survives kill -9 of pi, and the reopened session is told once", async (t) => {
      const { box, pi } = await withDescendants(t);
      await pi.kill();
      await nothingIsLeft(box);
      for (const _reopening of [1, 2]) {
        const reopened = await Pi.start(box, ["--continue"]);
        assert.deepEqual(
          (await reopened.messages()).map(({ details }) => [details.id, details.status]),
          [["a1", "interrupted"]],
        );
        await reopened.quit();
      }
    });

    test("none survives quitting", async (t) => {
      const { box, pi } = await withDescendants(t);
      await pi.quit();
      assert.deepEqual(box.processes(), []);
    });
  });
}

test("a process that the run did not start is left alone", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  await pi.send("bash", { command: "(setsid sleep 299 >/dev/null 2>&1 &)" });
  await pi.tool("delegate", { task: "Say ok" });
  assert.deepEqual(
    pi.others().map(({ command }) => command),
    ["sleep 299"],
  );
});
