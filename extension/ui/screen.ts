// What a session shows of the engine's signals: dialogs, the widget, the overlay, and events for other extensions.
import { setTimeout } from "node:timers/promises";
import { getAgentDir, ProjectTrustStore } from "@earendil-works/pi-coding-agent";
import { visibleWidth } from "@earendil-works/pi-tui";
import type { RunView, Signal } from "../../npm/addon.cjs";
import type { Attachment, Screen } from "../contracts.ts";
import { guarded, lazy, tellUser } from "../deputy.ts";
import type { Question } from "./question-box.ts";
import type { Questions } from "./questions.ts";
import type { Widget } from "./widget.ts";

/** On `pi.events`: a run's view, each time its status changes. */
const RUN_EVENT = "pi-deputy:run";
const widgetModule = lazy<typeof import("./widget.ts")>(() => require("./widget.ts"));
const browserModule = lazy<typeof import("./browser.ts")>(() => require("./browser.ts"));
const overlayModule = lazy<typeof import("./overlay.ts")>(() => require("./overlay.ts"));

/** The first two symbols that pi measures take it 40 ms, so they get turns of the loop to themselves. */
const measureSymbols = lazy(async () => {
  for (const symbol of "✓✗") visibleWidth(await setTimeout(0, symbol));
});

export class SessionScreen implements Screen {
  closeBrowser?: () => void;
  watched?: Screen["watched"];
  readonly dialogOpened = Promise.withResolvers<void>();
  questions?: Questions;
  private readonly announced = new Map<string, string>();
  /** Those that an RPC client shows. */
  private readonly dialogs = new Map<number, AbortController>();
  private widget?: Promise<Widget>;
  private readonly at: Attachment;

  constructor(attachment: Attachment) {
    this.at = attachment;
  }

  prepare(): Promise<unknown> {
    return Promise.all([measureSymbols(), widgetModule(), overlayModule()]);
  }

  hear(signal: Signal): unknown {
    switch (signal.type) {
      case "mail":
        return this.checkMail();
      case "changed":
        for (const watcher of this.at.watchers) watcher(signal.runs);
        for (const run of signal.runs) this.announce(run);
        // A message from another entry point can start a task's run.
        if (signal.runs.some(({ isAssigned }) => isAssigned)) guarded(this.at.deputy, () => this.at.controller());
        return this.showRuns();
      case "notice":
        return tellUser(this.at.ctx, signal.text, "warning");
      case "dialog":
        return this.ask(signal);
      case "withdrawn":
        this.questions?.remove(signal.id);
        return this.dialogs.get(signal.id)?.abort();
      case "saveTrust":
        return new ProjectTrustStore(getAgentDir()).set(signal.cwd, true);
    }
  }

  /** An overlay whose runs have ended closes first, or it would swallow what is typed after their report appears. */
  checkMail(): void {
    this.watched?.refresh?.();
    this.wakeTools();
    this.at.mailbox().check();
  }

  private wakeTools(): void {
    const { at } = this;
    if (!at.isOpen || !at.dormantTools.length || !at.deputy.engine.hasHadWorktree(at.sessionId)) return;
    const woken = at.dormantTools.splice(0);
    if (at.toolsSetAside) at.toolsSetAside.push(...woken);
    else at.pi.setActiveTools([...new Set([...at.pi.getActiveTools(), ...woken])]);
  }

  async browse(run?: string | null): Promise<void> {
    await (await browserModule()).browse(this.at, run);
  }

  async watch(call: string): Promise<void> {
    this.watched?.close?.();
    this.watched = { call };
    const { showOverlay } = await overlayModule();
    if (!this.at.isOpen || this.watched?.call !== call || this.watched.close) return;
    this.questions?.openIfAwaited();
    if (!this.questions?.isOpen()) await showOverlay(this.at, call);
  }

  isWatching(run: string | null): boolean {
    const { deputy, sessionId } = this.at;
    const call = deputy.engine.board(sessionId).calls.find(({ id }) => id === this.watched?.call);
    return call?.runs.some(({ id }) => id === run) ?? false;
  }

  cover(): void {
    this.closeBrowser?.();
    const covered = this.watched?.call;
    this.watched?.close?.();
    if (covered) this.watched = { call: covered };
  }

  uncover(): void {
    const call = this.watched?.close ? undefined : this.watched?.call;
    if (call) guarded(this.at.deputy, () => this.watch(call));
  }

  forgetCovered(): void {
    if (this.watched?.close) return;
    this.watched = undefined;
    guarded(this.at.deputy, () => this.showRuns());
  }

  private announce(run: RunView): void {
    if (this.announced.get(run.key) === run.status) return;
    this.announced.set(run.key, run.status);
    this.at.pi.events.emit(RUN_EVENT, run);
  }

  private async ask(question: Question): Promise<void> {
    const { id, title, body, options } = question;
    this.dialogOpened.resolve();
    if (this.at.ctx.mode === "tui") {
      this.questions ??= new (require("./questions.ts") as typeof import("./questions.ts")).Questions(this.at);
      return this.questions.add(question);
    }
    if (this.dialogs.has(id)) return;
    const dialog = new AbortController();
    const { signal } = dialog;
    this.dialogs.set(id, dialog);
    const answer = options.length
      ? await this.at.ctx.ui.select(`${title}\n\n${body}`, options, { signal })
      : await this.at.ctx.ui.confirm(title, body, { signal });
    this.dialogs.delete(id);
    // A dialog that the end of the session closed is put to the next one.
    if (!signal.aborted) this.at.deputy.engine.reply(id, answer ?? null);
  }

  async showRuns(): Promise<void> {
    this.wakeTools();
    if (!this.at.isOpen || !this.at.ctx.hasUI) return;
    this.widget ??= widgetModule().then(({ Widget }) => new Widget(this.at));
    (await this.widget).refreshIfDue();
  }

  /** For the terminal, once pi has given it back: the runs that quitting interrupts. */
  async farewell(): Promise<string | undefined> {
    const { ctx, deputy, sessionId } = this.at;
    const runs = ctx.mode === "tui" ? await deputy.engine.runs(sessionId) : [];
    const ids = runs.filter(({ call }) => call !== null).map(({ id }) => id);
    return ids[0] && `Interrupted ${ids.join(", ")}. After \`pi -c\`, /delegate ${ids[0]} go on continues it.\n`;
  }

  close(): void {
    this.questions?.hide();
    this.closeBrowser?.();
    this.watched?.close?.();
    for (const dialog of this.dialogs.values()) dialog.abort();
  }
}
