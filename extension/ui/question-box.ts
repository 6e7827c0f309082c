// An open question. Its options are always on the screen, and a text that does not fit says so and scrolls.
import type { Theme } from "@earendil-works/pi-coding-agent";
import { type Component, matchesKey, type TUI, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import type { Signal } from "../../npm/addon.cjs";
import { framed } from "./layout.ts";

export type Question = Extract<Signal, { type: "dialog" }>;

/** For a question without options. */
const CONFIRMATION = ["No", "Yes"];
/** The frame's three rules, and the line that names the keys. */
const FRAME_ROWS = 4;

export class QuestionBox implements Component {
  readonly question: Question;
  /** The first option is a no, so no question defaults to yes. */
  selected = 0;
  private firstRow = 0;
  private wrapped?: { width: number; lines: string[] };
  private readonly options: string[];
  private readonly tui: TUI;
  private readonly theme: Theme;
  private readonly afterKeys: () => string;

  constructor(question: Question, tui: TUI, theme: Theme, afterKeys: () => string) {
    this.question = question;
    this.options = question.options.length ? question.options : CONFIRMATION;
    this.tui = tui;
    this.theme = theme;
    this.afterKeys = afterKeys;
  }

  /** Whether the key is one that selects or scrolls. */
  move(data: string): boolean {
    if (matchesKey(data, "up")) this.selected = Math.max(0, this.selected - 1);
    else if (matchesKey(data, "down")) this.selected = Math.min(this.options.length - 1, this.selected + 1);
    else if (matchesKey(data, "left") || matchesKey(data, "pageUp")) this.firstRow -= this.pageRows;
    else if (matchesKey(data, "right") || matchesKey(data, "pageDown")) this.firstRow += this.pageRows;
    else return false;
    return true;
  }

  invalidate(): void {
    this.wrapped = undefined;
  }

  render(width: number): string[] {
    const { theme } = this;
    const options = this.options.map((option, index) =>
      index === this.selected ? theme.fg("accent", `→ ${option}`) : `  ${option}`,
    );
    const keys = theme.fg("dim", `↑↓ choose · enter answer · esc no · type to answer later${this.afterKeys()}`);
    return framed("pi-deputy", [this.page(this.text(width)), [...options, keys]], width, theme, "warning");
  }

  /** One more row is left for saying that there is more. */
  private get pageRows(): number {
    return Math.max(1, this.tui.terminal.rows - FRAME_ROWS - this.options.length - 1);
  }

  private text(width: number): string[] {
    const wrap = (text: string): string[] => wrapTextWithAnsi(text.replaceAll("\t", "    "), Math.max(1, width - 4));
    const { title, body } = this.question;
    if (this.wrapped?.width !== width)
      this.wrapped = { width, lines: [...wrap(this.theme.bold(title)), "", ...wrap(body)] };
    return this.wrapped.lines;
  }

  private page(lines: string[]): string[] {
    if (lines.length <= this.pageRows + 1) return lines;
    this.firstRow = Math.max(0, Math.min(this.firstRow, lines.length - this.pageRows));
    const end = this.firstRow + this.pageRows;
    const place = `⚠ Only lines ${this.firstRow + 1} to ${end} of ${lines.length} · ←→ scroll`;
    return [...lines.slice(this.firstRow, end), this.theme.fg("warning", place)];
  }
}
