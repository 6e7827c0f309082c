// The task widget below the editor, and the requests for its optional labels.
import { getSupportedThinkingLevels, type ModelThinkingLevel } from "@earendil-works/pi-ai";
import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import { type TUI, visibleWidth, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import type { SummaryRequest, TaskRow, TeamNews, TeamView } from "../../npm/addon.cjs";
import type { Attachment } from "../contracts.ts";
import { guarded, tellUser } from "../deputy.ts";
import { CLOCK_MS } from "../display.ts";
import { fit } from "../ui/layout.ts";
import { tellEngine } from "./turns.ts";

const WIDGET_KEY = "split-work-tasks";
const USAGE_KIND = "pi-deputy-summary";
/** One frame a tick: a faster spinner would keep pi drawing while it only waits. */
const SPINNER = "◐◓◑◒";
const COLORS: Record<TaskRow["tone"], ThemeColor> = {
  working: "accent",
  idle: "dim",
  ready: "success",
  attention: "warning",
  failed: "error",
};

export class TaskWidget {
  private readonly at: Attachment;
  private view: Pick<TeamView, "banner" | "rows" | "more"> = { banner: null, rows: [], more: null };
  private shown = "";
  private frame = "";
  private tui?: TUI;
  private clock?: NodeJS.Timeout;

  constructor(attachment: Attachment) {
    this.at = attachment;
    if (!attachment.isOpen || attachment.ctx.mode !== "tui") return;
    const component = (tui: TUI, theme: Theme) => {
      this.tui = tui;
      return { render: (width: number) => this.draw(width, theme), invalidate() {} };
    };
    attachment.ctx.ui.setWidget(WIDGET_KEY, component, { placement: "belowEditor" });
    const statuses = new Map<string, string>();
    attachment.watchers.add((runs) => {
      const changed = runs.filter(({ isAssigned, key, status }) => isAssigned && statuses.get(key) !== status);
      for (const { key, status } of changed) statuses.set(key, status);
      if (changed.length) this.refresh();
    });
    this.refresh();
  }

  refresh(): void {
    const { ctx, deputy, isOpen } = this.at;
    if (isOpen && ctx.mode === "tui") guarded(deputy, async () => this.show(await deputy.engine.team(ctx.cwd)));
  }

  private show({ banner, rows, more, summary, warning }: TeamView): void {
    const { ctx, deputy, isOpen } = this.at;
    clearTimeout(this.clock);
    if (!isOpen) return;
    if (warning) tellUser(ctx, warning, "warning");
    if (summary) guarded(deputy, () => this.summarize(summary));
    if (rows.length) this.clock = setTimeout(() => this.refresh(), CLOCK_MS).unref();
    const isWorking = rows.some(({ tone }) => tone === "working");
    this.frame = isWorking ? SPINNER.charAt(Math.floor(Date.now() / CLOCK_MS) % SPINNER.length) : "";
    this.view = { banner, rows, more };
    const state = JSON.stringify([this.view, this.frame]);
    if (state !== this.shown) this.tui?.requestRender();
    this.shown = state;
  }

  private draw(width: number, theme: Theme): string[] {
    const { banner, rows, more } = this.view;
    const lines = rows.map(({ agent, label, state, tone }) => {
      const [start, end] = [`[${agent}]: `, ` [${tone === "working" ? `${this.frame} ` : ""}${state}]`];
      return theme.fg("muted", start) + fit(label, width - 1 - visibleWidth(start + end)) + theme.fg(COLORS[tone], end);
    });
    const heading = banner ? wrapTextWithAnsi(theme.fg("warning", banner), Math.max(1, width - 1)) : [];
    return [...heading, ...lines, ...(more ? [theme.fg("dim", more)] : [])].map((line) => fit(` ${line}`, width));
  }

  private async summarize(request: SummaryRequest): Promise<void> {
    const { cwd } = this.at.ctx;
    const news = await this.ask(request).catch((error): TeamNews => ({ type: "summaryFailed", cause: String(error) }));
    await tellEngine(this.at, cwd, news);
    this.refresh();
  }

  private async ask({
    provider,
    model: id,
    reasoning,
    instructions,
    input,
    maxTokens,
    timeoutMs,
  }: SummaryRequest): Promise<TeamNews> {
    const { ctx, deputy } = this.at;
    const level = reasoning as ModelThinkingLevel;
    const model = ctx.modelRegistry.find(provider, id);
    if (!model || !ctx.modelRegistry.hasConfiguredAuth(model))
      return { type: "summaryImpossible", cause: `The model ${provider}/${id} is not available.` };
    if (!getSupportedThinkingLevels(model).includes(level))
      return { type: "summaryImpossible", cause: `The model ${provider}/${id} has no reasoning level ${level}.` };
    const context = {
      systemPrompt: instructions,
      messages: [{ role: "user" as const, content: input, timestamp: Date.now() }],
    };
    const options = {
      maxTokens,
      reasoning: level === "off" ? undefined : level,
      signal: AbortSignal.timeout(timeoutMs),
    };
    const { content, usage, stopReason, errorMessage } = await ctx.modelRegistry
      .streamSimple(model, context, options)
      .result();
    // After a `/reload` or `/new`, the session that is open pays.
    if (usage.totalTokens) deputy.attachment?.pi.appendUsage({ kind: USAGE_KIND, provider, model: id, usage });
    if (stopReason === "error" || stopReason === "aborted")
      return { type: "summaryFailed", cause: errorMessage ?? stopReason };
    return { type: "summarized", reply: content.map((part) => (part.type === "text" ? part.text : "")).join("") };
  }
}
