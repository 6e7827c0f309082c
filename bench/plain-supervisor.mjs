// The comparison: the supervisor's stream work as one would write it in Node, with no needless cost added.
// It frames and parses each line, keeps the answer, the usage and a live tail, writes a transcript and publishes at 20 Hz.
// It leaves out what the real one also does: removing control characters, journaling and holding the process tree.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createWriteStream } from "node:fs";
import { finished } from "node:stream/promises";

const TAIL_CHARS = 400;
const TOOL_OUTPUT_CHARS = 2000;

export function plainSupervisor(listener) {
  const changed = new Set();
  setInterval(() => {
    if (changed.size) listener([...changed].map((run) => ({ ...run, answer: run.answer.slice(-TAIL_CHARS) })));
    changed.clear();
  }, 50).unref();

  return async (program, transcriptPath) => {
    const run = { turns: 0, tokens: 0, answer: "", tool: "" };
    const child = spawn(program, { stdio: ["ignore", "pipe", "ignore"] });
    const transcript = createWriteStream(transcriptPath);
    let unfinished = "";
    for await (const chunk of child.stdout.setEncoding("utf8")) {
      const lines = chunk.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      let written = "";
      for (const line of lines) written += apply(run, JSON.parse(line));
      changed.add(run);
      if (written && !transcript.write(written)) await once(transcript, "drain");
    }
    await finished(transcript.end());
    return run;
  };
}

/** Returns what the event adds to the transcript. */
function apply(run, { type, event, message }) {
  if (event?.type === "content_block_delta") {
    run.answer += event.delta.text ?? "";
    return event.delta.text ?? event.delta.thinking ?? "";
  }
  if (event?.type === "message_start") {
    const { usage } = event.message;
    run.tokens += usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens;
  } else if (event?.type === "message_delta") {
    run.turns++;
    run.tokens += event.usage.output_tokens;
  }
  const block = message?.content[0];
  if (type === "assistant" && block.type === "tool_use") {
    [run.answer, run.tool] = ["", `${block.name}: ${block.input.command}`];
    return `\n\n▶ ${run.tool}\n\n`;
  }
  if (type !== "user") return "";
  return `${block.is_error ? "✗" : "✓"} ${block.content.slice(0, TOOL_OUTPUT_CHARS).replaceAll("\n", "\n    ")}\n\n`;
}
