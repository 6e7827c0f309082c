// Scripts for subagents. They and their parent are all pi, so their requests are told apart by the task.
import fs from "node:fs";
import { textOf, USAGE } from "./model-server.mjs";
import { PRICE, until } from "./sandbox.mjs";

export const spawn = (...tasks) => ({ calls: tasks.map((task) => ({ name: "subagent", input: { task } })) });

/** `byTask` maps each task to the steps of the child that gets it. The child's client name is its task. */
export function scriptChildren(box, byTask) {
  const earlier = box.model.clientOf;
  box.model.clientOf = (request) => {
    const first = request.conversation.find(({ role }) => role === "user");
    return Object.keys(byTask).find((task) => textOf(first?.content).split("\n").includes(task)) ?? earlier(request);
  };
  for (const [task, steps] of Object.entries(byTask)) box.model.script(task, ...steps);
}

/** How often the parent's latest request holds `marker`. */
export const copies = (box, marker) => box.model.from("pi").at(-1).text.split(marker).length - 1;

/** One scripted reply to pi, at the scripted models' prices. */
export const REPLY_USD =
  (USAGE.input * PRICE.input + USAGE.cacheRead * PRICE.cacheRead + USAGE.output * PRICE.output) / 1e6;

/** Waits until the session has `count` results and the parent is idle. Returns them in the order of their ids. */
export async function results(pi, count) {
  await pi.until(
    `${count} results`,
    async () => (await pi.messages()).length >= count && !(await pi.state()).isStreaming,
  );
  return (await pi.messages()).sort((a, b) => a.details.id.slice(1) - b.details.id.slice(1));
}

/** Waits until the journal has `count` outcomes, whatever the parent is doing. */
export function ended(box, count) {
  const journals = () => fs.globSync(`${box.agentDir}/delegate/sessions/*/journal.jsonl`).map((path) => box.read(path));
  return until(`${count} runs to end`, () => journals().join().split('"type":"ended"').length > count);
}

/** Waits until every row of the widget is done. By then the parent can have the results, which the journal has sooner. */
export function announced(pi) {
  const rows = () => pi.events.findLast(({ widgetLines }) => widgetLines)?.widgetLines ?? [];
  return pi.until(`the rows to be done`, () => /done/.test(rows().join()) && !/running|queued/.test(rows().join()));
}
