// `npm run screenshot`: draws `docs/fan-out.svg` from the real TUI during a fan-out on a scripted model.
import fs from "node:fs";
import { ROWS } from "../__test__/support/conformance.mjs";
import { never } from "../__test__/support/model-server.mjs";
import { Sandbox } from "../__test__/support/sandbox.mjs";
import { Terminal } from "../__test__/support/terminal.mjs";
import { ROOT } from "./toolchain.mjs";

const [COLUMNS, CELL_WIDTH, CELL_HEIGHT, MARGIN] = [96, 8.4, 18, 14];
const [BACKGROUND, FOREGROUND] = ["#1b1d23", "#d4d4d4"];

/** A line as positioned pieces of text, so that the picture keeps its columns in any font. */
function pieces(line, row) {
  let [column, color] = [0, FOREGROUND];
  return line.split("\u001b[").flatMap((part, index) => {
    const [, codes = "", text] = index ? part.match(/^([\d;]*)m(.*)/) : [part, undefined, part];
    const rgb = codes.match(/38;2;(\d+);(\d+);(\d+)/);
    if (rgb || /^(0|39)\b/.test(codes)) color = rgb ? `rgb(${rgb.slice(1)})` : FOREGROUND;
    const places = [...text].map(() => (MARGIN + CELL_WIDTH * column++).toFixed(1));
    const escaped = text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
    return text.trim()
      ? `<text x="${places.join(" ")}" y="${MARGIN + CELL_HEIGHT * row + 14}" fill="${color}">${escaped}</text>`
      : [];
  });
}

const box = await Sandbox.create(undefined, {
  emptyHome: true,
  emptyProject: true,
  harnesses: ["claude", "codex", "opencode"],
  settings: { maxConcurrent: 3 },
  env: { COLORTERM: "truecolor" },
});
const usage = { input: 9000, cacheRead: 21_000, output: 900 };
box.model.script(
  "claude",
  { ...ROWS.claude.shell("ls"), usage },
  { text: "The session token is never checked for expiry.", usage },
);
box.model.script(
  "codex",
  { ...ROWS.codex.shell("ls"), usage },
  { text: "Reading the login handler", afterText: never },
);
box.model.script(
  "opencode",
  { text: "Reading the middleware", calls: [{ name: "read", input: { filePath: "." } }], usage },
  never,
);
const terminal = await Terminal.start(box, { columns: COLUMNS, rows: 24 });
await terminal.enter("/delegate all review the auth flow");
const lines = await terminal
  .sees(/a1 claude review +done.*codex review +writing.*opencode review.* 30\.9k tok/s, 60_000)
  .then(() => terminal.picture.trimEnd().split("\n"))
  .finally(() => box.close());

const shown = [
  "❯ /delegate all review the auth flow",
  "",
  ...lines.slice(lines.findIndex((line) => line.includes("╭"))),
];
const [width, height] = [COLUMNS * CELL_WIDTH + 2 * MARGIN, shown.length * CELL_HEIGHT + 2 * MARGIN].map(Math.round);
fs.writeFileSync(
  `${ROOT}/docs/fan-out.svg`,
  `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="14" xml:space="preserve">
<title>pi-deputy during a fan-out</title>
<rect width="100%" height="100%" rx="8" fill="${BACKGROUND}"/>
${shown.flatMap(pieces).join("\n")}
</svg>
`,
);
