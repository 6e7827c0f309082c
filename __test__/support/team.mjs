// A project with a controller and its agents. Each agent's requests go to the script that has its name.
import assert from "node:assert/strict";
import fs from "node:fs";
import { textOf } from "./model-server.mjs";
import { call, Pi } from "./pi.mjs";
import { Sandbox } from "./sandbox.mjs";

export const work = (action, more) => call("split_work", { action, ...more });
export const newTask = (title, more) => ({
  title,
  instructions: `Do ${title}.`,
  acceptance: `${title} is done.`,
  ...more,
});
export const toolsOf = (request) => request.body.tools.map((tool) => tool.function.name).sort();

/** The text of a request's last message. */
export const lastMessage = (request) => textOf(request.conversation.at(-1).content);

export function writeAgent(box, name, keys = "model: scripted/small\nthink: low") {
  box.write(`.pi/my-agents/${name}.md`, `---\ndescription: The ${name}\n${keys}\n---\nYou are ROLE-${name}.\n`);
}

/** `agents` maps each name to its front matter. A script is named `coder`, or with `byTask`, `coder A`. */
export async function teamBox(t, agents = { coder: undefined }, { byTask, ...options } = {}) {
  const box = await Sandbox.create(t, options);
  for (const [name, keys] of Object.entries(agents)) writeAgent(box, name, keys);
  box.model.clientOf = ({ client, conversation, text }) => {
    const role = textOf(conversation[0]).match(/You are ROLE-([\w-]+)/)?.[1];
    if (!client.startsWith("pi")) return client;
    if (!role) return text.includes("You label a status display") ? "summary" : client;
    return byTask ? `${role} ${[...text.matchAll(/^Task: (.*)$/gm)].at(-1)[1]}` : role;
  };
  return box;
}

export class Controller {
  /** Starts pi in a trusted project, and turns the mode on. */
  static async start(box, args = []) {
    const controller = new Controller(await Pi.start(box, ["--approve", ...args]));
    await controller.pi.type("/split on");
    return controller;
  }

  constructor(pi) {
    this.pi = pi;
    this.box = pi.box;
  }

  /** Once no result is waking it. */
  idle() {
    return this.pi.until("an idle controller", async () => !(await this.pi.state()).isStreaming);
  }

  async try(action, more) {
    await this.idle();
    const before = this.pi.events.length;
    this.box.model.script("pi", work(action, more));
    await this.pi.send("prompt", { message: "Go on.", streamingBehavior: "followUp" });
    const isIt = ({ type, toolName }) => type === "tool_execution_end" && toolName === "split_work";
    const { result, isError } = await this.pi.until(`the result of ${action}`, () =>
      this.pi.events.slice(before).find(isIt),
    );
    await this.idle();
    return { text: result.content[0].text, isError, structured: result.structuredContent };
  }

  async do(action, more) {
    const { text, isError, structured } = await this.try(action, more);
    assert.ok(!isError, text);
    assert.deepEqual(structured.result, JSON.parse(text));
    return structured.result;
  }

  async refuses(action, more, reason) {
    const { text, isError } = await this.try(action, more);
    assert.match(text, reason);
    assert.ok(isError);
  }

  async create(title, more) {
    return (await this.do("create_task", newTask(title, more))).id;
  }

  async events() {
    return (await this.pi.messages()).filter(({ customType }) => customType === "split-event");
  }

  /** Waits for the session's `count`th result, and for the turn that it starts. */
  async event(count) {
    const event = await this.pi.until(`event ${count}`, async () => (await this.events())[count - 1]);
    await this.idle();
    return event;
  }

  /** Dispatches and waits for the result. */
  async run(id, name, more) {
    const count = (await this.events()).length;
    await this.do("dispatch", { id, name, ...more });
    return this.event(count + 1);
  }

  asked(client, count = 1) {
    return this.pi.until(`request ${count} of ${client}`, () => this.box.model.from(client)[count - 1]);
  }
}

export const stateOf = (box, id) => JSON.parse(box.read(`.pi/tracker/${id}/state.json`));
export const idOf = (box, title) =>
  fs.readdirSync(box.path(".pi/tracker")).find((id) => id.includes(`Z-${title.toLowerCase()}-`));
