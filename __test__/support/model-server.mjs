// A scripted model on loopback, for pi and every harness at once.
//
// A reply is { text?, thinking?, calls?: [{ name, input }], usage?, cutOff?, afterText?: () => Promise }
// or { status, message?, body?, headers? }. With `drops`, the connection breaks after the text.
// A step is a reply, or a function from the request to a reply or a promise of one.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { FORMATS, PAUSE } from "./wire-formats.mjs";

/** What each reply is charged unless it says otherwise. */
export const USAGE = { input: 100, cacheRead: 1000, cacheWrite: 10, output: 20 };

/** A client that gets the text and the break together may not show the text. */
const TEXT_ARRIVES_MS = 1000;

/** A step that never answers. */
export const never = () => new Promise(() => {});

/** Every string in a JSON value, so that a test can search a request without knowing its format. */
export function textOf(value) {
  if (typeof value === "string") return value;
  return value && typeof value === "object" ? Object.values(value).map(textOf).join("\n") : "";
}

export class ModelServer {
  requests = [];
  /** Answers a request for which no step is queued. */
  otherwise = () => ({ text: "ok" });
  /** Names the client whose script a request follows. */
  clientOf = (request) => request.client;
  /** Can refuse to script a client. */
  beforeScript = () => {};
  #steps = {};
  #served = 0;
  #server = createServer((request, response) => this.#serve(request, response).catch(() => response.destroy()));

  static async start() {
    const model = new ModelServer();
    // A client that reuses a connection just as it times out gets a reset.
    model.#server.keepAliveTimeout = 0;
    await once(model.#server.listen(0, "127.0.0.1"), "listening");
    model.url = `http://127.0.0.1:${model.#server.address().port}`;
    return model;
  }

  /** Queues the answers to the next requests of `client`. */
  script(client, ...steps) {
    this.beforeScript(client);
    this.#steps[client] = [...(this.#steps[client] ?? []), ...steps];
  }

  from(client) {
    return this.requests.filter((request) => request.client === client);
  }

  /** Clients keep connections open for reuse. */
  closeIdleConnections() {
    this.#server.closeIdleConnections();
  }

  close() {
    this.#server.closeAllConnections();
    this.#server.close();
  }

  async #serve(incoming, response) {
    const path = new URL(incoming.url, this.url).pathname.split(/[/:]/);
    const format = FORMATS[path.at(-1)];
    if (incoming.method !== "POST" || !format) return response.writeHead(404).end("{}");
    const body = await json(incoming);
    const conversation = body.messages ?? body.input ?? body.contents;
    const isDelegated = textOf(conversation.find(({ role }) => role === "user")).includes("working unattended");
    const client = path[1] === "as" ? path[2] : format.client === "pi" && isDelegated ? "pi harness" : format.client;
    const model = body.model ?? path.at(-2);
    const request = { client, model, body, conversation, text: textOf(body), headers: incoming.headers };
    request.client = this.clientOf(request);
    const id = ++this.#served;
    this.requests.push(request);
    request.at = performance.now();

    const step = this.#steps[request.client]?.shift() ?? this.otherwise;
    const reply = typeof step === "function" ? await step(request) : step;
    if (reply.status) {
      const error = { type: "scripted_error", message: reply.message ?? `scripted status ${reply.status}` };
      response.writeHead(reply.status, { "content-type": "application/json", ...reply.headers });
      return response.end(JSON.stringify(reply.body ?? { type: "error", error }));
    }
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of format.stream({ ...reply, usage: { ...USAGE, ...reply.usage } }, id, body.model)) {
      if (event === PAUSE && reply.drops) return setTimeout(() => response.destroy(), TEXT_ARRIVES_MS);
      if (event === PAUSE) await reply.afterText?.();
      else response.write(event);
    }
    response.end();
    request.answeredAt = performance.now();
  }
}
