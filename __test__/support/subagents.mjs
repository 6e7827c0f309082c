// Scripts for subagents. They and their parent are all pi, so their requests are told apart by the task.
import { textOf } from "./model-server.mjs";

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
