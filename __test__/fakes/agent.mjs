// The loop that the fake CLIs share: ask the scripted model, run its tools, and keep the session on disk.
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { dirname, join } from "node:path";

export class Agent {
  messages = [];

  constructor(name, id, model) {
    Object.assign(this, { name, id, model, file: join(process.env.HOME, `.${name}`, `${id}.json`) });
  }

  /** Tells whether the session exists. */
  load() {
    if (fs.existsSync(this.file)) this.messages = JSON.parse(fs.readFileSync(this.file, "utf8"));
    return this.messages.length > 0;
  }

  remember(role, content) {
    this.messages.push({ role, content });
    fs.mkdirSync(dirname(this.file), { recursive: true });
    fs.writeFileSync(this.file, JSON.stringify(this.messages));
  }

  /** One request. Throws on an HTTP error. */
  async ask(signal) {
    const body = JSON.stringify({ model: this.model, messages: this.messages });
    const url = `${process.env.SCRIPTED_URL}/as/${this.name}/v1/chat/completions`;
    const response = await fetch(url, { method: "POST", body, signal });
    if (!response.ok) throw new Error(`The service answered ${response.status}`);
    const chunks = [...(await response.text()).matchAll(/^data: (\{.*)$/gm)].map(([, json]) => JSON.parse(json));
    const deltas = chunks.map(({ choices }) => choices[0].delta);
    const text = deltas.map(({ content }) => content ?? "").join("");
    const calls = deltas.flatMap(({ tool_calls }) => tool_calls ?? []);
    const { prompt_tokens, prompt_tokens_details, completion_tokens } = chunks.at(-1).usage;
    this.remember("assistant", text);
    return {
      text,
      calls: calls.map(({ id, function: call }) => ({ id, name: call.name, input: JSON.parse(call.arguments) })),
      usage: { prompt: prompt_tokens, cached: prompt_tokens_details.cached_tokens, output: completion_tokens },
    };
  }

  /** A write if the call has a path, and otherwise a shell command. */
  run({ path, content, cmd }) {
    const script = path ? ['printf %s "$1" > "$0"', path, content] : [cmd];
    const { status, stderr } = spawnSync("sh", ["-c", ...script], { stdio: ["ignore", "ignore", "pipe"] });
    this.remember("user", status === 0 ? "done" : "failed");
    return { ok: status === 0, error: String(stderr) };
  }
}

export const print = (message) => fs.writeSync(1, `${JSON.stringify(message)}\n`);
export const option = (flag) =>
  process.argv.includes(flag) ? process.argv[process.argv.indexOf(flag) + 1] : undefined;
