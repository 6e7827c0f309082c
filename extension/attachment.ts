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
import type { Caller, Offer, RunView, SplitOffer, TrustFacts } from "../npm/addon.cjs";
import type { Controller } from "./controller/controller.ts";
import { type Deputy, guarded, tellUser } from "./deputy.ts";
import type { Mailbox } from "./mailbox.ts";
import type { Parent } from "./subagent/session.ts";
import type { Screen } from "./ui/screen.ts";

export const DANGER_FLAG = "allow-dangerous-delegation";
/** What pi writes into a session before anything has happened in it. */
const BLANK_ENTRIES = ["model_change", "thinking_level_change"];

export class Attachment {
  readonly pi: ExtensionAPI;
  readonly ctx: ExtensionContext;
  readonly deputy: Deputy;
  readonly sessionId: string;
  /** Each is told of the runs that changed. */
  readonly watchers = new Set<(runs: RunView[]) => void>();
  /** In controller mode: the session's own tools. */
  toolsSetAside?: string[];
  /** Present unless controller mode is turned off or another extension has its names. */
  split?: SplitOffer | null;
  controller?: Promise<Controller>;
  readonly keptForChildren: Parent["kept"] = {};
  /** By provider: the extension that registers it. Looked up when an agent first needs one. */
  providerFiles?: Map<string, string>;
  // Loaded by `require`, because their callers cannot wait.
  private openMailbox?: Mailbox;
  private openScreen?: Screen;

  constructor(pi: ExtensionAPI, ctx: ExtensionContext, deputy: Deputy) {
    this.pi = pi;
    this.ctx = ctx;
    this.deputy = deputy;
    this.sessionId = ctx.sessionManager.getSessionId();
    if (!deputy.protectedAtStart.has(ctx.cwd)) {
      deputy.protectedAtStart.set(ctx.cwd, hasTrustRequiringProjectResources(ctx.cwd));
    }
  }

  get isOpen(): boolean {
    return this.deputy.attachment === this;
  }

  get screen(): Screen {
    this.openScreen ??= new (require("./ui/screen.ts") as typeof import("./ui/screen.ts")).Screen(this);
    return this.openScreen;
  }

  /** Has to be called before the session starts a run. */
  mailbox(): Mailbox {
    if (!this.openMailbox) {
      this.openMailbox = new (require("./mailbox.ts") as typeof import("./mailbox.ts")).Mailbox(this);
      if (this.isOpen) this.openMailbox.open();
    }
    return this.openMailbox;
  }

  async open({ tools, commands, split }: Offer): Promise<void> {
    if (!tools.length && !commands.length) return;
    const { pi, ctx, deputy, sessionId } = this;
    this.split = split;
    deputy.attachment = this;
    deputy.models = ctx.modelRegistry;
    deputy.firstProvider ??= ctx.model?.provider;
    const file = ctx.sessionManager.getSessionFile();
    const mayHaveMail = deputy.engine.attach({
      id: sessionId,
      cwd: ctx.cwd,
      file,
      hasUi: ctx.hasUI,
      isTerminal: ctx.mode === "tui",
    });
    pi.on("session_before_switch", () => deputy.engine.sendToBackground(sessionId));
    pi.on("session_before_fork", () => deputy.engine.sendToBackground(sessionId));
    pi.on("session_shutdown", ({ reason }) => this.close(reason === "quit"));
    if (deputy.engine.needsSettling(ctx.cwd))
      for (const news of await deputy.engine.settle(this.caller())) tellUser(ctx, deputy.cleanText(news), "warning");
    const hasHistory = ctx.sessionManager.getEntries().some(({ type }) => !BLANK_ENTRIES.includes(type));
    if (mayHaveMail || hasHistory) this.mailbox();
    if (deputy.engine.runs(sessionId).length) guarded(deputy, () => this.screen.showRuns());
    if (split?.isWanted || hasHistory)
      await (require("./controller/loader.ts") as typeof import("./controller/loader.ts")).restoreMode(this);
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

  private async close(isQuitting: boolean): Promise<void> {
    if (!this.isOpen) return;
    const { deputy, sessionId } = this;
    deputy.attachment = undefined;
    this.openMailbox?.close();
    this.openScreen?.close();
    if (isQuitting) {
      await deputy.engine.quit();
      await (await deputy.subagents)?.releaseAll();
    }
    deputy.engine.detach(sessionId);
  }
}
