// Makes a long Claude Code stream out of a recorded one: its tool-calling turn, over and over, with more text.
import fs from "node:fs";
import { join } from "node:path";
import { ROOT } from "../scripts/toolchain.mjs";

const DELTAS_PER_TURN = 150;
const LARGE_RESULTS = 20;
const PHRASES = ["The cache is read ", 'before the "lock" is taken, ', "so a naïve retry → stale data.\n", "缓存 "];
const SOURCE_LINE = '\tconst value = table["key"] ?? fallback(input); // é\n';

/** Writes `head`, `body` and `foot`. The body can be repeated. */
export function writeStream(folder, wantedBytes) {
  const recording = fs.readFileSync(join(ROOT, "__test__/recordings/claude.jsonl"), "utf8");
  const events = recording
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const first = events.findIndex(({ event }) => event?.type === "message_start");
  const turn = events.slice(first, events.findIndex(({ type }) => type === "user") + 1);
  const deltas = Array.from({ length: DELTAS_PER_TURN }, (_, index) => PHRASES[index % PHRASES.length]);

  const turnWith = (output) =>
    turn.flatMap((original) => {
      const event = structuredClone(original);
      const block = event.message?.content[0];
      if (block?.type === "text") block.text = deltas.join("");
      if (block?.type === "tool_result") block.content = output;
      if (event.event?.delta?.type !== "text_delta") return `${JSON.stringify(event)}\n`;
      return deltas.map(
        (text) => `${JSON.stringify({ ...event, event: { ...event.event, delta: { type: "text_delta", text } } })}\n`,
      );
    });
  const [usual, large] = [40, 17_000].map((count) => Buffer.from(turnWith(SOURCE_LINE.repeat(count)).join("")));
  const usualPerLarge = Math.ceil((wantedBytes / LARGE_RESULTS - large.length) / usual.length);
  const turns = Array(LARGE_RESULTS)
    .fill([...Array(usualPerLarge).fill(usual), large])
    .flat();
  const body = Buffer.concat(turns);

  fs.writeFileSync(join(folder, "head"), `${JSON.stringify(events[0])}\n`);
  fs.writeFileSync(join(folder, "body"), body);
  fs.writeFileSync(join(folder, "foot"), `${JSON.stringify(events.at(-1))}\n`);
  return { bytes: body.length, lines: turns.length * turnWith("").length, requests: turns.length };
}
