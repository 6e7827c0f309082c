// What the sandbox adds to a subagent's command, and to a short harness run. `docs/performance.md` has the method.
import assert from "node:assert/strict";
import { call, Pi } from "../__test__/support/pi.mjs";
import { Sandbox } from "../__test__/support/sandbox.mjs";
import { results, scriptChildren, spawn } from "../__test__/support/subagents.mjs";
import { judge, median, spread } from "./figures.mjs";

const [COMMANDS, COMMAND_ROUNDS, RUN_ROUNDS] = [30, 5, 21];

const mechanismIn = (result) => result.match(/^Sandbox: .* with (bubblewrap|Landlock)/m)?.[1].toLowerCase();

/** The median time from the model's call of `true` to its next request. */
async function command(pi) {
  const [task, count] = [`Task ${crypto.randomUUID()}`, (await pi.messages()).length];
  scriptChildren(pi.box, {
    [task]: Array.from({ length: COMMANDS }, (_, place) => call("bash", { command: `true ${place}` })),
  });
  await pi.turn(spawn(task));
  const { text } = (await results(pi, count + 1)).at(-1);
  const requests = pi.box.model.from(task);
  return [median(requests.slice(1).map(({ at }, place) => at - requests[place].answeredAt)), mechanismIn(text)];
}

/** From the end of the parent's reply with the call, to its request with the result. */
async function run(pi, harness) {
  const { isError, text } = await pi.tool("delegate", { harness, mode: "ask", task: "Say ok" });
  assert.equal(isError, false);
  const [asking, answered] = pi.box.model.from("pi").slice(-2);
  return [answered.at - asking.answeredAt, mechanismIn(text)];
}

for (const mechanism of ["bubblewrap", "landlock"]) {
  const harnesses = ["opencode", "gemini"];
  const box = await Sandbox.create(undefined, { harnesses, claudeSandbox: mechanism === "bubblewrap" });
  const [pi, settings] = [await Pi.start(box), JSON.parse(box.read("~/.pi/agent/settings.json"))];

  /** Pairs of times, without and with. Their order alternates, and the first pair only fills the caches. */
  async function pairs(rounds, measure) {
    const all = [];
    for (let round = 0; round <= rounds; round++) {
      const pair = [];
      for (const isOn of round % 2 ? [true, false] : [false, true]) {
        const own = Object.fromEntries(harnesses.map((name) => [name, { skipSandbox: !isOn }]));
        box.write("~/.pi/agent/settings.json", {
          ...settings,
          delegate: { subagents: { sandbox: isOn }, harnesses: own },
        });
        const [ms, used] = await measure();
        assert.equal(used, isOn ? mechanism : undefined);
        pair[Number(isOn)] = ms;
      }
      all.push(pair);
    }
    return all.slice(1);
  }

  const commands = await pairs(COMMAND_ROUNDS, () => command(pi));
  judge(
    `${mechanism} adds to a command, ms`,
    commands.map(([bare, held]) => held - bare),
    { atMost: 20 },
  );
  for (const harness of harnesses) {
    const runs = await pairs(RUN_ROUNDS, () => run(pi, harness));
    console.log(`${harness} without a sandbox, ms: ${spread(runs.map(([bare]) => bare))}`);
    judge(
      `${harness} in ${mechanism}, times that`,
      runs.map(([bare, held]) => held / bare),
      { atMost: 1.02 },
    );
  }
  await box.close();
}
