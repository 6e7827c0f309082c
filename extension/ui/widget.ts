// The widget above the editor, one row a run, and the keys that work on an empty prompt.
import type { Theme } from "@earendil-works/pi-coding-agent";
import { isKeyRelease, matchesKey, type TUI } from "@earendil-works/pi-tui";
import type { Board, RunView } from "../../index.js";
import type { Attachment } from "../attachment.ts";
import { guarded } from "../deputy.ts";
import { feedRows, fit, runRows } from "./rows.ts";

const WIDGET_KEY = "pi-deputy";
const CLOCK_MS = 1000;
const FEED_LINES = 4;
const SECOND_ESC_MS = 2000;

export class Widget {
  private readonly at: Attachment;
  private board: Board = { rows: [], more: null };
  private shown = "";
  private cache?: { width: number; lines: string[] };
  private tui?: TUI;
  private clock?: NodeJS.Timeout;
  private escapedAt = 0;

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

  refresh(): void {
    const { deputy, ctx, sessionId, isOpen } = this.at;
    clearTimeout(this.clock);
    if (!isOpen) return;
    this.board = deputy.engine.board(sessionId);
    const { rows, more } = this.board;
    if (rows.length) this.clock = setTimeout(() => guarded(deputy, () => this.refresh()), CLOCK_MS).unref();
    const state = JSON.stringify([this.board, this.isArmed]);
    if (state === this.shown) return;
    this.shown = state;
    this.forget();
    this.tui?.requestRender();
    if (ctx.mode === "tui") return;
    // An RPC client draws for itself, and gets plain lines.
    const lines = rows.map((run) =>
      [`${run.id} ${run.status}`, run.label, run.activity, run.tokens, run.cost, run.clock, run.task].join(" · "),
    );
    ctx.ui.setWidget(WIDGET_KEY, rows.length ? [...lines, ...(more ? [more] : [])] : undefined);
  }

  private get typedRuns(): RunView[] {
    return this.board.rows.filter((run) => run.isTyped);
  }

  private get isArmed(): boolean {
    return Date.now() - this.escapedAt < SECOND_ESC_MS;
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
    const { rows, more } = this.board;
    if (!rows.length) return [];
    // Only the newest typed command gets a feed, which keeps the height bounded.
    const typed = this.typedRuns.at(-1);
    const lines = runRows(rows, width, theme).flatMap((line, index) =>
      typed && typed === rows[index] ? [line, ...feedRows(typed, FEED_LINES, width, theme)] : [line],
    );
    const stop =
      typed && (this.isArmed ? theme.fg("warning", `esc again to stop ${typed.id}`) : `esc esc stop ${typed.id}`);
    return [...lines, theme.fg("dim", `  ${[more, "↓ all runs", stop].filter(Boolean).join(" · ")}`)];
  }

  private takeKey(data: string): boolean {
    const { ctx, deputy, sessionId } = this.at;
    const [isDown, isEscape] = [matchesKey(data, "down"), matchesKey(data, "escape")];
    if (!(isDown || isEscape) || isKeyRelease(data) || !this.isOnEmptyPrompt()) return false;
    if (isDown) {
      guarded(deputy, () => this.at.browse());
      return true;
    }
    const typed = this.typedRuns.at(-1);
    if (!typed || !ctx.isIdle()) return false;
    if (this.isArmed) guarded(deputy, () => deputy.engine.stop(sessionId, typed.id, true));
    this.escapedAt = this.isArmed ? 0 : Date.now();
    this.refresh();
    return true;
  }

  private isOnEmptyPrompt(): boolean {
    const focused = (this.tui as { getFocusedComponent?(): object | null } | undefined)?.getFocusedComponent?.();
    return !!focused && "getText" in focused && !this.tui?.hasOverlay() && this.at.ctx.ui.getEditorText() === "";
  }
}
