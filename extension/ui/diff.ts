// `/delegate diff` in the terminal: a worktree's patch, paged and coloured.
import { createReadStream } from "node:fs";
import { text as readText } from "node:stream/consumers";
import type { ThemeColor } from "@earendil-works/pi-coding-agent";
import { matchesKey, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import type { Attachment } from "../contracts.ts";
import { AT_THE_BOTTOM, framed, padded, scrolledBy } from "./layout.ts";

const SHOWN_BYTES = 2_000_000;
/** The frame, a rule and the key line. */
const CHROME_ROWS = 4;
const COLORS: Record<string, ThemeColor> = { "+": "toolDiffAdded", "-": "toolDiffRemoved", "@": "accent" };

interface Line {
  text: string;
  color: ThemeColor;
  startsFile?: boolean;
}

/** One heading stands for git's header of each file, and one line for a binary's content. */
function linesOf(patch: string): Line[] {
  let isInHunk = false;
  return patch.split("\n").flatMap((text): Line[] => {
    if (text.startsWith("diff --git ")) {
      isInHunk = false;
      return [{ text: text.slice(text.lastIndexOf(" b/") + 3), color: "mdHeading", startsFile: true }];
    }
    isInHunk ||= text.startsWith("@@");
    if (isInHunk) return [{ text, color: COLORS[text.charAt(0)] ?? "toolDiffContext" }];
    return /^(new|deleted|old) (file )?mode |^GIT binary patch/.test(text) ? [{ text, color: "dim" }] : [];
  });
}

/** Most lines plainly fit, and having pi measure each would hold up the screen for a large patch. */
function wrapped(line: Line, width: number): Line | Line[] {
  if (line.text.length <= width && /^[ -~]*$/.test(line.text)) return line;
  return wrapTextWithAnsi(line.text, width).map((text, row) => ({
    ...line,
    text,
    startsFile: line.startsFile && !row,
  }));
}

export async function showDiff(at: Attachment, title: string, file: string): Promise<void> {
  const stream = createReadStream(file, { end: SHOWN_BYTES });
  const lines = linesOf(
    at.deputy
      .cleanText(await readText(stream))
      .replaceAll("\t", "    ")
      .trimEnd(),
  );
  if (stream.bytesRead > SHOWN_BYTES) lines.push({ text: `… The rest is in ${file}`, color: "warning" });
  if (!at.isOpen) return;
  let top = 0;
  at.screen.closeBrowser?.();
  await at.ctx.ui.custom<void>((tui, theme, _keys, done) => {
    const pageRows = (): number => Math.max(1, tui.terminal.rows - CHROME_ROWS);
    let drawn = { width: 0, rows: lines };
    at.screen.closeBrowser = done;
    return {
      invalidate() {},
      render(width) {
        if (drawn.width !== width)
          drawn = { width, rows: lines.flatMap((line) => wrapped(line, Math.max(1, width - 4))) };
        const height = Math.min(pageRows(), drawn.rows.length);
        top = Math.max(0, Math.min(top, drawn.rows.length - height));
        const page = drawn.rows
          .slice(top, top + height)
          .map(({ text, color, startsFile }) => theme.fg(color, startsFile ? theme.bold(text) : text));
        const keys = `${top + height}/${drawn.rows.length} · ↑↓ space scroll · n p file · esc close`;
        return framed(title, [padded(page, height), [theme.fg("dim", keys)]], width, theme);
      },
      handleInput(data) {
        const starts = drawn.rows.flatMap(({ startsFile }, row) => (startsFile ? row : []));
        if ((["escape", "q", "ctrl+c"] as const).some((key) => matchesKey(data, key))) done();
        else if (matchesKey(data, "n")) top = starts.find((row) => row > top) ?? top;
        else if (matchesKey(data, "p")) top = starts.findLast((row) => row < top) ?? 0;
        else top += scrolledBy(data, pageRows()) ?? 0;
        tui.requestRender();
      },
    };
  }, AT_THE_BOTTOM);
  at.screen.closeBrowser = undefined;
}
