// One pi session's tie to the engine. After `session_shutdown` its `pi` and `ctx` throw, so nothing here outlives that.
import {
  type ExtensionAPI,
  type ExtensionContext,
  getAgentDir,
  hasTrustRequiringProjectResources,
  ProjectTrustStore,
  parseArgs,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";
import type { Caller, RunView, Signal, TrustFacts } from "../index.js";
import { type Deputy, guarded, lazy, tellUser } from "./deputy.ts";
import { Mailbox } from "./mailbox.ts";
import type { Widget } from "./ui/widget.ts";

export const DANGER_FLAG = "allow-dangerous-delegation";
/** On `pi.events`: a run's view, each time its status changes. */
const RUN_EVENT = "pi-deputy:run";
const CORE_TOOLS = ["read", "bash", "powershell", "edit", "write"];
const widgetModule = lazy(() => import("./ui/widget.ts"));
const browserModule = lazy(() => import("./ui/browser.ts"));
const overlayModule = lazy(() => import("./ui/overlay.ts"));

export class Attachment {
  readonly pi: ExtensionAPI;
  readonly ctx: ExtensionContext;
  readonly deputy: Deputy;
  readonly sessionId: string;
  readonly mailbox: Mailbox;
  /** Each is told of the runs that changed. */
  readonly watchers = new Set<(runs: RunView[]) => void>();
  /** Closes the run list, which would cover a dialog. */
  closeBrowser?: () => void;
  /** The call that the overlay shows, or will show again after a dialog. */
  watched?: { call: string; close?: () => void };
  /** In controller mode: the session's own tools. */
  toolsSetAside?: string[];
  /** Present if the session may have to start in controller mode. */
  restoreMode?: () => Promise<void>;
  readonly dialogOpened = Promise.withResolvers<void>();
  private readonly announced = new Map<string, string>();
  private readonly dialogs = new Map<number, AbortController>();
  private widget?: Promise<Widget>;

  constructor(pi: ExtensionAPI, ctx: ExtensionContext, deputy: Deputy) {
    this.pi = pi;
    this.ctx = ctx;
    this.deputy = deputy;
    this.sessionId = ctx.sessionManager.getSessionId();
    this.mailbox = new Mailbox(this);
    if (!deputy.protectedAtStart.has(ctx.cwd)) {
      deputy.protectedAtStart.set(ctx.cwd, hasTrustRequiringProjectResources(ctx.cwd));
    }
  }

  get isOpen(): boolean {
    return this.deputy.attachment === this;
  }

  open(): void {
    const { pi, ctx, deputy, sessionId } = this;
    deputy.attachment = this;
    deputy.models = ctx.modelRegistry;
    deputy.engine.attach({ id: sessionId, cwd: ctx.cwd, file: ctx.sessionManager.getSessionFile(), hasUi: ctx.hasUI });
    pi.on("session_before_switch", () => deputy.engine.sendToBackground(sessionId));
    pi.on("session_before_fork", () => deputy.engine.sendToBackground(sessionId));
    pi.on("session_shutdown", ({ reason }) => this.close(reason === "quit"));
    this.mailbox.open();
    if (deputy.engine.runs(sessionId).length) guarded(deputy, () => this.showRuns());
  }

  hear(signal: Signal): unknown {
    switch (signal.type) {
      case "mail":
        return this.mailbox.check();
      case "changed":
        for (const watcher of this.watchers) watcher(signal.runs);
        for (const run of signal.runs) this.announce(run);
        return this.showRuns();
      case "notice":
        return tellUser(this.ctx, signal.text, "warning");
      case "dialog":
        return this.ask(signal);
      case "withdrawn":
        return this.dialogs.get(signal.id)?.abort();
      case "saveTrust":
        return new ProjectTrustStore(getAgentDir()).set(signal.cwd, true);
    }
  }

  async browse(): Promise<void> {
    await (await browserModule()).browse(this);
  }

  /** Opens the overlay on a call's runs. */
  async watch(call: string): Promise<void> {
    this.watched?.close?.();
    this.watched = { call };
    const { showOverlay } = await overlayModule();
    if (this.isOpen && this.watched?.call === call && !this.watched.close && !this.dialogs.size)
      await showOverlay(this, call);
  }

  /** For a call that may start a run on one of pi's models. Listing those is slow, so it is done only if one is named. */
  starter(namesModel = true): Caller {
    const { pi, ctx, deputy } = this;
    const active = this.toolsSetAside ?? pi.getActiveTools();
    const withheldTools = [...deputy.catalog.toolNames, ...CORE_TOOLS.filter((name) => !active.includes(name))];
    deputy.parents.set(this.sessionId, { models: ctx.modelRegistry, conversation: ctx.sessionManager, withheldTools });
    const available = namesModel
      ? ctx.modelRegistry.getAvailable().map(({ provider, id, name }) => ({ provider, id, name }))
      : [];
    const current = ctx.model && `${ctx.model.provider}/${ctx.model.id}`;
    return { ...this.caller(), models: { current, thinking: pi.getThinkingLevel(), available } };
  }

  caller(): Caller {
    return {
      id: crypto.randomUUID(),
      session: this.sessionId,
      cwd: this.ctx.cwd,
      env: { ...process.env },
      trust: this.trustFacts(),
      allowsDanger: this.pi.getFlag(DANGER_FLAG) === true,
    };
  }

  private announce(run: RunView): void {
    if (this.announced.get(run.key) === run.status) return;
    this.announced.set(run.key, run.status);
    this.pi.events.emit(RUN_EVENT, run);
  }

  private trustFacts(): TrustFacts {
    const { cwd } = this.ctx;
    const approvedByFlag = parseArgs(process.argv.slice(2)).projectTrustOverride === true;
    const saved = new ProjectTrustStore(getAgentDir()).get(cwd);
    // Not `pi.getSettings()`, in which a project could vouch for itself.
    const global = SettingsManager.create(cwd, getAgentDir(), { projectTrusted: false });
    return {
      piTrusts: this.ctx.isProjectTrusted() && (approvedByFlag || saved !== false),
      approved: approvedByFlag || saved === true,
      piDecided: this.deputy.protectedAtStart.get(cwd) === true,
      defaultTrust: global.getDefaultProjectTrust(),
    };
  }

  private async ask({ id, title, body, options }: Signal & { type: "dialog" }): Promise<void> {
    if (this.dialogs.has(id)) return;
    const dialog = new AbortController();
    const { signal } = dialog;
    this.dialogs.set(id, dialog);
    this.dialogOpened.resolve();
    this.closeBrowser?.();
    const covered = this.watched?.call;
    this.watched?.close?.();
    if (covered) this.watched = { call: covered };
    const answer = options.length
      ? await this.ctx.ui.select(`${title}\n\n${body}`, options, { signal })
      : await this.ctx.ui.confirm(title, body, { signal });
    this.dialogs.delete(id);
    // A dialog that the end of the session closed is put to the next one.
    if (!signal.aborted) this.deputy.engine.reply(id, answer ?? null);
    if (this.watched) await this.watch(this.watched.call);
  }

  async showRuns(): Promise<void> {
    if (!this.isOpen || !this.ctx.hasUI) return;
    this.widget ??= widgetModule().then(({ Widget }) => new Widget(this));
    (await this.widget).refresh();
  }

  private async close(isQuitting: boolean): Promise<void> {
    if (!this.isOpen) return;
    const { deputy, sessionId } = this;
    deputy.attachment = undefined;
    this.mailbox.close();
    this.closeBrowser?.();
    this.watched?.close?.();
    for (const dialog of this.dialogs.values()) dialog.abort();
    if (isQuitting) {
      await deputy.engine.quit();
      await (await deputy.sidekicks)?.releaseAll();
    }
    deputy.engine.detach(sessionId);
  }
}
