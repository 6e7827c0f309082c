// Two whole jobs, each done in the cheapest way that each extension offers: what they cost the parent, and how long they take.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { textOf } from "../__test__/support/model-server.mjs";
import { call } from "../__test__/support/pi.mjs";
import { Comparison, EXTENSIONS, fillCompileCache, inSandbox, start, tokensIn } from "./extensions.mjs";

const ROUNDS = 3;
/** What the model takes over each reply, for the parent and the children alike. */
const REPLY_MS = 500;
const CHECK = "grep -q good made";
const PARTS = ["EXPLORE-A", "EXPLORE-B", "EXPLORE-C"];
const FINDINGS = "The handler reads its settings from one table, and three callers depend on that. ".repeat(12);

const calls = (name, inputs) => ({ calls: inputs.map((input) => ({ name, input })) });

/** The writer fails the test, mends that, is sent back by the reviewer, and mends that too. */
const LOOP = (write, review) => `let feedback = "IMPLEMENT it";
for (let round = 1; round <= 3; round++) {
  ${write}
  if (!hasPassed) { feedback = "IMPLEMENT: the test fails"; continue; }
  ${review}
  if (verdict.includes("VERDICT: approve")) return verdict;
  feedback = "IMPLEMENT: " + verdict;
}`;

const JOBS = {
  "Three explorations": {
    isDone: (text) => PARTS.every((part) => text.includes(`FOUND-IN-${part}`)),
    "pi-deputy": calls(
      "delegate",
      PARTS.map((task) => ({ task, harness: "pi", mode: "explore" })),
    ),
    tintin: calls(
      "Agent",
      PARTS.map((prompt) => ({
        prompt,
        description: prompt,
        subagent_type: "general-purpose",
        run_in_background: false,
      })),
    ),
    nico: call("subagent", {
      workflow: "parallel",
      async: false,
      args: { tasks: PARTS.map((task) => ({ agent: "delegate", task })) },
    }),
  },
  "Implement, test, review, fix": {
    isDone: (text, box) =>
      box.exists("made") && box.read("made") === "good and reviewed\n" && /ALL-WELL|pi approved/.test(text),
    "pi-deputy": call("delegate", { task: "IMPLEMENT it", harness: "pi", mode: "implement", reviewer: "pi" }),
    tintin: call("SubagentWorkflow", {
      script: `export const meta = { name: "job", description: "Job" };\n${LOOP(
        `const hasPassed = (await agent(feedback, { gate: "${CHECK}" })) !== null;`,
        'const verdict = await agent("REVIEW it, and end with a verdict");',
      )}`,
    }),
    nico: {
      text: `\`\`\`js workflow\n${LOOP(
        `const hasPassed = (await runs.all([{ key: "w" + round, agent: "delegate", task: feedback, gate: "${CHECK}" }]))[0].ok;`,
        'const verdict = (await runs.run("r" + round, { agent: "delegate", task: "REVIEW it, and end with a verdict" })).output;',
      )}\n\`\`\``,
      ...call("subagent", { workflow: true, async: false }),
    },
  },
};

/** Every child makes one tool call and then answers, whichever extension has started it. */
function childsReplies(box) {
  const versions = ["bad", "good", "good and reviewed"];
  return ({ conversation }) => {
    const asked = textOf(conversation.filter(({ role }) => role === "user"));
    const hasActed = conversation.at(-1).role === "tool";
    const part = PARTS.find((part) => asked.includes(part));
    if (part) return hasActed ? { text: `${FINDINGS}FOUND-IN-${part}` } : call("read", { path: "README.md" });
    // nico's gate also wants the form that its prompt shows.
    const form = textOf(conversation).match(/^```acceptance-report\n.*?^```/ms)?.[0] ?? "";
    if (!/REVIEW it|# Your verdict/.test(asked))
      return hasActed
        ? { text: `Written.\n\n${form}` }
        : call("write", { path: "made", content: `${versions.shift()}\n` });
    if (!hasActed) return call("read", { path: "made" });
    return {
      text: box.read("made").includes("reviewed") ? "ALL-WELL\nVERDICT: approve" : "Say more.\nVERDICT: revise",
    };
  };
}

async function measure(box, firstReply, isDone) {
  box.write("README.md", "A project.\n");
  box.write(".pi/delegate/project.json", { verify: CHECK });
  box.sh("git init -q; git add .; git commit -qm Begin");
  const asChild = childsReplies(box);
  box.model.script("pi", () => sleep(REPLY_MS, firstReply));
  box.model.otherwise = (request) => sleep(REPLY_MS, request.client === "pi" ? { text: "ok" } : asChild(request));
  const pi = await start(box, ["--approve"]);
  await pi.send("prompt", { message: "Go on." });
  const requests = () => box.model.from("pi");
  const last = await pi
    .until("the job's end", () => requests().find(({ text, answeredAt }) => answeredAt && isDone(text, box)), 60_000)
    .catch((error) => {
      throw new Error(`${error.message} ${JSON.stringify(requests().at(-1).conversation.slice(2))}`);
    });
  assert.equal(last, requests().at(-1));
  const tokens = requests().map(({ body }) => tokensIn(JSON.stringify([body.messages, body.tools])));
  return {
    "parent requests": tokens.length,
    "parent input tokens": tokens.reduce((sum, count) => sum + count),
    seconds: (last.answeredAt - requests()[0].at) / 1000,
  };
}

const figures = new Comparison();
for (const [name, extension] of EXTENSIONS) {
  await inSandbox(extension, fillCompileCache);
  for (const [job, { isDone, [name]: firstReply }] of Object.entries(JOBS)) {
    for (let round = 0; round < ROUNDS; round++) {
      const measured = await inSandbox(extension, (box) => measure(box, firstReply, isDone));
      for (const [what, value] of Object.entries(measured)) figures.add(`${job}: ${what}`, name, value);
    }
  }
}
figures.print();
