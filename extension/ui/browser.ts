// `/subagents`: the session's runs, a live transcript of one, and the keys to message or stop it.
import type { Theme } from "@earendil-works/pi-coding-agent";
import { type Component, Input, type KeyId, matchesKey, type TUI } from "@earendil-works/pi-tui";
import type { Reply, RunView } from "../../npm/addon.cjs";
import type { Attachment } from "../contracts.ts";
import { guarded, tellUser } from "../deputy.ts";
import { CLOCK_MS } from "../display.ts";
import { starter } from "../starter.ts";
import { AT_THE_BOTTOM, firstShown, framed, markdown, padded, scrolledBy } from "./layout.ts";
import { showMenu } from "./menu.ts";
import { ANSWER_KEY } from "./questions.ts";
import { feedRows, runRows } from "./rows.ts";
import { TranscriptView } from "./transcript.ts";

const LIST_ROWS = 12;
const FEED_LINES = 4;
/** The frame, the run's row, two rules and the key line. */
const TRANSCRIPT_CHROME_ROWS = 6;

const isLive = (run: RunView): boolean => run.call !== null;

export async function browse(at: Attachment, selected?: string | null): Promise<void> {
  const { ctx, deputy, sessionId } = at;
  const runs = await deputy.engine.runs(sessionId);
  if (!runs.length) return tellUser(ctx, "No runs in this session yet.", "info");
  if (!ctx.hasUI) return tellUser(ctx, (await deputy.engine.list(sessionId)).text, "info");
  if (ctx.mode !== "tui") return showMenu(at);
  if (at.screen.closeBrowser) return;
  await ctx.ui.custom<void>(
    (tui, theme, _keys, done) => new Browser(at, runs, tui, theme, done).showing(selected),
    AT_THE_BOTTOM,
  );
}

class Browser implements Component {
  focused = false;
  private readonly at: Attachment;
  private readonly tui: TUI;
  private readonly theme: Theme;
  private readonly clock: NodeJS.Timeout;
  /** Newest first. */
  private runs: RunView[];
  private selectedId = "";
  private transcript?: TranscriptView;
  private input?: Input;
  private isAskingToStop = false;
  private notice = "";

  constructor(at: Attachment, runs: RunView[], tui: TUI, theme: Theme, done: () => void) {
    this.at = at;
    this.tui = tui;
    this.theme = theme;
    this.clock = setInterval(this.refresh, CLOCK_MS).unref();
    at.watchers.add(this.refresh);
    at.screen.closeBrowser = () => {
      this.dispose();
      done();
    };
    this.runs = runs.toReversed();
    this.selectedId = (this.runs.find(({ status }) => status === "running") ?? this.runs[0])?.id ?? "";
  }

  showing(id?: string | null): this {
    this.selectedId = id ?? this.selectedId;
    return this;
  }

  dispose(): void {
    clearInterval(this.clock);
    if (this.at.watchers.delete(this.refresh)) this.at.screen.closeBrowser = undefined;
  }

  invalidate(): void {}

  render(width: number): string[] {
    const { theme, selected } = this;
    if (!selected) return [];
    const inner = Math.max(1, width - 4);
    const live = this.runs.filter(isLive).length;
    const [title, upper, lower] = this.transcript
      ? [
          `${selected.id} · ${selected.label}`,
          runRows([selected], inner, theme),
          padded(this.transcript.render(inner, this.pageRows, theme), this.pageRows),
        ]
      : [
          `Runs · ${live} live · ${this.runs.length - live} ended`,
          this.listRows(inner),
          padded(this.preview(selected, inner), FEED_LINES + 1),
        ];
    return framed(title, [upper, lower, [this.bottomLine(selected, inner)]], width, theme);
  }

  handleInput(data: string): void {
    guarded(this.at.deputy, () => (this.input ? this.input.handleInput(data) : this.takeKey(data)));
    this.tui.requestRender();
  }

  private readonly refresh = (): void =>
    guarded(this.at.deputy, async () => {
      this.runs = (await this.at.deputy.engine.runs(this.at.sessionId)).reverse();
      this.tui.requestRender();
    });

