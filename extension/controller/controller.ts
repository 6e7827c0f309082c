// Controller mode in one session: narrows its tools, adds its instructions, and hands its calls to the engine.
import type { ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import type { CommandReply, Reply, SplitOffer, ToolLimit } from "../../npm/addon.cjs";
import type { Attachment, Controller } from "../contracts.ts";
import { guarded, tellUser } from "../deputy.ts";
import { asPiTool } from "../register.ts";
import { outputMode, print, show } from "../replies.ts";
import { starter } from "../starter.ts";
import { findProviderFiles } from "./providers.ts";
import { MODE_ENTRY, type SavedMode } from "./saved-mode.ts";
import { failedWakeUp, tellEngine, tellSpend } from "./turns.ts";
import { TaskWidget } from "./widget.ts";

const STATUS_KEY = "split";
const PROMPT_SECTION = "controller";

export class ControllerMode implements Controller {
  private readonly at: Attachment;
  private readonly offer: SplitOffer;
  private readonly widget: TaskWidget;
  private isOn = false;
  private restored: Promise<void> = Promise.resolve();

  constructor(attachment: Attachment, offer: SplitOffer) {
    this.at = attachment;
    this.offer = offer;
    this.widget = new TaskWidget(attachment);
    const { pi, ctx, deputy } = attachment;
    const tool = asPiTool(attachment, offer.tool);
    pi.registerTool({
      ...tool,
      // A dispatch may follow from the call before it.
      executionMode: "sequential",
      execute: async (...args) => {
        await findProviderFiles(attachment);
        await tellSpend(attachment);
        return tool.execute(...args).finally(() => this.widget.refresh());
      },
    });
    pi.on("tool_call", ({ toolName }) => {
      const { limit } = this;
      return limit && !limit.tools.includes(toolName) ? { block: true, reason: limit.reason } : undefined;
    });
    pi.on("input", async ({ source }) => {
      // A creating turn that could not start has never settled.
      if (ctx.isIdle()) this.at.isCreatingAgent = false;
      if (source !== "extension") await deputy.engine.teamNews(ctx.cwd, { type: "userSpoke" });
      await this.restored;
    });
    pi.on("before_agent_start", ({ systemPromptOptions }) => {
      this.applyTools();
      if (this.isOn && !this.at.isCreatingAgent) systemPromptOptions.sections[PROMPT_SECTION] = offer.instructions;
    });
    pi.on("agent_settled", () => {
      this.at.isCreatingAgent = false;
      this.applyTools();
    });
    this.followTurns();
    if (!ctx.hasUI) this.reportAtExit();
  }

  private followTurns(): void {
    const { at } = this;
    const { cwd } = at.ctx;
    at.pi.on("turn_end", async ({ message, toolResults }, ctx) => {
      if (!this.isOn) return;
      if (message.role === "assistant" && message.stopReason !== "error")
        await tellEngine(at, cwd, { type: "answered" });
      if ((await tellSpend(at)).endsTurn && toolResults.length) ctx.abort();
      this.widget.refresh();
    });
    at.beforeSettling = async () => {
      const error = this.isOn && at.isOpen && failedWakeUp(at);
      if (!error) return;
      await tellEngine(at, cwd, { type: "wakeUpFailed", session: at.sessionId, error });
      this.widget.refresh();
    };
  }

  private reportAtExit(): void {
    const { pi, ctx, deputy, sessionId } = this.at;
    const [cwd, output] = [ctx.cwd, outputMode(this.at)];
    pi.on("session_shutdown", async ({ reason }) => {
      const report = reason === "quit" && (await deputy.engine.teamReport(cwd, sessionId, output));
      if (report) print(report);
    });
  }

  /** pi reads no answer to a dialog until the session has started, so this returns early if one may be needed. */
  async restore(saved?: SavedMode): Promise<void> {
    const { ctx, deputy } = this.at;
    // pi restores a session with the tools that it last had.
    if (saved?.enabled) this.at.toolsSetAside = saved.previousTools ?? this.at.pi.getActiveTools();
    const restoring = deputy.engine.restoreMode(starter(this.at), saved?.enabled).then((reply) => {
      if (!this.at.isOpen) return;
      if (reply.isError) tellUser(ctx, reply.text, "warning");
      this.follow(reply);
      if (this.isOn && !saved?.enabled) this.saveMode();
    });
    this.restored = restoring.catch(() => {});
    guarded(deputy, () => restoring);
    await Promise.race([this.restored, this.at.screen.dialogOpened.promise]);
  }

  async command(text: string, ctx: ExtensionCommandContext): Promise<void> {
    if (this.isOn) await findProviderFiles(this.at);
    const answer = await this.ask("split", text);
    if (!this.at.isOpen) return;
    this.follow(answer.reply);
    if (answer.reply.kind.type === "mode") this.saveMode();
    await this.tell(answer);
    if (!this.at.isOpen) return;
    this.at.mailbox().check();
    if (answer.reply.kind.type === "wakeUp" && !ctx.hasUI) await ctx.waitForIdle();
  }

  async createAgent(text: string, ctx: ExtensionCommandContext): Promise<void> {
    const answer = await this.ask("split-agent", text);
    const { kind } = answer.reply;
    if (!this.at.isOpen) return;
    if (kind.type !== "createAgent") return this.tell(answer);
    if (!ctx.isIdle())
      return tellUser(ctx, "/split-agent needs an idle session. Wait for this turn to end, or press Esc.", "warning");
    this.at.isCreatingAgent = true;
    this.at.hideSpentPrompts();
    this.applyTools();
    const message = { customType: this.offer.creationType, content: kind.prompt, display: false };
    this.at.pi.sendMessage(message, { triggerTurn: true });
    if (!ctx.hasUI) await ctx.waitForIdle();
  }

  private async ask(name: string, text: string): Promise<CommandReply> {
    await this.restored;
    await tellSpend(this.at);
    return this.at.deputy.engine.command(starter(this.at), { name, text }, outputMode(this.at));
  }

  private async tell({ reply, printout }: CommandReply): Promise<void> {
    if (this.at.ctx.hasUI) await show(this.at, reply);
    else print(printout);
  }

  /** Brings the session in line with a reply. */
  private follow({ kind }: Reply): void {
    if (kind.type === "mode") {
      this.isOn = kind.isOn;
      this.applyTools();
      this.at.ctx.ui.setStatus(STATUS_KEY, kind.isOn ? "controller" : undefined);
    }
    this.widget.refresh();
  }

  private saveMode(): void {
    this.at.pi.appendEntry(MODE_ENTRY, { enabled: this.isOn, previousTools: this.at.toolsSetAside });
  }

  /** Absent while the session has its own tools. */
  private get limit(): ToolLimit | undefined {
    if (this.at.isCreatingAgent) return this.offer.whileCreating;
    return this.isOn ? this.offer.whileOn : undefined;
  }

  private applyTools(): void {
    const { pi } = this.at;
    const [active, allowed] = [pi.getActiveTools(), this.limit?.tools];
    const own = (this.at.toolsSetAside ?? active).filter((name) => name !== this.offer.tool.name);
    this.at.toolsSetAside = allowed && own;
    const wanted = allowed ?? own;
    if (wanted.toSorted().join() !== active.toSorted().join()) pi.setActiveTools(wanted);
  }
}
