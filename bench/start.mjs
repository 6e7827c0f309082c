// What an extension costs before it is used: CPU at pi's start, and tokens in each request.
import fs from "node:fs";
import { textOf } from "../__test__/support/model-server.mjs";
import { Comparison, EXTENSIONS, fillCompileCache, inSandbox, ORDINARY, start, tokensIn } from "./extensions.mjs";
import { judge } from "./figures.mjs";

const TICK_MS = 10;
/** The peers' figures are far from ours, and take seconds each. */
const ROUNDS = { ours: 15, peers: 3 };

const STARTS = {
  Warm: { atMost: 1.1 },
  "Warm with five extensions": { atMost: 1.1, others: ORDINARY },
  "Warm with 1,000 agent files": {
    atMost: 1.1,
    prepare(box) {
      for (let index = 0; index < 1000; index++) {
        const header = `name: agent-${index}\ndescription: Looks after part ${index}\ntools: read, grep`;
        box.write(`~/.pi/agent/agents/agent-${index}.md`, `---\n${header}\n---\n${"Be careful. ".repeat(200)}\n`);
      }
    },
  },
  Cold: {
    atMost: 1.7,
    prepare(box) {
      for (const cache of ["jiti", "node-compile-cache"]) fs.rmSync(`${box.dir}/tmp/${cache}`);
    },
  },
};

async function requestTokens(box) {
  const pi = await start(box);
  await pi.turn();
  await pi.quit();
  const { conversation, body } = box.model.from("pi")[0];
  const prompt = conversation.map(({ content }) => textOf(content)).join("\n");
  return tokensIn(prompt.replaceAll(box.dir, "")) + tokensIn(JSON.stringify(body.tools));
}

/** pi's CPU time until it answers its first command. */
async function startUp(box) {
  const pi = await start(box);
  const [utime, stime] = fs.readFileSync(`/proc/${pi.process.pid}/stat`, "utf8").split(") ")[1].split(" ").slice(11);
  await pi.quit();
  return (Number(utime) + Number(stime)) * TICK_MS;
}

const figures = new Comparison();
const bareTokens = await inSandbox(undefined, requestTokens);
for (const [name, extension] of EXTENSIONS) {
  await inSandbox(extension, fillCompileCache, ORDINARY);
  figures.add("Tokens added to a request", name, (await inSandbox(extension, requestTokens)) - bareTokens);
}
for (const [kind, { others, prepare }] of Object.entries(STARTS)) {
  const measure = (box) => {
    prepare?.(box);
    return startUp(box);
  };
  for (let round = 0; round < ROUNDS.ours; round++) {
    const bare = await inSandbox(undefined, measure, others);
    for (const [name, extension] of EXTENSIONS.filter(([name]) => name === "pi-deputy" || round < ROUNDS.peers))
      figures.add(kind, name, (await inSandbox(extension, measure, others)) / bare);
  }
}
figures.print();

judge("Tokens added", figures.of("Tokens added to a request"), { atMost: 700 });
for (const [kind, { atMost }] of Object.entries(STARTS))
  judge(`${kind}: CPU, times pi without it`, figures.of(kind), { atMost });
