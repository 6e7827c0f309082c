// Controller mode in one session: narrows its tools, adds its instructions, and hands its calls to the engine.
import type { ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import type { Report, SplitOffer, SplitRequest, ToolLimit } from "../../npm/addon.cjs";
import type { Attachment } from "../attachment.ts";
import { print, show } from "../commands.ts";
import { guarded, tellUser } from "../deputy.ts";
import { asPiTool } from "../register.ts";
import { answerCall } from "../tools.ts";
import { MODE_ENTRY, savedMode } from "./loader.ts";
import { agentStarter, findProviderFiles } from "./program.ts";
import { TaskWidget } from "./widget.ts";

const STATUS_KEY = "split";
const PROMPT_SECTION = "controller";
/** pi-split-work left its instructions in the conversation, as hidden messages of this type. */
const OLD_INSTRUCTIONS = "split-controller";

export class Controller {
  private readonly at: Attachment;
  private readonly offer: SplitOffer;
  private readonly widget: TaskWidget;
  private isOn = false;
  /** In a `/split-agent` turn. */
  private isCreating = false;
  private restored: Promise<void> = Promise.resolve();

  constructor(attachment: Attachment, offer: SplitOffer) {
    this.at = attachment;
    this.offer = offer;
    this.widget = new TaskWidget(attachment);
    const { pi, ctx, deputy } = attachment;
    // In order, since a dispatch may follow from the call before it.
    pi.registerTool({
      ...asPiTool(attachment, offer.tool),
      execute: async (_id, params) => answerCall(attachment, offer.tool, params as object, () => this.work(params)),
      executionMode: "sequential",
    });
    pi.on("tool_call", ({ toolName }) => {
      const { limit } = this;
      return limit && !limit.tools.includes(toolName) ? { block: true, reason: limit.reason } : undefined;
    });
    pi.on("input", async ({ source }) => {
      // A creating turn that could not start has never settled.
      if (ctx.isIdle()) this.isCreating = false;
      if (source !== "extension") deputy.engine.teamNews(ctx.cwd, { type: "userSpoke" });
      await this.restored;
    });
    pi.on("before_agent_start", ({ systemPromptOptions }) => {
      this.applyTools();
      if (this.isOn && !this.isCreating) systemPromptOptions.sections[PROMPT_SECTION] = offer.instructions;
    });
    pi.on("agent_settled", () => {
      this.isCreating = false;
      this.applyTools();
    });
    if (
      ctx.sessionManager
        .getEntries()
        .some((entry) => entry.type === "custom_message" && entry.customType === OLD_INSTRUCTIONS)
    ) {
      pi.on("context", ({ messages }) => ({
        messages: messages.filter((message) => message.role !== "custom" || message.customType !== OLD_INSTRUCTIONS),
      }));
    }
  }

  /** pi reads no answer to a dialog until the session has started, so this returns early if one may be needed. */
  async restore(): Promise<void> {
    const { ctx, deputy } = this.at;
    const saved = savedMode(this.at);
    // pi restores a session with the tools that it last had.
    if (saved?.enabled) this.at.toolsSetAside = saved.previousTools ?? this.at.pi.getActiveTools();
    const restoring = this.ask({ type: "restore", saved: saved?.enabled ?? null }).then((report) => {
      if (!this.at.isOpen) return;
      if (report.isError) tellUser(ctx, report.text, "warning");
      this.switchTo(report.details.isOn === true, report.details.isOn === true && !saved?.enabled);
    });
    this.restored = restoring.catch(() => {});
    guarded(deputy, () => restoring);
    await Promise.race([this.restored, this.at.screen.dialogOpened.promise]);
  }

  async command(text: string): Promise<void> {
    await this.restored;
    const report = await this.ask({ type: "command", text });
    if (!this.at.isOpen) return;
    const { isOn } = report.details;
    if (typeof isOn === "boolean") this.switchTo(isOn, true);
    else this.widget.refresh();
    await this.tell(report);
  }

  async createAgent(text: string, ctx: ExtensionCommandContext): Promise<void> {
    await this.restored;
    const report = await this.ask({ type: "createAgent", text });
    if (!this.at.isOpen) return;
    if (report.isError) return this.tell(report);
    if (!ctx.isIdle())
      return tellUser(ctx, "/split-agent needs an idle session. Wait for this turn to end, or press Esc.", "warning");
    this.isCreating = true;
    this.applyTools();
    const message = { customType: this.offer.creationType, content: String(report.details.prompt), display: false };
    this.at.pi.sendMessage(message, { triggerTurn: true });
    if (!ctx.hasUI) await ctx.waitForIdle();
  }

  private async work(params: unknown): Promise<Report> {
    const { ctx } = this.at;
    if (ctx.modelRegistry.getRegisteredProviderIds().length) {
      const { providers, isTrusted } = (await this.ask({ type: "providers" })).details;
      await findProviderFiles(this.at, providers as string[], isTrusted === true);
    }
    const report = await this.ask({ type: "work", params, isCreating: this.isCreating });
    this.widget.refresh();
    return report;
  }

  private ask(request: SplitRequest): Promise<Report> {
    return this.at.deputy.engine.split(agentStarter(this.at), request);
  }

  private async tell(report: Report): Promise<void> {
    const { hasUI, mode } = this.at.ctx;
    if (hasUI) await show(this.at, report, true);
    else print(report, mode === "json");
  }

  private switchTo(isOn: boolean, isNews: boolean): void {
    const { pi, ctx } = this.at;
    this.isOn = isOn;
    this.applyTools();
    if (isNews) pi.appendEntry(MODE_ENTRY, { enabled: isOn, previousTools: this.at.toolsSetAside });
    ctx.ui.setStatus(STATUS_KEY, isOn ? "controller" : undefined);
    this.widget.refresh();
  }

  /** Absent while the session has its own tools. */
  private get limit(): ToolLimit | undefined {
    if (this.isCreating) return this.offer.whileCreating;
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
