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
import { type Deputy, guarded, lazy } from "./deputy.ts";
import { Mailbox } from "./mailbox.ts";
import type { Widget } from "./ui/widget.ts";

export const DANGER_FLAG = "allow-dangerous-delegation";
const widgetModule = lazy(() => import("./ui/widget.ts"));
const browserModule = lazy(() => import("./ui/browser.ts"));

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
  private readonly dialogs = new Map<number, AbortController>();
  private widget?: Promise<Widget>;

  constructor(pi: ExtensionAPI, ctx: ExtensionContext, deputy: Deputy) {
    this.pi = pi;
    this.ctx = ctx;
    this.deputy = deputy;
    this.sessionId = ctx.sessionManager.getSessionId();
    this.mailbox = new Mailbox(this);
  }

  get isOpen(): boolean {
    return this.deputy.attachment === this;
  }

  open(): void {
    const { pi, ctx, deputy, sessionId } = this;
    deputy.attachment = this;
    deputy.models = ctx.modelRegistry;
    if (!deputy.protectedAtStart.has(ctx.cwd)) {
      deputy.protectedAtStart.set(ctx.cwd, hasTrustRequiringProjectResources(ctx.cwd));
    }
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
        return this.showRuns();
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
    this.closeBrowser?.();
    const answer = options.length
      ? await this.ctx.ui.select(`${title}\n\n${body}`, options, { signal })
      : await this.ctx.ui.confirm(title, body, { signal });
    this.dialogs.delete(id);
    // A dialog that the end of the session closed is put to the next one.
    if (!signal.aborted) this.deputy.engine.reply(id, answer ?? null);
  }

  private async showRuns(): Promise<void> {
    if (!this.ctx.hasUI) return;
    this.widget ??= widgetModule().then(({ Widget }) => new Widget(this));
    (await this.widget).refresh();
  }

  private async close(isQuitting: boolean): Promise<void> {
    if (!this.isOpen) return;
    const { deputy, sessionId } = this;
    deputy.attachment = undefined;
    this.mailbox.close();
    this.closeBrowser?.();
    for (const dialog of this.dialogs.values()) dialog.abort();
    if (isQuitting) {
      await deputy.engine.quit();
      await deputy.sidekicks?.releaseAll();
    }
    deputy.engine.detach(sessionId);
  }
}
