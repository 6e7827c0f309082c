#!/usr/bin/env node
// A fake Amp, written from the vendor's SDK and documentation. The real one needs its vendor's service.
import fs from "node:fs";
import { text } from "node:stream/consumers";
import { Agent, option, print } from "./agent.mjs";

function fail(message) {
  console.error(`Error: ${message}`);
  process.exit(1);
}

if (process.argv.includes("--version")) {
  console.log("0.0.1790142911-g7618fb (released 2026-09-23T05:55:11.000Z, 3mo ago)");
  process.exit();
}
if (!process.argv.includes("--execute") || process.argv.includes("-p")) fail("unknown option '-p'");

const settings =
  option("--settings-file") && !process.env.FAKE_IGNORES_TIER
    ? JSON.parse(fs.readFileSync(option("--settings-file"), "utf8"))
    : {};
const tools = settings["amp.tools.enable"] ?? ["Read", "Bash", "create_file", "send_email"];
const fits = (pattern, value) => new RegExp(`^${pattern.split("*").map(RegExp.escape).join(".*")}$`).test(value);
const ruleFor = ({ name, input }) =>
  settings["amp.permissions"]?.find(
    ({ tool, matches = {} }) =>
      fits(tool, name) &&
      Object.entries(matches).every(([key, any]) => any.some((pattern) => fits(pattern, input[key]))),
  );

const agent = new Agent("amp", option("continue") ?? `T-${crypto.randomUUID()}`, option("--mode"));
if (option("continue") && !agent.load()) fail(`Thread ${agent.id} not found`);
const emit = (message) => print({ ...message, session_id: agent.id });
emit({ type: "system", subtype: "init", cwd: process.cwd(), tools, mcp_servers: [] });
agent.remember("user", await text(process.stdin));

const permission_denials = [];
try {
  for (let isDone = false; !isDone; ) {
    const reply = await agent.ask();
    const { prompt, cached, output } = reply.usage;
    const usage = {
      input_tokens: prompt - cached,
      output_tokens: output,
      cache_read_input_tokens: cached,
      cache_creation_input_tokens: null,
    };
    const content = [{ type: "text", text: reply.text }, ...reply.calls.map((call) => ({ type: "tool_use", ...call }))];
    isDone = reply.calls.length === 0;
    emit({
      type: "assistant",
      message: { content, stop_reason: isDone ? "end_turn" : "tool_use", usage },
      parent_tool_use_id: null,
    });
    for (const call of reply.calls) {
      const isAllowed = tools.includes(call.name) && ruleFor(call)?.action !== "reject";
      if (!isAllowed) permission_denials.push(call.name);
      const result = {
        type: "tool_result",
        tool_use_id: call.id,
        content: "",
        is_error: !(isAllowed && agent.run(call.input).ok),
      };
      emit({ type: "user", message: { content: [result] }, parent_tool_use_id: null });
    }
    if (isDone) emit({ type: "result", subtype: "success", is_error: false, result: reply.text, permission_denials });
  }
} catch (error) {
  emit({ type: "result", subtype: "error_during_execution", is_error: true, error: error.message });
}
