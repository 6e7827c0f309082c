// A scrolling view of a transcript file, which follows its end while the run writes it.
import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { StringDecoder } from "node:string_decoder";
import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import { wrapTextWithAnsi } from "@earendil-works/pi-tui";
import { markdown } from "./layout.ts";

/** Of a longer file only the end is shown. */
const SHOWN_BYTES = 500_000;

const COLORS: [RegExp, ThemeColor][] = [
  [/^[▶➜] /, "accent"],
  [/^✓ /, "success"],
  [/^✗ /, "error"],
  [/^[↻⊘] /, "warning"],
  [/^> /, "thinkingText"],
  [/^ {4}/, "dim"],
];

export class TranscriptView {
  private readonly path: string;
  private readonly clean: (text: string) => string;
  private readonly decoder = new StringDecoder();
  private readTo = 0;
  private lines: string[] = [];
  private unfinished = "";
  /** The screen rows for `lines`, up to `count` of them. */
  private drawn = { width: 0, count: 0, rows: [] as string[] };
  /** The first row shown, or none to follow the end. */
  private top?: number;
  private lastTop = 0;

  constructor(path: string, clean: (text: string) => string) {
    this.path = path;
    this.clean = clean;
  }

  get isFollowing(): boolean {
    return this.top === undefined;
  }

  scroll(rows: number): void {
    const top = Math.max(0, (this.top ?? this.lastTop) + rows);
    this.top = top < this.lastTop ? top : undefined;
  }

  render(width: number, height: number, theme: Theme): string[] {
    const problem = this.readNew();
    if (problem) return [theme.fg("muted", problem)];
    if (this.drawn.width !== width) this.drawn = { width, count: 0, rows: [] };
    const { drawn } = this;
    for (const line of this.lines.slice(drawn.count)) {
      // The file's blank lines are there for Markdown; a tool's lines read better together.
      if (/^([✓✗] | {4})/.test(line) && drawn.rows.at(-1) === "") drawn.rows.pop();
      drawn.rows.push(...this.rowsOf(line, width, theme));
    }
    drawn.count = this.lines.length;
    const rows = drawn.rows.concat(this.rowsOf(this.unfinished, width, theme));
    while (rows.at(-1) === "") rows.pop();
    this.lastTop = Math.max(0, rows.length - height);
    const top = Math.min(this.top ?? this.lastTop, this.lastTop);
    return rows.slice(top, top + height);
  }

  private rowsOf(raw: string, width: number, theme: Theme): string[] {
    const line = this.clean(raw).replaceAll("\t", "    ");
    if (line.startsWith("<!-- pi-deputy") || /^ +$/.test(line)) return [];
    const color = COLORS.find(([start]) => start.test(line))?.[1] ?? "text";
    if (/^#{1,6} /.test(line)) return [theme.fg("mdHeading", theme.bold(line.replace(/^#+ /, "")))];
    if (color === "text" && /\*\*.+\*\*|`[^`]+`/.test(line)) return [...markdown(line, Math.max(1, width))];
    return line ? wrapTextWithAnsi(line, Math.max(1, width)).map((row) => theme.fg(color, row)) : [""];
  }

  /** Returns what to show instead, if the file cannot be read. */
  private readNew(): string | undefined {
    let file: number | undefined;
    try {
      file = openSync(this.path, "r");
      const { size } = fstatSync(file);
      if (size - this.readTo > SHOWN_BYTES) {
        this.readTo = size - SHOWN_BYTES;
        this.lines.push(`… More is in ${this.path}`);
      }
      const bytes = Buffer.alloc(Math.max(0, size - this.readTo));
      this.readTo += readSync(file, bytes, 0, bytes.length, this.readTo);
      const lines = (this.unfinished + this.decoder.write(bytes)).split("\n");
      this.unfinished = lines.pop() ?? "";
      if (lines.length) this.lines = this.lines.concat(lines);
      return undefined;
    } catch (error) {
      return (error as NodeJS.ErrnoException).code === "ENOENT" ? "There is no transcript yet." : String(error);
    } finally {
      if (file !== undefined) closeSync(file);
    }
  }
}
