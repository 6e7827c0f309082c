// Tells the engine what the parent is doing, and posts what the engine then hands over.
//
// pi drops queued messages on Esc and spends a turn on each, so nothing is ever queued: results wait in the engine
// and are appended between turns.
import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import type { Charge, Mail, Mark, Moment, Reply } from "../npm/addon.cjs";
import type { Attachment, Mailbox } from "./contracts.ts";
import { guarded, SHOWN_TYPE } from "./deputy.ts";
import { RUN_USAGE_KIND, storedDetails } from "./display.ts";

/** Compaction and tree navigation end without an event at which pi is idle. */
const BUSY_POLL_MS = 100;
/** A timer has to keep `pi -p` alive while it waits. */
const HOLD_MS = 60_000;
const QUIT_SIGNALS = ["SIGTERM", "SIGHUP"];

export class SessionMailbox implements Mailbox {
  private readonly at: Attachment;
  private entriesRead = 0;
  /** A run is under way or has been asked for, so its events will collect. */
  private isRunning = false;
  /** The engine has file work to do, such as taking over the results of a pi that has died. */
  private needsSync = false;
  private timer?: NodeJS.Timeout;
  private stopHolding?: () => void;
  /** The marks of results that are on the screen already. */
  private readonly shown = new Set<string>();

  constructor(attachment: Attachment) {
    this.at = attachment;
  }

  open(): void {
    const { pi } = this.at;
    pi.on("before_agent_start", async (event) => {
      // A wake-up has just taken all that there was.
      if (event.messageType !== "user") return;
      if (this.needsSync) await this.at.deputy.engine.sync();
      this.collect("beforeRequest");
    });
    pi.on("agent_start", () => {
      this.isRunning = true;
    });
    pi.on("turn_start", () => void this.collect("requesting"));
    pi.on("turn_end", ({ toolResults }, ctx) => {
      if ((toolResults.length || ctx.hasPendingMessages()) && !ctx.signal?.aborted) this.collect("beforeRequest");
    });
    pi.on("agent_before_settle", async () => ((await this.settle()) ? { continue: true } : undefined));
    pi.on("agent_settled", ({ aborted }) => {
      this.isRunning = false;
      if (aborted) this.collect("aborted");
      else this.checkIn(0);
    });
    this.collect("opening");
  }

  close(): void {
    clearTimeout(this.timer);
    this.stopHolding?.();
  }

  check(): void {
    if (this.at.isStarting) this.checkIn(BUSY_POLL_MS);
    else if (this.stopHolding) this.stopHolding();
    else this.collect(this.at.ctx.isIdle() && !this.isRunning ? "idle" : "busy");
  }

  showEarly(reply: Reply): void {
    const { pi, ctx } = this.at;
    const mark = JSON.stringify(reply.details.deputy);
    const isPosted = ctx.sessionManager.getEntries().some((entry) => JSON.stringify(markOf(entry)) === mark);
    if (isPosted || ctx.mode !== "tui") return;
    this.shown.add(mark);
    pi.appendEntry(SHOWN_TYPE, { text: reply.text, details: storedDetails(reply) });
  }

  /** Whether the parent should go on. Without a UI pi exits once it settles, so it is held while results are to come. */
  private async settle(): Promise<boolean> {
    await this.at.beforeSettling?.();
    for (;;) {
      const mail = this.collect("settling");
      if (!mail || mail.wake || !mail.expectsMore || this.at.ctx.hasUI) return mail?.wake === true;
      if (await this.hold(mail.askAgainInMs ?? HOLD_MS)) return false;
    }
  }

  /** Waits for mail. Resolves to the signal, if one ended the wait: pi cannot shut down until the handler returns. */
  private async hold(ms: number): Promise<NodeJS.Signals | undefined> {
    const { promise, resolve } = Promise.withResolvers<NodeJS.Signals | undefined>();
    this.stopHolding = () => resolve(undefined);
    clearTimeout(this.timer);
    this.timer = setTimeout(this.stopHolding, ms);
    for (const signal of QUIT_SIGNALS) process.on(signal, resolve);
    const ender = await promise;
    for (const signal of QUIT_SIGNALS) process.off(signal, resolve);
    clearTimeout(this.timer);
    this.stopHolding = undefined;
    return ender;
  }

  private checkIn(ms: number): void {
    clearTimeout(this.timer);
    if (this.at.isOpen) this.timer = setTimeout(() => guarded(this.at.deputy, () => this.check()), ms).unref();
  }

  private collect(moment: Moment): Mail | undefined {
    if (!this.at.isOpen) return undefined;
    const { pi, ctx, deputy, sessionId } = this.at;
    const mail = deputy.engine.collect(sessionId, moment, this.newMarks());
    this.needsSync = mail.needsSync;
    if (mail.needsSync) guarded(deputy, () => deputy.engine.sync());
    for (const charge of mail.charges) this.post(charge);
    for (const reply of mail.orphanedResults) this.showOrphaned(reply);
    mail.results.forEach(({ customType, reply }, index) => {
      const triggerTurn = mail.wake && moment === "idle" && index === mail.results.length - 1;
      const display = !this.shown.delete(JSON.stringify(reply.details.deputy));
      pi.sendMessage({ customType, content: reply.text, details: storedDetails(reply), display }, { triggerTurn });
      // Still idle: pi is telling extensions that the last run settled, and will start this one after that.
      if (triggerTurn && ctx.isIdle()) this.isRunning = true;
    });
    clearTimeout(this.timer);
    // The entries are there already, and a session that is never saved has only the journal to remember that.
    if (mail.results.length && moment !== "opening") this.collect("busy");
    else if (mail.askAgainInMs !== null && !this.isRunning) {
      this.checkIn(Math.max(mail.askAgainInMs, moment === "busy" ? BUSY_POLL_MS : 0));
    }
    return mail;
  }

  private post({ key, provider, model, tokens, usd }: Charge): void {
    const totalTokens = tokens.input + tokens.output + tokens.cacheRead + tokens.cacheWrite;
    const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: usd };
    this.at.pi.appendUsage({
      kind: RUN_USAGE_KIND,
      provider,
      model,
      usage: { ...tokens, totalTokens, cost },
      note: key,
    });
  }

  private showOrphaned(reply: Reply): void {
    const notice = "A result from an earlier session that was never saved:";
    this.at.pi.appendEntry(SHOWN_TYPE, { text: reply.text, details: storedDetails(reply), notice });
    if (this.at.ctx.mode !== "tui") this.at.ctx.ui.notify(`${notice}\n${reply.text}`, "info");
  }

  private newMarks(): Mark[] {
    const entries = this.at.ctx.sessionManager.getEntries().slice(this.entriesRead);
    this.entriesRead += entries.length;
    return entries.flatMap((entry) => markOf(entry) ?? []);
  }
}

function markOf(entry: SessionEntry): Mark | undefined {
  if (entry.type === "usage" && entry.kind === RUN_USAGE_KIND) {
    return { mark: "spend", key: entry.note ?? "", tokens: entry.usage, usd: entry.usage.cost.total };
  }
  const holder = entry.type === "message" ? entry.message : entry;
  return (holder as { details?: { deputy?: Mark } }).details?.deputy;
}
