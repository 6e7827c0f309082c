// One pi session's tie to the engine. After `session_shutdown` its `pi` and `ctx` throw, so nothing here outlives that.
import { statSync } from "node:fs";
import { join } from "node:path";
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
import type { Attachment, Deputy, Parent } from "./contracts.ts";
import type { ControllerMode } from "./controller/controller.ts";
import { guarded, lazy, tellUser } from "./deputy.ts";
import type { SessionMailbox } from "./mailbox.ts";
import type { SessionScreen } from "./ui/screen.ts";

export const DANGER_FLAG = "allow-dangerous-delegation";
/** What pi writes into a session before anything has happened in it. */
const BLANK_ENTRIES = ["model_change", "thinking_level_change"];

type StoredTrust = Pick<TrustFacts, "saved" | "defaultTrust">;

const controllerModule = lazy(() => import("./controller/controller.ts"));
const leftByController = (): typeof import("./controller/saved-mode.ts") => require("./controller/saved-mode.ts");

export class SessionAttachment implements Attachment {
  readonly pi: ExtensionAPI;
  readonly ctx: ExtensionContext;
  readonly deputy: Deputy;
  readonly sessionId: string;
  readonly watchers = new Set<(runs: RunView[]) => void>();
  readonly keptForChildren: Parent["kept"] = {};
  isStarting = false;
  dormantTools: string[] = [];
  private hidesSpentPrompts = false;
  private lastRead?: { stamp: string; trust: StoredTrust };
  private split?: SplitOffer | null;
  private controllerMode?: Promise<ControllerMode>;
  // Loaded by `require`, because their callers cannot wait.
  private openMailbox?: SessionMailbox;
  private openScreen?: SessionScreen;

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

  get screen(): SessionScreen {
    this.openScreen ??= new (require("./ui/screen.ts") as typeof import("./ui/screen.ts")).SessionScreen(this);
    return this.openScreen;
  }

  mailbox(): SessionMailbox {
    if (!this.openMailbox) {
      this.openMailbox = new (require("./mailbox.ts") as typeof import("./mailbox.ts")).SessionMailbox(this);
      if (this.isOpen) this.openMailbox.open();
    }
    return this.openMailbox;
  }

  controller(): Promise<ControllerMode> | undefined {
    const { split } = this;
    if (split) this.controllerMode ??= controllerModule().then(({ ControllerMode }) => new ControllerMode(this, split));
    return this.controllerMode;
  }

  async open(offer: Offer): Promise<void> {
    this.isStarting = true;
    try {
      await this.attach(offer);
    } finally {
      this.isStarting = false;
    }
  }

  private async attach({ tools, commands, split }: Offer): Promise<void> {
    if (!tools.length && !commands.length) return;
    const { pi, ctx, deputy, sessionId } = this;
    this.split = split;
    this.dormantTools = tools.filter(({ needsWorktree }) => needsWorktree).map(({ name }) => name);
    deputy.attachment = this;
    deputy.models = ctx.modelRegistry;
    deputy.firstProvider ??= ctx.model?.provider;
    const file = ctx.sessionManager.getSessionFile();
    const needsRecovery = deputy.engine.attach({
      id: sessionId,
      cwd: ctx.cwd,
      file,
      hasUi: ctx.hasUI,
      isTerminal: ctx.mode === "tui",
    });
    pi.on("session_before_switch", () => deputy.engine.sendToBackground(sessionId));
    pi.on("session_before_fork", () => deputy.engine.sendToBackground(sessionId));
    pi.on("session_shutdown", ({ reason }) => this.close(reason));
    const recovered = needsRecovery ? await deputy.engine.recover(this.caller()) : [];
    for (const news of recovered) tellUser(ctx, deputy.cleanText(news), "warning");
    const hasHistory = ctx.sessionManager.getEntries().some(({ type }) => !BLANK_ENTRIES.includes(type));
    if (needsRecovery || hasHistory) this.mailbox();
    if (needsRecovery && (await deputy.engine.runs(sessionId)).length) guarded(deputy, () => this.screen.showRuns());
    const saved = hasHistory ? leftByController().savedMode(ctx) : undefined;
    if (hasHistory && leftByController().hasSpentPrompts(ctx)) this.hideSpentPrompts();
    if (split?.isWanted || saved) await (await this.controller())?.restore(saved);
  }

  hideSpentPrompts(): void {
    if (!this.hidesSpentPrompts) leftByController().hideSpentPrompts(this);
    this.hidesSpentPrompts = true;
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
    return {
      piTrusts: this.ctx.isProjectTrusted(),
      hasApproveFlag: parseArgs(process.argv.slice(2)).projectTrustOverride === true,
      piDecided: this.deputy.protectedAtStart.get(cwd) === true,
      ...this.storedTrust(),
    };
  }

  /** pi locks each file to read it, and a lock that a kill leaves behind stops its next start. So only changes are read. */
  private storedTrust(): StoredTrust {
    const [{ cwd }, agentDir] = [this.ctx, getAgentDir()];
    try {
      const files = ["trust.json", "settings.json"].map((name) => join(agentDir, name));
      const stamp = files.map((file) => statSync(file, { bigint: true, throwIfNoEntry: false })?.ctimeNs).join();
      if (this.lastRead?.stamp === stamp) return this.lastRead.trust;
      // Not `pi.getSettings()`, in which a project could vouch for itself.
      const defaultTrust = SettingsManager.create(cwd, agentDir, { projectTrusted: false }).getDefaultProjectTrust();
      this.lastRead = { stamp, trust: { saved: new ProjectTrustStore(agentDir).get(cwd), defaultTrust } };
      return this.lastRead.trust;
    } catch {
      return { saved: false, defaultTrust: "never" };
    }
  }

  private async close(reason: string): Promise<void> {
    if (!this.isOpen) return;
    const { deputy, sessionId } = this;
    deputy.attachment = undefined;
    this.openMailbox?.close();
    this.openScreen?.close();
    if (reason === "quit") {
      const live = this.openScreen && this.ctx.mode === "tui" ? await deputy.engine.runs(sessionId) : [];
      const ids = live.filter(({ call }) => call !== null).map(({ id }) => id);
      await deputy.engine.quit();
      if (ids.length)
        process.stdout.write(
          `Interrupted ${ids.join(", ")}. After \`pi -c\`, /delegate ${ids[0]} go on continues it.\n`,
        );
      await (await deputy.subagents)?.releaseAll();
    }
    deputy.engine.detach(sessionId);
  }
}
