// The engine's questions in the terminal. They never take the editor's focus, so typing cannot answer one: only the
// arrow keys, Enter and Esc do, and only while the question is open and nothing has been typed.
import type { Theme } from "@earendil-works/pi-coding-agent";
import { type Component, isKeyRelease, matchesKey, type OverlayHandle, type TUI } from "@earendil-works/pi-tui";
import type { Attachment } from "../contracts.ts";
import { AT_THE_BOTTOM, fit, focusOf, hasEditorFocus } from "./layout.ts";
import { type Question, QuestionBox } from "./question-box.ts";

export const ANSWER_KEY = "ctrl+r";

const WIDGET_KEY = "pi-deputy-questions";

export class Questions {
  /** Oldest first. */
  private readonly waiting = new Map<number, Question>();
  /** Those that the user turned away from. One that came back by itself could take keys meant for the editor. */
  private readonly setAside = new WeakSet<Question>();
  /** With the editor that had the focus when it opened, and what that held. */
  private open?: { box: QuestionBox; overlay: OverlayHandle; editor?: Component | null; editorText: string };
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
    if (this.open?.box.question.id === id) this.hide();
    this.waiting.delete(id);
    this.openIfAwaited();
    if (!this.open && !this.at.ctx.ui.getEditorText()) this.at.screen.uncover();
  }

  /** Opens a question that the user is waiting for or watching, unless they are busy with something else. */
  openIfAwaited(): void {
    const { screen, ctx } = this.at;
    const isAwaited = ({ run, isBackground }: Question): boolean => !isBackground || screen.isWatching(run);
    const question = [...this.waiting.values()].find((question) => isAwaited(question) && !this.setAside.has(question));
    const isFree = (hasEditorFocus(this.tui) || screen.watched?.close) && !ctx.ui.getEditorText();
    if (question && !this.isOpen() && isFree) this.show(question);
    this.tui?.requestRender();
  }

  /** Typing puts a question back among the waiting ones, and so does anything else that takes the focus. */
  isOpen(): boolean {
    const { open, at } = this;
    if (!open) return false;
    const hasTyped = at.ctx.ui.getEditorText() !== open.editorText;
    if (hasTyped) this.setAside.add(open.box.question);
    if (hasTyped || focusOf(this.tui) !== open.editor) {
      this.hide();
      at.screen.forgetCovered();
    }
    return this.open !== undefined;
  }

  hide(): void {
    this.open?.overlay.hide();
    this.open = undefined;
  }

  /** As an overlay, because pi cuts a widget off where the terminal is low. */
  private show(question: Question): void {
    const { tui, at } = this;
    at.screen.cover();
    if (!tui || !hasEditorFocus(tui)) return;
    const box = new QuestionBox(question, tui, at.ctx.ui.theme, () => this.others);
    const overlay = tui.showOverlay(box, { ...AT_THE_BOTTOM.overlayOptions, nonCapturing: true });
    this.open = { box, overlay, editor: focusOf(tui), editorText: at.ctx.ui.getEditorText() };
  }

  private takeKey(data: string): boolean {
    const [first] = [...this.waiting.values()].sort((a, b) => Number(a.isBackground) - Number(b.isBackground));
    if (!first || isKeyRelease(data)) return false;
    const box = this.isOpen() ? this.open?.box : undefined;
    if (matchesKey(data, ANSWER_KEY)) {
      if (box) {
        this.setAside.add(box.question);
        this.hide();
      }
      const all = [...this.waiting.values()];
      const next = box ? all[(all.indexOf(box.question) + 1) % all.length] : first;
      if (next && next !== box?.question) this.show(next);
    } else if (!box) return false;
    else if (matchesKey(data, "enter")) this.answer(box.question, box.selected);
    else if (matchesKey(data, "escape")) this.answer(box.question, 0);
    else if (!box.move(data)) return false;
    this.tui?.requestRender();
    return true;
  }

  private answer({ id, options }: Question, selected: number): void {
    this.at.deputy.engine.reply(id, options.length ? (options[selected] ?? null) : selected > 0);
    this.remove(id);
  }

  private get others(): string {
    return this.count > 1 ? ` · ${this.count - 1} more waiting` : "";
  }

  private render(width: number, theme: Theme): string[] {
    const [first] = this.waiting.values();
    if (!first || !this.at.isOpen || this.isOpen()) return [];
    const about = first.run ? `: ${first.body.slice(0, width).replace(/\s+/g, " ")}` : "";
    const lines = [
      theme.fg("warning", `? ${first.title}${about}${first.run && first.body.length > width ? "…" : ""}`),
      theme.fg("dim", `  ${ANSWER_KEY} to answer${this.others}`),
    ];
    return lines.map((line) => fit(` ${line}`, width));
  }
}