  private get selected(): RunView | undefined {
    return this.runs.find(({ id }) => id === this.selectedId);
  }

  private get pageRows(): number {
    const rows = this.tui.terminal.rows - TRANSCRIPT_CHROME_ROWS;
    return Math.max(1, this.transcript ? rows : Math.min(LIST_ROWS, rows - FEED_LINES));
  }

  private preview(run: RunView, width: number): string[] {
    const answer = run.answer === null ? undefined : markdown(this.at.deputy.cleanText(run.answer), width);
    const rows = answer?.filter((line) => line.trim()) ?? feedRows(run, FEED_LINES, width, this.theme);
    return [this.theme.fg("muted", run.task), ...rows];
  }

  private listRows(width: number): string[] {
    const place = this.runs.findIndex(({ id }) => id === this.selectedId);
    const first = firstShown(place, this.pageRows, this.runs.length);
    const rows = runRows(this.runs.slice(first, first + this.pageRows), width - 2, this.theme);
    return rows.map((row, index) => `${first + index === place ? this.theme.fg("accent", "❯") : " "} ${row}`);
  }

  private bottomLine(run: RunView, width: number): string {
    if (this.input) {
      const label = `To ${run.id} `;
      this.input.focused = this.focused;
      return this.theme.fg("accent", label) + this.input.render(Math.max(4, width - label.length))[0];
    }
    if (this.isAskingToStop) return this.theme.fg("warning", `Press x again to stop ${run.id}`);
    if (this.at.screen.questions?.count) return this.theme.fg("warning", `A question waits · ${ANSWER_KEY} to answer`);
    if (this.notice) return this.theme.fg("accent", this.notice);
    const keys = [
      this.transcript ? "↑↓ scroll" : width < 70 ? "enter transcript" : "↑↓ select · enter transcript",
      this.transcript && (this.transcript.isFollowing ? "g top" : "G follow"),
      run.takesMessages && (isLive(run) ? "m message" : "m continue"),
      isLive(run) && "x stop",
      this.transcript ? "esc back" : "esc close",
    ];
    return this.theme.fg("dim", keys.filter(Boolean).join(" · "));
  }

  private takeKey(data: string): unknown {
    const { at, selected: run, isAskingToStop } = this;
    const is = (...keys: KeyId[]): boolean => keys.some((key) => matchesKey(data, key));
    const rows = scrolledBy(data, this.pageRows);
    [this.isAskingToStop, this.notice] = [false, ""];
    if (!run || is("ctrl+c") || (!this.transcript && is("escape", "q"))) at.screen.closeBrowser?.();
    else if (is("escape", "q", "left")) this.transcript = undefined;
    else if (rows) this.move(rows);
    else if (is("enter", "right")) this.transcript ??= new TranscriptView(run.transcript, at.deputy.cleanText);
    else if (is("m") && run.takesMessages) this.compose(run.id);
    else if (is("x") && isAskingToStop) return this.announce(at.deputy.engine.stop(at.sessionId, run.id));
    else if (is("x")) this.isAskingToStop = isLive(run);
    return undefined;
  }

  private move(rows: number): void {
    const place = this.runs.findIndex(({ id }) => id === this.selectedId) + rows;
    if (this.transcript) this.transcript.scroll(rows);
    else this.selectedId = this.runs[Math.max(0, Math.min(place, this.runs.length - 1))]?.id ?? "";
  }

  private compose(id: string): void {
    this.input = new Input();
    this.input.onEscape = () => {
      this.input = undefined;
    };
    this.input.onSubmit = (message) => {
      this.input = undefined;
      if (message.trim())
        guarded(this.at.deputy, () => this.announce(this.at.deputy.engine.message(starter(this.at), id, message)));
    };
  }

  private async announce(reply: Promise<Reply>): Promise<void> {
    const { text } = await reply;
    // A consent dialog has closed the list.
    if (!this.at.watchers.has(this.refresh)) return this.at.isOpen ? tellUser(this.at.ctx, text, "info") : undefined;
    this.notice = text.replaceAll("\n", " · ");
    this.refresh();
  }
}
