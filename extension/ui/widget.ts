// The widget above the editor, one row a run, the footer's chip, and the keys that work at the prompt.
import type { Theme } from "@earendil-works/pi-coding-agent";
import { isKeyRelease, matchesKey, type TUI } from "@earendil-works/pi-tui";
import type { Board } from "../../npm/addon.cjs";
import type { Attachment } from "../contracts.ts";
import { guarded } from "../deputy.ts";
import { CLOCK_MS, FEW_CALLS } from "../display.ts";
import { fit, hasEditorFocus } from "./layout.ts";
import { BACKGROUND_KEY, runRows } from "./rows.ts";

const WIDGET_KEY = "pi-deputy";
const CHIP_KEY = "delegate";
const SECOND_PRESS_MS = 5000;
/** A board costs more with each call on it, so it is fetched less often. */
const PAUSE_PER_CALL_MS = 10;

export class Widget {
  private readonly at: Attachment;
  private board: Board = { rows: [], more: null, calls: [], chip: null };
  private shown = "";
  private cache?: { width: number; lines: string[] };
  private tui?: TUI;
  private warnedAt = 0;
  private refreshedAt = 0;
  private clock?: NodeJS.Timeout;

  constructor(attachment: Attachment) {
    this.at = attachment;
    if (!attachment.isOpen || attachment.ctx.mode !== "tui") return;
    attachment.ctx.ui.setWidget(WIDGET_KEY, (tui, theme) => {
      this.tui = tui;
      return { render: (width) => this.render(width, theme), invalidate: () => this.forget() };
    });
    attachment.ctx.ui.onTerminalInput((data) =>
      attachment.isOpen && this.takeKey(data) ? { consume: true } : undefined,
    );
  }

  /** What it leaves out is shown with a later change, or by the clock. */
  refreshIfDue(): void {
    const pause = (this.board.calls.length - FEW_CALLS) * PAUSE_PER_CALL_MS;
    if (!this.clock || performance.now() - this.refreshedAt >= pause) this.refresh();
  }

  refresh(): void {
    const { deputy, ctx, sessionId, isOpen } = this.at;
    clearTimeout(this.clock);
    [this.clock, this.refreshedAt] = [undefined, performance.now()];
    if (!isOpen) return;
    const board = deputy.engine.board(sessionId);
    const { more, chip } = board;
    const rows = board.rows.filter(({ call }) => call !== this.at.screen.watched?.call);
    if (chip !== this.board.chip) ctx.ui.setStatus(CHIP_KEY, chip ?? undefined);
    this.board = { ...board, rows };
    if (rows.length || chip) this.clock = setTimeout(() => guarded(deputy, () => this.refresh()), CLOCK_MS).unref();
    const state = JSON.stringify([rows, more]);
    if (state === this.shown) return;
    this.shown = state;
    this.forget();
    this.tui?.requestRender();
    if (ctx.mode === "tui") return;
    // An RPC client draws for itself, and gets plain lines.
    const lines = rows.map((run) =>
      [`${run.id} ${run.status}`, run.label, run.activity, run.tokens, run.cost, run.clock, run.title].join(" · "),
    );
    ctx.ui.setWidget(WIDGET_KEY, rows.length ? [...lines, ...(more ? [more] : [])] : undefined);
  }

  private forget(): void {
    this.cache = undefined;
  }

  private render(width: number, theme: Theme): string[] {
    if (this.cache?.width !== width)
      this.cache = { width, lines: this.draw(width - 2, theme).map((line) => fit(` ${line}`, width)) };
    return this.cache.lines;
  }

  private draw(width: number, theme: Theme): string[] {
    const { rows, more, calls } = this.board;
    if (!rows.length) return [];
    const shown = calls.filter(({ id }) => rows.some(({ call }) => call === id));
    const banner = shown.find((call) => call.banner)?.banner;
    const keys = [more, "↓ all runs", shown.length && "/delegate watch"].filter(Boolean).join(" · ");
    return [
      ...(banner ? [theme.fg("error", banner)] : []),
      ...runRows(rows, width, theme),
      theme.fg("dim", `  ${keys}`),
    ];
  }

  private takeKey(data: string): boolean {
    if (isKeyRelease(data)) return false;
    const { deputy, ctx, sessionId } = this.at;
    if (matchesKey(data, "down") && this.isOnEmptyPrompt()) {
      guarded(deputy, () => this.at.screen.browse());
      return true;
    }
    if (
      matchesKey(data, BACKGROUND_KEY) &&
      this.board.calls.some(({ isAwaited }) => isAwaited) &&
      this.isOnEmptyPrompt()
    ) {
      deputy.engine.sendToBackground(sessionId);
      this.refresh();
      return true;
    }
    if (!this.board.chip) return false;
    // pi itself wants ctrl+c twice, so the first press only gets the warning.
    if (matchesKey(data, "ctrl+c") && this.isOnEmptyPrompt()) this.warnOfQuitting();
    const isTypedQuit =
      matchesKey(data, "enter") && hasEditorFocus(this.tui) && ctx.ui.getEditorText().trim() === "/quit";
    return (isTypedQuit || (matchesKey(data, "ctrl+d") && this.isOnEmptyPrompt())) && this.warnOfQuitting();
  }

  /** Whether it did, which it does not twice in a row. */
  private warnOfQuitting(): boolean {
    if (Date.now() - this.warnedAt < SECOND_PRESS_MS) return false;
    this.warnedAt = Date.now();
    this.at.ctx.ui.notify("Runs are still at work, and quitting interrupts them. Press again to quit.", "warning");
    return true;
  }

  private isOnEmptyPrompt(): boolean {
    return hasEditorFocus(this.tui) && this.at.ctx.ui.getEditorText() === "" && !this.at.screen.questions?.isOpen();
  }
}
