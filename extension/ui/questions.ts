// The engine's questions in the terminal. They are drawn above the editor and never take its focus, so typing cannot
// answer one: only the arrow keys, Enter and Esc do, and only while the question is open and nothing has been typed.
import type { Theme } from "@earendil-works/pi-coding-agent";
import { isKeyRelease, matchesKey, type TUI, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import type { Signal } from "../../npm/addon.cjs";
import type { Attachment } from "../attachment.ts";
import { fit, framed, hasEditorFocus } from "./layout.ts";

export type Question = Extract<Signal, { type: "dialog" }>;
export const ANSWER_KEY = "ctrl+r";

const WIDGET_KEY = "pi-deputy-questions";
/** For a question without options. The first is selected, so no question defaults to yes. */
const CONFIRMATION = ["No", "Yes"];

export class Questions {
  /** Oldest first. */
  private readonly waiting = new Map<number, Question>();
  /** With what the editor held when it opened. */
  private open?: { question: Question; selected: number; editorText: string };
  private readonly at: Attachment;
  private tui?: TUI;

  constructor(attachment: Attachment) {
    this.at = attachment;
    const { ui } = attachment.ctx;
    ui.setWidget(WIDGET_KEY, (tui, theme) => {
      this.tui = tui;
      return { render: (width) => this.render(width, theme), invalidate() {} };
    });
    ui.onTerminalInput((data) => (attachment.isOpen && this.takeKey(data) ? { consume: true } : undefined));
  }

  get count(): number {
    return this.waiting.size;
  }

  add(question: Question): void {
    this.waiting.set(question.id, question);
    this.openIfAwaited();
  }

  remove(id: number): void {
    if (this.open?.question.id === id) this.open = undefined;
    this.waiting.delete(id);
    this.openIfAwaited();
    if (!this.open && !this.at.ctx.ui.getEditorText()) this.at.screen.uncover();
  }

  /** Opens a question that the user is waiting for or watching, unless they are busy with something else. */
  openIfAwaited(): void {
    const { screen, ctx } = this.at;
    const isAwaited = ({ run, isBackground }: Question): boolean => !isBackground || screen.isWatching(run);
    const question = [...this.waiting.values()].find(isAwaited);
    const isFree = (hasEditorFocus(this.tui) || screen.watched?.close) && !ctx.ui.getEditorText();
    if (question && !this.isOpen() && isFree) this.show(question);
    this.tui?.requestRender();
  }

  /** Typing puts a question back among the waiting ones, and so does anything else that takes the focus. */
  isOpen(): boolean {
    if (this.open && (!hasEditorFocus(this.tui) || this.at.ctx.ui.getEditorText() !== this.open.editorText)) {
      this.open = undefined;
      this.at.screen.forgetCovered();
    }
    return this.open !== undefined;
  }

  private show(question: Question): void {
    this.at.screen.cover();
    this.open = { question, selected: 0, editorText: this.at.ctx.ui.getEditorText() };
  }

  private takeKey(data: string): boolean {
    const [first] = [...this.waiting.values()].sort((a, b) => Number(a.isBackground) - Number(b.isBackground));
    if (!first || isKeyRelease(data)) return false;
    const open = this.isOpen() ? this.open : undefined;
    if (matchesKey(data, ANSWER_KEY)) {
      if (open) this.open = undefined;
      else this.show(first);
    } else if (!open) return false;
    else if (matchesKey(data, "up")) open.selected = Math.max(0, open.selected - 1);
    else if (matchesKey(data, "down")) open.selected = Math.min(optionsOf(open.question).length - 1, open.selected + 1);
    else if (matchesKey(data, "enter")) this.answer(open.question, open.selected);
    else if (matchesKey(data, "escape")) this.answer(open.question, 0);
    else return false;
    this.tui?.requestRender();
    return true;
  }

  private answer({ id, options }: Question, selected: number): void {
    this.at.deputy.engine.reply(id, options.length ? (options[selected] ?? null) : selected > 0);
    this.remove(id);
  }

  private render(width: number, theme: Theme): string[] {
    const [first] = this.waiting.values();
    if (!first || !this.at.isOpen) return [];
    const others = this.count > 1 ? ` · ${this.count - 1} more waiting` : "";
    if (!this.isOpen() || !this.open) {
      const about = first.run ? `: ${first.body.replace(/\s+/g, " ")}` : "";
      const lines = [
        theme.fg("warning", `? ${first.title}${about}`),
        theme.fg("dim", `  ${ANSWER_KEY} to answer${others}`),
      ];
      return lines.map((line) => fit(` ${line}`, width));
    }
    const { question, selected } = this.open;
    const wrapped = (text: string): string[] => wrapTextWithAnsi(text.replaceAll("\t", "    "), Math.max(1, width - 4));
    const options = optionsOf(question).map((option, index) =>
      index === selected ? theme.fg("accent", `→ ${option}`) : `  ${option}`,
    );
    const keys = theme.fg("dim", `↑↓ choose · enter answer · esc no · type to answer later${others}`);
    const text = [...wrapped(theme.bold(question.title)), "", ...wrapped(question.body)];
    return framed("pi-deputy", [text, [...options, keys]], width, theme, "warning");
  }
}

function optionsOf({ options }: Question): string[] {
  return options.length ? options : CONFIRMATION;
}
