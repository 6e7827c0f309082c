// One pi session's tie to the engine. After `session_shutdown` its `pi` and `ctx` throw, so nothing here outlives that.
import {
  type ExtensionAPI,
  type ExtensionContext,
  hasTrustRequiringProjectResources,
  parseArgs,
} from "@earendil-works/pi-coding-agent";
import type { Caller, Offer, RunView, SplitOffer } from "../npm/addon.cjs";
import type { Attachment, Deputy, Parent } from "./contracts.ts";
import type { ControllerMode } from "./controller/controller.ts";
import { lazy } from "./deputy.ts";
import type { SessionMailbox } from "./mailbox.ts";
import type { SessionScreen } from "./ui/screen.ts";

export const DANGER_FLAG = "allow-dangerous-delegation";
/** What pi writes into a session before anything has happened in it. */
const BLANK_ENTRIES = ["model_change", "thinking_level_change"];

const controllerModule = lazy<typeof import("./controller/controller.ts")>(() => require("./controller/controller.ts"));
const resumption = (): typeof import("./resumption.ts") => require("./resumption.ts");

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
  private split?: SplitOffer | null;
  private controllerMode?: Promise<ControllerMode>;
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
    const hasHistory = ctx.sessionManager.getEntries().some(({ type }) => !BLANK_ENTRIES.includes(type));
    if (needsRecovery || hasHistory || split?.isWanted)
      await resumption().resume(this, { needsRecovery, hasHistory, wantsController: !!split?.isWanted });
  }

  hideSpentPrompts(): void {
    if (!this.hidesSpentPrompts) resumption().hideSpentPrompts(this);
    this.hidesSpentPrompts = true;
  }

  caller(): Caller {
    return {
      id: crypto.randomUUID(),
      session: this.sessionId,
      cwd: this.ctx.cwd,
      env: { ...process.env },
      trust: {
        piTrusts: this.ctx.isProjectTrusted(),
        hasApproveFlag: parseArgs(process.argv.slice(2)).projectTrustOverride === true,
        piDecided: this.deputy.protectedAtStart.get(this.ctx.cwd) === true,
      },
      allowsDanger: this.pi.getFlag(DANGER_FLAG) === true,
    };
  }

  private async close(reason: string): Promise<void> {
    if (!this.isOpen) return;
    const { deputy, sessionId } = this;
    deputy.attachment = undefined;
    this.openMailbox?.close();
    this.openScreen?.close();
    if (reason === "quit") {
      const farewell = await this.openScreen?.farewell();
      await deputy.engine.quit();
      if (farewell) process.stdout.write(farewell);
      await (await deputy.subagents)?.releaseAll();
    }
    deputy.engine.detach(sessionId);
  }
}
