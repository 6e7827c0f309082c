// What a backlog costs the controller: its model's requests, and their tokens.
import { backlogBox, commits, ORDER, task } from "../__test__/support/backlog.mjs";
import { printMode } from "../__test__/support/pi.mjs";
import { tokensIn } from "./extensions.mjs";
import { judge } from "./figures.mjs";

/** The same three tasks, when the controller dispatched each review and fix itself. */
const TOKENS_WITHOUT_JOBS = 215_000;

/** The tokens of each of the controller's requests. */
async function work(tasks) {
  const box = await backlogBox(undefined, { tasks }, { emptyHome: true });
  try {
    const { code, stdout, stderr } = await printMode(box, "--approve", "-p", ORDER);
    if (code !== 0 || commits(box).length !== tasks.length) throw new Error(stdout + stderr);
    return box.model.from("pi").map(({ body }) => tokensIn(JSON.stringify([body.messages, body.tools])));
  } finally {
    await box.close();
  }
}

/** No two tasks of a chain can share a wake-up, so it is the worst case. */
const chain = (length) =>
  Array.from({ length }, (_, place) => task(`t${place}`, { after: place ? [`t${place - 1}`] : [] }));

const three = await work([task("a"), task("b"), task("c", { after: ["a", "b"] })]);
judge("Requests for three reviewed tasks", [three.length], { atMost: 10 });
judge("Their input tokens", [three.reduce((sum, tokens) => sum + tokens)], { atMost: TOKENS_WITHOUT_JOBS / 4 });

const [ten, thirty] = [await work(chain(10)), await work(chain(30))];
judge("Requests for each of 30 tasks", [thirty.length / 30], { atMost: 2 });
const growth = (requests, count) => (requests.at(-1) - requests[0]) / count;
console.log(
  `Context for each task: ${Math.round(growth(ten, 10))} tokens with 10, ${Math.round(growth(thirty, 30))} with 30`,
);
judge("That with 30, times that with 10", [growth(thirty, 30) / growth(ten, 10)], { atMost: 1.05 });
