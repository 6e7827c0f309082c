#!/usr/bin/env node
// A fake Devin, written from the ACP schema, the vendor's documentation and a description of one recorded turn.
// FAKE_FAULT is `<die|hang|refuse>:<method>`; FAKE_IGNORES_TIER makes it act without asking.
// FAKE_IS_BARE makes it the least that ACP allows: it demands `authenticate`, has no modes, and offers no `allow_once`.
import { createInterface } from "node:readline";
import { Agent, option, print } from "./agent.mjs";

if (process.argv.includes("--version")) {
  console.log("devin 3000.6.7 (260a97c8)");
  process.exit();
}

const IS_BARE = Boolean(process.env.FAKE_IS_BARE);
const MODES = {
  currentModeId: "accept-edits",
  availableModes: ["accept-edits", "smart", "ask", "plan", "bypass"].map((id) => ({ id, name: id })),
};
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
let [agent, mode, answer] = [undefined, MODES.currentModeId, undefined];

const send = (message) => print({ jsonrpc: "2.0", ...message });
const update = (sessionUpdate, fields) =>
  send({ method: "session/update", params: { sessionId: agent.id, update: { sessionUpdate, ...fields } } });
const say = (text) => update("agent_message_chunk", { content: { type: "text", text } });

async function isAllowed(toolCall, path) {
  if (mode === "bypass" || process.env.FAKE_IGNORES_TIER) return true;
  if (mode === "accept-edits" && path?.startsWith(`${process.cwd()}/`)) return true;
  answer = Promise.withResolvers();
  // Its ids overlap the client's.
  send({ id: 1, method: "session/request_permission", params: { sessionId: agent.id, toolCall, options: OPTIONS } });
  return (await answer.promise).outcome.optionId === (IS_BARE ? "option-0" : "option-1");
}

const methods = {
  initialize: () => ({
    protocolVersion: 1,
    authMethods: [{ id: "devin-browser", name: "Browser" }],
    agentCapabilities: { loadSession: true, sessionCapabilities: { list: {}, additionalDirectories: {} } },
  }),
  authenticate({ methodId }) {
    isSignedIn = methodId === "devin-browser";
    return {};
  },
  "session/new"() {
    if (!isSignedIn) throw Object.assign(new Error("Authentication required"), { code: -32000 });
    agent = new Agent("devin", `cactus-${crypto.randomUUID().slice(0, 8)}`, option("--model"));
    send({ method: "_cognition.ai/mcp/serversChanged", params: {} });
    update("config_option_update", { configOptions: [] });
    return { sessionId: agent.id, modes: IS_BARE ? undefined : MODES };
  },
  "session/load"({ sessionId }) {
    agent = new Agent("devin", sessionId, option("--model"));
    if (!agent.load()) throw new Error("Session not found");
    say("REPLAYED HISTORY");
    return { modes: MODES };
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
      const _meta = Object.fromEntries(Object.entries(usage).map(([name, count]) => [`cognition.ai/${name}`, count]));
      say(reply.text);
      update("usage_update", { used: inputTokens + outputTokens, size: 200_000, _meta });
      if (!reply.calls.length)
        return { stopReason: "end_turn", usage: { ...usage, totalTokens: inputTokens + outputTokens } };
      for (const { id: toolCallId, input } of reply.calls) {
        const toolCall = input.path
          ? { toolCallId, kind: "edit", title: "Write file", locations: [{ path: input.path }] }
          : { toolCallId, kind: "execute", title: input.cmd };
        update("tool_call", toolCall);
        const ok = (await isAllowed({ toolCallId }, input.path)) && agent.run(input);
        update("tool_call_update", { toolCallId, status: ok ? "completed" : "failed" });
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

createInterface({ input: process.stdin })
  .on("line", (line) => serve(JSON.parse(line)))
  .on("close", () => process.exit());
