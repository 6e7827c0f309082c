// Drives the real pi, in RPC mode or as `pi -p`.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { NODE, PI } from "../../scripts/toolchain.mjs";
import { textOf } from "./model-server.mjs";
import { until } from "./sandbox.mjs";

export const call = (name, input) => ({ calls: [{ name, input }] });

/** Resolves when pi has exited. The promise has the `process`. */
export function printMode(box, ...args) {
  const pi = spawn(NODE, [PI, ...args], { cwd: box.cwd, env: box.env, stdio: ["ignore", "pipe", "pipe"] });
  const ended = Promise.all([text(pi.stdout), text(pi.stderr), once(pi, "exit")]);
  return Object.assign(
    ended.then(([stdout, stderr, [code]]) => ({ stdout, stderr, code })),
    { process: pi },
  );
}

export class Pi {
  events = [];
  dialogs = [];
  stderr = "";
  /** Gives a dialog's answer: an option, a boolean, or a promise of one. */
  answer = (dialog) => {
    throw new Error(`Unexpected dialog: ${dialog.title}`);
  };

  /** `box.launcher` is a command that pi is started through. */
  static async start(box, args = [], executable = PI, runtime = NODE) {
    const pi = new Pi();
    pi.box = box;
    if (box.answerAtStart) pi.answer = box.answerAtStart;
    const [program, ...words] = [...(box.launcher ?? []), runtime, executable, "--mode", "rpc", ...args];
    pi.process = spawn(program, words, { cwd: box.cwd, env: box.env });
    pi.exited = once(pi.process, "exit");
    pi.process.stdin.on("error", () => {}); // Some tests kill pi.
    pi.process.stderr.on("data", (data) => {
      pi.stderr += data;
    });
    let rest = "";
    pi.process.stdout.setEncoding("utf8").on("data", (data) => {
      const lines = (rest + data).split("\n");
      rest = lines.pop();
      for (const line of lines) pi.#hear(JSON.parse(line));
    });
    await pi.state();
    return pi;
  }

  async #hear(event) {
    this.events.push(event);
    if (event.type !== "extension_ui_request" || !["select", "confirm", "input"].includes(event.method)) return;
    this.dialogs.push(event);
    const value = await this.answer(event);
    this.#write({
      type: "extension_ui_response",
      id: event.id,
      ...(event.method === "confirm" ? { confirmed: value } : { value }),
    });
  }

  #write(message) {
    this.process.stdin.write(`${JSON.stringify(message)}\n`);
  }

  /** Sends a command without waiting for its response. */
  post(type, fields) {
    const id = crypto.randomUUID();
    this.#write({ id, type, ...fields });
    return id;
  }

  async send(type, fields) {
    const id = this.post(type, fields);
    const response = await this.until(`a response to ${type}`, () => this.events.findLast((event) => event.id === id));
    if (!response.success) throw new Error(`${type} failed: ${response.error}`);
    return response.data;
  }

  until(what, probe, ms) {
    const probeWhileAlive = async () => {
      const value = await probe();
      if (!value && this.process.exitCode !== null) throw new Error(`pi exited before ${what}: ${this.stderr}`);
      return value;
    };
    return until(() => `${what}. pi said: ${this.stderr} ${this.notices.join("\n")}`, probeWhileAlive, ms);
  }

  state() {
    return this.send("get_state");
  }

  /** The footer's totals. */
  stats() {
    return this.send("get_session_stats");
  }

  get settledCount() {
    return this.events.filter(({ type }) => type === "agent_settled").length;
  }

  get notices() {
    return this.events.filter(({ method }) => method === "notify").map(({ message }) => message);
  }

  /** Starts a turn in which the parent's model gives `steps`. The returned function waits for its end. */
  async begin(...steps) {
    const before = this.settledCount;
    this.box.model.script("pi", ...steps);
    await this.send("prompt", { message: "Go on." });
    return () => this.until("the parent to settle", () => this.settledCount > before);
  }

  async turn(...steps) {
    await (await this.begin(...steps))();
  }

  /** Has the parent's model call one tool, and returns the result. */
  async tool(name, input) {
    await this.turn(call(name, input));
    return this.lastToolResult;
  }

  get lastToolResult() {
    const { result, isError } = this.events.findLast(({ type }) => type === "tool_execution_end");
    return { text: result.content.map((part) => part.text).join(""), details: result.details, isError };
  }

  /** Types a slash command and waits for it. */
  type(message) {
    return this.send("prompt", { message });
  }

  /** The custom messages in the session, which is what results are. */
  async messages() {
    const { entries } = await this.send("get_entries");
    return entries
      .filter(({ type }) => type === "custom_message")
      .map((entry) => ({ ...entry, text: textOf(entry.content) }));
  }

  async quit() {
    this.process.stdin.end();
    await this.exited;
  }

  async kill() {
    this.process.kill("SIGKILL");
    await this.exited;
  }

  /** The processes in the sandbox other than this pi. */
  others() {
    return this.box.processes().filter(({ pid }) => pid !== this.process.pid);
  }
}
