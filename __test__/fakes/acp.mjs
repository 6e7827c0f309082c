// What the fake ACP agents share, written from the ACP schema.
// FAKE_FAULT is `<die|hang|refuse>:<method>`; FAKE_IGNORES_TIER makes it act without asking.
// FAKE_IS_BARE makes it the least that ACP allows: it demands `authenticate`, has no modes, and offers no `allow_once`.
import { createInterface } from "node:readline";
import { Agent, option, print } from "./agent.mjs";

const IS_BARE = Boolean(process.env.FAKE_IS_BARE);
const OPTIONS = ["allow_always", "allow_once", "reject_once"]
  .map((kind, index) => ({
    kind,
    optionId: `option-${index}`,
    name: kind,
  }))
  .filter(({ kind }) => !IS_BARE || kind !== "allow_once");
const [fault, faultyMethod] = (process.env.FAKE_FAULT ?? "").split(":");
const cancelled = new AbortController();
let isSignedIn = !IS_BARE;
let [vendor, modes, agent, mode, answer] = [];

const send = (message) => print({ jsonrpc: "2.0", ...message });
const update = (sessionUpdate, fields) =>
  send({ method: "session/update", params: { sessionId: agent.id, update: { sessionUpdate, ...fields } } });
const say = (text) => update("agent_message_chunk", { content: { type: "text", text } });

async function isAllowed(toolCall, path) {
  if (mode === "bypass" || process.env.FAKE_IGNORES_TIER) return true;
  if (mode === modes.currentModeId && path?.startsWith(`${process.cwd()}/`)) return true;
  const { outcome } = await ask("session/request_permission", { sessionId: agent.id, toolCall, options: OPTIONS });
  return outcome.optionId === (IS_BARE ? "option-0" : "option-1");
}

function ask(method, params) {
  answer = Promise.withResolvers();
  // Its ids overlap the client's.
  send({ id: 1, method, params });
  return answer.promise;
}

const methods = {
  initialize: () => ({
    protocolVersion: 1,
    authMethods: [{ id: vendor.authMethod, name: "Browser" }],
    agentCapabilities: { loadSession: true, sessionCapabilities: { list: {}, additionalDirectories: {} } },
  }),
  authenticate({ methodId }) {
    isSignedIn = methodId === vendor.authMethod;
    return {};
  },
  "session/new"() {
    if (!isSignedIn) throw Object.assign(new Error("Authentication required"), { code: -32000 });
    agent = new Agent(vendor.name, `cactus-${crypto.randomUUID().slice(0, 8)}`, option("--model"));
    send({ method: "_cognition.ai/mcp/serversChanged", params: {} });
    update("config_option_update", { configOptions: [] });
    return { sessionId: agent.id, modes: IS_BARE ? undefined : modes };
  },
  "session/load"({ sessionId }) {
    agent = new Agent(vendor.name, sessionId, option("--model"));
    if (!agent.load()) throw new Error("Session not found");
    say("REPLAYED HISTORY");
    return { modes: modes };
  },
  "session/set_mode"({ modeId }) {
    mode = modeId;
    return {};
  },
  "session/cancel": () => cancelled.abort(),
  async "session/prompt"({ prompt }) {
    agent.remember("user", prompt[0].text);
    for (;;) {
      const reply = await agent
        .ask(cancelled.signal)
        .catch((error) => (cancelled.signal.aborted ? undefined : Promise.reject(error)));
      if (!reply) return { stopReason: "cancelled" };
      const { prompt: inputTokens, output: outputTokens, cached: cachedReadTokens } = reply.usage;
      const usage = { inputTokens, outputTokens, cachedReadTokens };
      say(reply.text);
      update("usage_update", { used: inputTokens + outputTokens, size: 200_000, _meta: vendor.meta?.(usage) });
      if (!reply.calls.length)
        return { stopReason: "end_turn", usage: { ...usage, totalTokens: inputTokens + outputTokens } };
      for (const { id: toolCallId, name, input } of reply.calls) {
        if (vendor.requests?.[name]) {
          agent.remember("user", JSON.stringify(await ask(vendor.requests[name], { toolCallId, ...input })));
          continue;
        }
        const toolCall = input.path
          ? { toolCallId, kind: "edit", title: "Write file", locations: [{ path: input.path }] }
          : { toolCallId, kind: "execute", title: input.cmd };
        update("tool_call", toolCall);
        const { ok, error = "" } = (await isAllowed({ toolCallId }, input.path)) ? agent.run(input) : {};
        const content = [{ type: "content", content: { type: "text", text: error } }];
        update("tool_call_update", { toolCallId, status: ok ? "completed" : "failed", content });
      }
    }
  },
};

async function serve({ id, method, params, result }) {
  if (!method) return answer.resolve(result);
  try {
    if (method === faultyMethod && fault === "hang") return;
    if (method === faultyMethod && fault === "die") process.exit(3);
    if (method === faultyMethod) throw new Error("Not today");
    const result = await methods[method](params);
    if (id !== undefined) send({ id, result });
  } catch ({ message, code }) {
    send({ id, error: { code: Number.isInteger(code) ? code : -32603, message } });
  }
}

/** The first of `modes` is the one that it starts in, and edits in unasked. */
export function actAs(description) {
  vendor = description;
  if (process.argv.includes("--version")) return console.log(vendor.version);
  [mode] = vendor.modes;
  modes = { currentModeId: mode, availableModes: vendor.modes.map((id) => ({ id, name: id })) };
  createInterface({ input: process.stdin })
    .on("line", (line) => serve(JSON.parse(line)))
    .on("close", () => process.exit());
}
